"""The course of a hunt, against stand-ins for Ray that have a fault planted in them."""

from collections import Counter

import pytest

from placement_checks import HarnessError, UsageError, load_scenarios
from placement_checks.checks.result import CheckResult, Finding, Result
from placement_checks.evidence.model import Subject
from placement_checks.hunt import faults, summary
from placement_checks.hunt.faults import Kind
from placement_checks.hunt.occupancy import always_fits
from placement_checks.hunt.search import Hunt, HuntedRun
from placement_checks.report.artifacts import new_folder

STUCK = Kind("scheduled", "fits_but_not_placed", "Spread them.")
ASTRAY = Kind("bundles_honoured", "bundle_ignored", "Upgrade.")
CROWDED = Kind("within_capacity", "double_booked", "Report it.")


def stuck_on_several_nodes(scenario):
    fractions = sum(it.count for it in scenario.actors.values() if it.num_gpus < 1 and not it.group)
    return [STUCK] if len(scenario.nodes or ()) > 1 and fractions >= 3 else []


class Stage:
    """Each run takes 10 s of its clock."""

    def __init__(self, out, fails, verdict="pass"):
        self.out, self.fails, self.verdict = out, fails, verdict
        self.now, self.ran = 0.0, []

    def run(self, scenario, seconds):
        assert always_fits(scenario)
        self.now += min(seconds, 10)
        self.ran.append(scenario)
        folder = new_folder(self.out / faults.RUNS, scenario.name)
        failures = dict.fromkeys(self.fails(scenario) if seconds >= 10 else (), "It went wrong.")
        verdict = "fail" if failures else self.verdict
        return HuntedRun(
            verdict=verdict,
            message="So it ended.",
            failures=failures,
            folder=folder,
            was_cut_short=seconds < 10,
            placements=Counter(actor=5),
        )

    def hunt(self, budget, seed=1, ray="2.61.0"):
        self.hunted = Hunt(self.run, ray=ray, seed=seed, budget=budget, out=self.out, clock=lambda: self.now)
        self.hunted.run()
        return self.hunted


def test_a_fault_is_confirmed_shrunk_merged_and_written_as_a_scenario(tmp_path):
    hunt = Stage(tmp_path, stuck_on_several_nodes).hunt(300)
    [scenario] = load_scenarios(tmp_path)
    assert (scenario.reproduces, scenario.reproduces_on_ray) == (("scheduled",), "==2.61.0")
    assert (len(scenario.nodes), sum(it.count for it in scenario.actors.values())) == (2, 3)
    assert not scenario.steps
    assert not scenario.placement_groups
    [fault] = hunt.faults
    assert (fault.is_minimal, fault.failures, fault.runs) == (True, 2, 2)
    assert [tmp_path / fault.evidence] == list((tmp_path / faults.RUNS).iterdir())
    assert summary.exit_status(hunt) == 1
    assert str(scenario.path) in summary.text(hunt)


def test_a_later_hunt_keeps_off_a_known_fault_of_its_release_only(tmp_path):
    Stage(tmp_path, stuck_on_several_nodes).hunt(300)
    later = Stage(tmp_path, stuck_on_several_nodes).hunt(80, seed=2)
    assert later.tally.verdicts["fail"] <= 1 < later.tally.passed_over
    assert (len(load_scenarios(tmp_path)), summary.exit_status(later)) == (1, 1)
    assert summary.exit_status(Stage(tmp_path, lambda _: []).hunt(20, ray="2.62.0")) == 0


def test_one_fault_in_two_checks_is_one_and_another_beside_it_is_not_lost(tmp_path):
    def fails(scenario):
        return [ASTRAY, CROWDED] if len(stage.ran) < 3 else [ASTRAY, CROWDED, STUCK]

    stage = Stage(tmp_path, fails)
    assert [fault.kind for fault in stage.hunt(60).faults] == [ASTRAY, STUCK]


def test_a_failure_that_does_not_come_back_is_neither_a_fault_nor_a_pass(tmp_path):
    stage = Stage(tmp_path, lambda _: [CROWDED] if len(stage.ran) == 1 else [])
    hunt = stage.hunt(80)
    assert [it.as_document() for it in stage.ran[1:4]] == [stage.ran[0].as_document()] * 3
    assert (summary.exit_status(hunt), list(tmp_path.rglob("*.yaml"))) == (3, [])
    assert (tmp_path / hunt.faults[0].evidence).is_dir()
    assert "did not come back in 3 replays" in summary.text(hunt)


def test_the_budget_holds_and_the_next_hunt_goes_on(tmp_path):
    first = Stage(tmp_path, lambda _: [CROWDED])
    assert (summary.exit_status(first.hunt(17)), first.now) == (3, 17)
    second = Stage(tmp_path, lambda _: [CROWDED])
    assert summary.exit_status(second.hunt(10, seed=2)) == 1
    assert second.ran[0].as_document() == first.ran[0].as_document()


def test_an_interruption_keeps_what_was_found(tmp_path):
    def fails(_):
        if len(stage.ran) == 3:
            raise KeyboardInterrupt
        return [CROWDED]

    stage = Stage(tmp_path, fails)
    with pytest.raises(KeyboardInterrupt):
        stage.hunt(600)
    assert [it.reproduces for it in load_scenarios(tmp_path)] == [("within_capacity",)]
    assert summary.exit_status(stage.hunted, is_complete=False) == 1


def test_runs_without_a_verdict_are_kept_and_are_no_pass(tmp_path):
    hunt = Stage(tmp_path, lambda _: [], verdict="inconclusive").hunt(20)
    assert (summary.exit_status(hunt), [it.is_dir() for it in hunt.tally.undecided]) == (3, [True, True])
    assert summary.exit_status(Stage(tmp_path, lambda _: []).hunt(7)) == 3
    with pytest.raises(HarnessError, match=r"3 runs in a row broke.*So it ended"):
        Stage(tmp_path, lambda _: [], verdict="error").hunt(600)


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / "x.fault.json").write_text("{")
    with pytest.raises(UsageError, match=r"x\.fault\.json: cannot be read"):
        Stage(tmp_path, lambda _: []).hunt(10)


def test_that_a_run_did_not_end_counts_only_by_itself_and_not_at_the_end_of_the_budget():
    def kinds(*failing, **how):
        checks = tuple(
            CheckResult(check, "fail", "", (Finding(message="", cause=cause, cause_text="", remedy=remedy),))
            for check, cause, remedy in failing
        )
        result = Result(
            scenario=Subject(name="", path=""),
            gpus="simulated",
            verdict="fail",
            message="",
            checks=checks,
            exit_status=1,
        )
        return list(faults.failures_of(result, **how))

    late = Kind("completed", "timed_out", "")
    assert kinds(late, STUCK, ASTRAY) == [ASTRAY, STUCK]
    assert kinds(late) == [late]
    assert kinds(late, was_cut_short=True) == []


def test_a_file_that_has_taken_a_faults_name_is_left_alone(tmp_path):
    [fault] = Stage(tmp_path, stuck_on_several_nodes).hunt(300).faults
    taken = fault.scenario_file(tmp_path)
    taken.write_text("mine")
    fault.save(tmp_path)
    assert (taken.read_text(), len(load_scenarios(fault.scenario_file(tmp_path)))) == ("mine", 1)
    assert faults.load(tmp_path, fault.ray) == [fault]
