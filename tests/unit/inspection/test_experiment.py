"""Looks together with Tune's own account, as the callback joins them."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from placement_checks.checks.judge import judge
from placement_checks.inspection.assignments import Trial
from placement_checks.inspection.experiment import Experiment
from tests.unit.inspection.looks import Looks, Raylet


class TunesTrial(SimpleNamespace):
    def __str__(self):
        return self.name

    def get_error(self):
        return ValueError("it diverged")


class Sweep:
    """Tune's loop, step by step."""

    def __init__(self):
        self.node, self.experiment, self.trials, self.of_actor = Raylet(), Experiment(), [], {}
        self.looks = Looks(self.node, job="01", trials=self.of_actor)

    def add(self, gpus=1, name=None, status="PENDING"):
        request = SimpleNamespace(head_bundle_is_empty=False, bundles=[{"CPU": 1, "GPU": gpus}])
        number = len(self.trials)
        trial = TunesTrial(trial_id=f"id{number}", name=name or f"trial{number}", status=status)
        trial.placement_group_factory, trial.evaluated_params, trial.config = request, {}, {}
        self.trials.append(trial)
        self.experiment.step_begins(self.trials)
        return trial

    def start(self, trial, pid, slot=0, **fields):
        self.node.actor(pid, slot, **fields)
        self.of_actor[self.node.workers[pid].actor] = Trial(trial.trial_id, trial.name)
        self.experiment.trial_starts(trial)
        self.looks.take()

    def end(self, trial, status="TERMINATED", pid=None):
        trial.status = status
        self.experiment.step_ends(self.trials)
        if pid:
            self.node.leave(pid)
            self.node.exit(pid)

    def run(self, trial, pid, **fields):
        self.start(trial, pid, **fields)
        self.end(trial, pid=pid)

    def evidence(self, abort=None, **expect):
        evidence = self.looks.take().evidence
        return self.experiment.add_trials_to(
            replace(evidence, scenario=replace(evidence.scenario, expect=expect)), abort
        )

    def verdict(self, **how):
        return judge(self.evidence(**how)).verdict


@pytest.fixture
def sweep():
    """It has had one good trial."""
    sweep = Sweep()
    sweep.run(sweep.add(name="first"), 100)
    return sweep


def test_trials_that_used_their_gpus_and_ended_pass_what_tune_can_show(sweep):
    assert sweep.evidence().shows == ("endings", "requests")
    assert sweep.verdict(completed=True, request_honoured=True) == "pass"


def test_tune_shows_no_endings_beside_a_holder_that_is_no_trial(sweep):
    sweep.node.actor(101, 1)
    assert (sweep.evidence().shows, sweep.verdict()) == ((), "pass")


def test_a_reservation_is_held_against_tunes_request(sweep):
    sweep.run(sweep.add(gpus=1), 101, share=0.5)
    assert [check.name for check in judge(sweep.evidence(request_honoured=True)).failed] == ["request_honoured"]


def test_an_inherited_context_is_not_use_unless_use_is_not_asked_for(sweep):
    for trial in (sweep.add(), sweep.add()):
        sweep.start(trial, 101)
        sweep.end(trial)
    [gap] = sweep.evidence().gaps
    assert gap.reason.startswith("trial2 inherited a context")
    assert (sweep.verdict(), sweep.verdict(reserved_gpus_used=False)) == ("inconclusive", "pass")


def test_a_trial_is_not_credited_with_the_use_of_its_namesake(sweep):
    sweep.run(sweep.add(name="first"), 101, uses=[])
    assert sweep.verdict() == "inconclusive"


def test_a_trial_that_was_seen_on_one_of_its_two_gpus_does_not_pass(sweep):
    sweep.run(sweep.add(gpus=2), 101)
    assert "only some" in sweep.evidence().gaps[0].reason


@pytest.mark.parametrize("has_started", [True, False])
def test_a_failed_trial_without_a_gpu_fails(sweep, has_started):
    trial = sweep.add(gpus=0)
    if has_started:
        sweep.start(trial, 101, slot=None)
    sweep.end(trial, "ERROR")
    [check] = judge(sweep.evidence()).failed
    assert (check.name, "it diverged" in check.message) == ("completed", True)


def test_a_trial_that_failed_in_the_run_that_is_restored_is_not_this_runs(sweep):
    sweep.end(sweep.add(status="ERROR"), "ERROR")
    assert sweep.verdict() == "pass"


def test_a_trial_that_tune_only_cleaned_up_has_not_completed(sweep):
    trial = sweep.add()
    sweep.start(trial, 101)
    trial.status = "TERMINATED"
    result = judge(sweep.evidence())
    assert (result.verdict, result.message) == (
        "inconclusive",
        "The experiment was cut short before the end of trial1.",
    )


def test_an_abort_between_two_trials_is_no_pass(sweep):
    result = judge(sweep.evidence(abort=KeyError("loss")))
    assert (result.verdict, result.message) == ("inconclusive", "The experiment was aborted by KeyError: 'loss'.")


def test_a_trial_on_the_wrong_card_is_not_also_doubted_for_using_none(sweep):
    sweep.run(sweep.add(), 101, uses=[1])
    assert (sweep.verdict(), sweep.verdict(uses_assigned_device=False)) == ("fail", "pass")


def test_an_attempt_that_was_seen_only_in_its_constructor_is_its_trials(sweep):
    trial = sweep.add()
    sweep.node.actor(101, 0, uses=[])
    sweep.looks.take()
    sweep.of_actor[sweep.node.workers[101].actor] = Trial(trial.trial_id, trial.name)
    sweep.end(trial, "PENDING", pid=101)
    sweep.run(trial, 102)
    assert [(holder.name, len(holder.attempts)) for holder in sweep.evidence().holders] == [("first", 1), ("trial1", 2)]


def test_a_secret_of_a_config_is_masked_wherever_the_trial_repeats_it(sweep):
    trial = sweep.add(name="with_MADEUP1111aaaa2222")
    trial.config = {"logger": {"auth": ("app", "MADEUP1111aaaa2222")}}
    trial.get_error = lambda: ValueError("refused MADEUP1111aaaa2222")
    sweep.start(trial, 101)
    sweep.end(trial, "ERROR", pid=101)
    evidence = sweep.evidence()
    assert (evidence.holders[-1].name, evidence.holders[-1].error) == ("with_<masked>", "ValueError: refused <masked>")
    assert "MADEUP" not in repr(evidence)
    assert judge(evidence).verdict == "fail"
