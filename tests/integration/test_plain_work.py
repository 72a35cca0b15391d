"""Holders, attempts and ends outside Tune, and across `Tuner.restore`, as real Ray brings them about."""

from pathlib import Path

import pytest

from tests.integration.observed import endings

pytestmark = pytest.mark.ray

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def observe_script(observe, board):
    return lambda name: observe(f"{{gpus: 1, timeout: 5m, script: {{file: {SCRIPTS / name}, args: [{board}]}}}}")


@pytest.mark.compat
def test_only_what_raised_or_died_unasked_in_its_last_attempt_has_failed(observe_script):
    run = observe_script("endings.py")
    holders = {holder.group: holder for holder in run.holders}
    well = ["InGroup", "Killed", "Dropped", "Owner", "Owned", "Launched", "Exits", "cancelled", "catches"]
    badly = ["BadConstructor", "raises", "raises_after_an_item", "Crashes"]
    assert {name: endings(holder) for name, holder in holders.items()} == {
        **{name: ["completed"] for name in well},
        **{name: ["failed"] for name in badly},
        "Restarted": ["failed", "completed"],
        "retried": ["failed", "failed", "completed"],
    }
    assert {holders[name].error for name in badly[:3]} == {"ValueError: no good"}
    assert run.evidence.outcome.script_status == 0

    work = {name: run.attribution.assignments[holder.attempts[-1].root] for name, holder in holders.items()}
    exit_began = {process.id: process.exit_began for process in run.evidence.processes}
    for name in ("InGroup", "Killed", "Owner", "Exits", "cancelled", "catches"):
        assert exit_began[work[name].process] < work["Crashes"].start, name
    assert None not in {exit_began[each.process] for each in work.values()}
    [group] = run.evidence.groups
    assert (group.name, group.status, work["InGroup"].group, work["InGroup"].bundle) == ("pair", "placed", group.id, 1)
    assert work["Owned"].parent == work["Owner"].id


@pytest.mark.compat
def test_work_that_was_withdrawn_still_waits_or_ran_unseen_is_told_apart(observe_script):
    run = observe_script("waiting.py")
    assert {holder.group: (holder.status, len(holder.attempts)) for holder in run.holders} == {
        **dict.fromkeys(["First", "Unseen"], ("completed", 1)),
        **dict.fromkeys(["Killed", "cancelled", "InRemovedGroup", "Dropped"], ("withdrawn", 0)),
        **dict.fromkeys(["waits", "HeldToTheEnd"], ("pending", 0)),
    }
    assert {group.name: group.status for group in run.evidence.groups} == {"removed": "withdrawn", "waits": "pending"}
    assert len({gap.process for gap in run.evidence.gaps if "runtime_env" in gap.reason}) == 2


@pytest.mark.compat
def test_an_actor_that_ray_ends_in_its_constructor_is_not_blamed_for_an_idle_gpu(observe_script):
    run = observe_script("still_loading.py")
    assert {holder.group: (holder.status, holder.attempts[0].progressed) for holder in run.holders} == {
        **dict.fromkeys(["InGroup", "Killed", "Dropped", "Left"], ("completed", False)),
        "Loaded": ("completed", True),
    }
    blamed = [finding for finding in run.findings("reserved_gpus_used") if finding.cause == "never_used"]
    assert [finding.message.startswith("Loaded") for finding in blamed] == [True]


def test_a_restored_trial_is_the_same_holder_and_a_stopped_one_is_withdrawn(observe_script):
    run = observe_script("restoring.py")
    assert [(holder.status, endings(holder)) for holder in run.holders] == [
        ("completed", ["failed", "failed", "completed"]),
        ("completed", ["completed"]),
        ("withdrawn", []),
    ]
    assert run.evidence.groups == ()
    run.assert_passed("scheduled", "completed", "reserved_gpus_used")
