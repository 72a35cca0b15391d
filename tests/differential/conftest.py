import contextlib

import pytest

from placement_checks.simulator.machine import Card, Machine
from placement_checks.units import GIB, MIB
from tests.differential.twins import base_environment, twin


@pytest.fixture
def environment(tmp_path):
    """Both runs are on one simulated machine, which `watch` takes as it would a real one."""
    machine = Machine.create(tmp_path / "machine", [Card("Tesla T4", 16 * GIB, 100 * MIB)] * 2)
    return machine.environment({**base_environment(), "PLACEMENT_CHECKS_LOCKS": str(tmp_path / "locks")})


@pytest.fixture
def both(tmp_path, environment):
    """Calls `use(twin)` for the run without `watch` and then for that with it, and gives both answers."""

    def both(use, environment=environment):
        answers = []
        for name, options in (("plain", None), ("watched", ())):
            with twin(tmp_path / name, environment, options) as run:
                answers.append(use(run))
        return answers

    return both


@pytest.fixture
def watched(tmp_path, environment):
    """Makes a run under `watch` with these options, for what has no unwatched twin."""
    with contextlib.ExitStack() as runs:
        yield lambda *options, name="watched": runs.enter_context(twin(tmp_path / name, environment, options))
