import dataclasses

import pytest

from placement_checks.evidence.redaction import Redactor
from placement_checks.observe.journal.confided import Confided
from placement_checks.observe.journal.work_events import HolderError
from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.live.alarms import with_alarms
from placement_checks.run.live.follower import ENDED_EARLY, Follower
from placement_checks.run.progress import ProgressReader
from tests.unit.live.rehearsal import OPENING, Rehearsal, added, attempt, collision, in_order
from tests.unit.observe.journals import A


def follow(folder, events, on_alarm, fail_fast=False):
    """The progress that was shown, and how the keeper was told to end the run."""
    rehearsal, reader, shown = Rehearsal(folder, "tune"), ProgressReader(folder), []
    dataclasses.replace(rehearsal.job, redactor=Redactor(["hunter2hunter2"])).save()
    step = with_alarms(shown.append, on_alarm, fail_fast=fail_fast)
    rehearsal.steps = [lambda: step(reader.read())]
    rehearsal.play(in_order(OPENING, events), rest=6)
    (state := RunState(folder)).update()
    return shown, state.outcome


def test_an_alarm_has_no_secret(tmp_path):
    alarms, error = [], HolderError(at=2, holder="t", error="cannot log in with hunter2hunter2 or MADEUP1111")
    Confided(tmp_path).add([(["api_key"], "MADEUP1111", False)])
    follow(tmp_path, [added(0.5, "t"), error, *attempt(1, 3, "t", "10/1", 0, A, "failed")], alarms.append)
    assert [it.finding.message for it in alarms] == ["t failed: cannot log in with <masked> or <masked>."]


@pytest.mark.parametrize(("fail_fast", "outcome"), [(False, None), (True, ENDED_EARLY)])
def test_only_fail_fast_ends_the_run_even_if_nobody_reads_the_alarms(tmp_path, fail_fast, outcome):
    def closed(_alarm):
        raise BrokenPipeError

    assert follow(tmp_path, collision(2), closed, fail_fast)[1] == outcome


def test_a_fault_in_following_is_one_warning_and_the_run_goes_on(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Follower, "step", lambda _: 1 / 0)
    shown, outcome = follow(tmp_path, collision(2), pytest.fail, fail_fast=True)
    assert (str(shown[-1]), outcome) == ("starting Ray, 2 running, 2 on a GPU", None)
    assert caplog.messages == ["placement-checks: findings will come only at the end, after a ZeroDivisionError"]
