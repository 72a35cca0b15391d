import pytest

from tests.integration.conftest import board, observe

__all__ = ["board", "observe"]


@pytest.fixture(autouse=True)
def _two_stub_cards(stub_cards):
    stub_cards(2)
