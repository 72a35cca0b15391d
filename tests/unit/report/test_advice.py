"""The advice reaches every report, where there is something to gain and it rests on real GPUs or is asked for."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from placement_checks.checks.judge import judge
from placement_checks.cli import main
from placement_checks.evidence import files
from placement_checks.report import artifacts, markdown, terminal
from placement_checks.report.html import page
from placement_checks.report.json_report import as_json
from placement_checks.report.standing import as_entry
from placement_checks.standing import Judged, Standing
from placement_checks.standing.suite import conclude
from tests.unit.records import two_trials
from tests.unit.sweeps import Sweep, light_sweep

GAIN = "8 trials would run at once"


def texts(evidence, asks_advice=False):
    """The terminal's report, the summary and the page."""
    result = judge(evidence)
    entries = [as_entry(Standing.of(Judged(result, Path("evidence.json"))), asks_advice=asks_advice)]
    return [
        terminal.render(result, width=300, asks_advice=asks_advice),
        markdown.render(entries, conclude(entries)),
        page.render(evidence, result, asks_advice=asks_advice),
    ]


@pytest.mark.parametrize(
    ("gpus", "is_asked", "is_told"), [("real", False, True), ("simulated", False, False), ("simulated", True, True)]
)
def test_on_simulated_gpus_it_has_to_be_asked_for(gpus, is_asked, is_told):
    for text in texts(replace(light_sweep().evidence(), gpus=gpus), is_asked):
        assert (GAIN in text, "Simulated peaks" in text) == (is_told, is_asked)


def test_it_is_silent_where_nothing_would_be_gained_even_if_asked():
    for text in texts(replace(two_trials().evidence(), gpus="real"), asks_advice=True):
        assert "Advice" not in text
        assert "to ask for" not in text


def test_json_always_has_it_with_the_released_keys():
    report = json.loads(json.dumps(as_json(light_sweep().advised(gpus="simulated"), None)))
    [role], job = report["advice"], report["job_advice"]
    released = "name kind role reserved peak card margin share at_once depends_on simulated message caveats"
    assert role.keys() == {*released.split(), "least_share", "utilisation", "setting"}
    assert (role["share"], role["at_once"], role["least_share"], role["utilisation"]) == (0.25, 8, 0.037, 25)
    assert (job["recorded"], job["predicted"], job["simulated"]) == (160, 40, True)
    [request] = job["requests"]
    assert (request["bundles"], request["at_once"], request["limited_by"]) == ([{"CPU": 1, "GPU": 0.25}], 8, "GPU")


def test_it_takes_two_lines():
    lines = terminal.render(light_sweep().advised(), width=120).splitlines()
    assert lines[-2].startswith("  Advice: Write ")


def test_beside_a_fault_that_fills_the_screen_it_is_only_pointed_to():
    sweep = Sweep(16, memory_within_share=True)
    sweep.turns(64, on=range(8), reserved=0.25, mib=5000, name="hog")
    for number in range(8, 16):
        sweep.actor(f"model-{number}", [number], uses=[15])
    result = sweep.advised()
    crowded = [width for width in range(80, 130) if terminal.render(result, width=width).endswith("(--advice).")]
    assert len(terminal.render(result, width=crowded[0]).splitlines()) <= 24
    assert "Advice: Write" in terminal.render(result, width=crowded[0], asks_advice=True)


@pytest.mark.parametrize("options", [[], ["--advice"]])
def test_check_and_report_take_the_option(options, tmp_path):
    path = tmp_path / "evidence.json"
    files.save(replace(light_sweep().evidence(), gpus="simulated"), path)
    checked = CliRunner().invoke(main, ["check", str(path), *options])
    CliRunner().invoke(main, ["report", str(path), *options])
    assert ("Advice: " in checked.output) == (GAIN in (tmp_path / "report.html").read_text()) == bool(options)


@pytest.mark.parametrize("options", [[], ["--advice"]])
def test_so_do_the_reports_that_a_run_leaves(options, tmp_path, monkeypatch):
    evidence = replace(light_sweep().evidence(), gpus="simulated")
    judged = Judged(judge(evidence), tmp_path / "evidence.json")
    files.save(evidence, judged.evidence)
    artifacts.write_reports(judged, always_with_page=True)
    monkeypatch.setattr("placement_checks.watching.watch", lambda *_, **__: judged)
    script = ["--out", str(tmp_path), "--", "python", "job.py"]
    assert CliRunner().invoke(main, ["watch", *options, *script]).exit_code == 0
    assert ("Advice: " in (tmp_path / "report.txt").read_text()) == bool(options)
    assert (GAIN in (tmp_path / "report.html").read_text()) == bool(options)


def test_a_name_stays_text():
    sweep = Sweep()
    sweep.turns(16, kind="task", name="<b>*x*")
    _, summary, html = texts(sweep.evidence())
    assert "8 tasks would run" in summary
    assert "<b>*x*" not in summary + html
