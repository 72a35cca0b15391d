import json

import pytest

from placement_checks.hunt import running
from placement_checks.hunt.faults import RUNS, Kind
from placement_checks.hunt.search import HuntedRun
from placement_checks.report.artifacts import new_folder


@pytest.mark.parametrize(("budget", "cause"), [("soon", "is not a duration"), ("1s", "too short for Ray to start")])
def test_a_bad_budget_is_refused(command, budget, cause):
    result = command("hunt", "--budget", budget)
    assert (result.exit_code, cause in result.stderr) == (2, True)


@pytest.mark.parametrize(("runs", "status", "confirmed"), [(0, 4, []), (1, 4, [False]), (2, 1, [True])])
def test_an_interrupted_hunt_reports_what_it_has(command, monkeypatch, tmp_path, runs, status, confirmed):
    left = iter(range(runs))

    def run(scenario, _seconds):
        if next(left, None) is None:
            raise KeyboardInterrupt
        failures = {Kind("within_capacity", "double_booked", "Report it."): "Two on one card."}
        return HuntedRun(
            verdict="fail", message="", failures=failures, folder=new_folder(tmp_path / RUNS, scenario.name)
        )

    monkeypatch.setattr(running, "on_ray", lambda *_: run)
    result = command("hunt", "--seed", 3, "--out", tmp_path, "--json")
    faults = json.loads(result.stdout)["faults"]
    assert (result.exit_code, [fault["confirmed"] for fault in faults]) == (status, confirmed)
    assert [fault["scenario"] for fault in faults if fault["confirmed"]] == list(map(str, tmp_path.glob("*.yaml")))
    assert "with seed 3" in result.stderr
