"""Each shipped scenario that this machine's cards meet."""

import pytest

from placement_checks.errors import UnmetError
from tests.hardware.shipped import BEYOND_STUBS, run_as_declared
from tests.integration.test_shipped_scenarios import NAMES

pytestmark = [pytest.mark.ray, pytest.mark.hardware]


def marked(name):
    return pytest.param(name, marks=[pytest.mark.beyond_stubs(BEYOND_STUBS[name])] if name in BEYOND_STUBS else [])


@pytest.mark.parametrize("name", [marked(name) for name in NAMES])
def test_it_ends_as_declared(name, tmp_path):
    try:
        run_as_declared(name, tmp_path)
    except UnmetError as error:
        pytest.skip(str(error))
