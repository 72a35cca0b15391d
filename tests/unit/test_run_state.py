"""What the keeper waits for once the workload has ended."""

import pytest

from placement_checks.observe.events import Row, Sighted, Started
from placement_checks.run.run_state import RunState


@pytest.mark.parametrize(
    ("sighting", "has_probe", "lingers"),
    [
        ({"of_run": True}, False, True),
        ({}, True, True),
        ({"is_local": False}, False, True),
        ({"before": True}, False, False),
        ({}, False, False),
    ],
    ids=["descendant", "probed", "host pid", "earlier tenant", "a run on other cards"],
)
def test_only_a_context_that_may_be_the_runs_is_waited_for(tmp_path, sighting, has_probe, lingers):
    state = RunState(tmp_path)
    state.journal.create()
    if has_probe:
        state.journal.write(Started(process="7/1", name="", worker=None, mask=None, order=None))
    state.journal.write(Sighted(process="7/1", name="", **{"is_local": True, "before": False, **sighting}))
    state.journal.write(Row(process="7/1", device="GPU-a", memory=1))
    state.update()
    assert state.has_lingering_context() == lingers
