from tests.integration.conftest import board, observe

__all__ = ["board", "observe"]
