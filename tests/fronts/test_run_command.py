import contextlib
import json
import os
import pty
import shlex
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from placement_checks.report import rerun

pytestmark = pytest.mark.usefixtures("recorder")
KNOWN = {"reproduces": ["distinct_devices"]}


@pytest.mark.parametrize(
    ("endings", "options", "status", "reason"),
    [
        ("pass pass", "", 0, "Green: 2 scenarios passed"),
        ("pass collision gap unmet", "--allow-skips --allow-inconclusive", 1, "1 scenario failed"),
        ("collision broken", "", 4, "ended in an error"),
        ("full pass", "", 4, "The disk is full."),
        ("collision rejected", "", 2, "No such algorithm."),
        ("pass gap", "--allow-skips", 3, "give --allow-inconclusive"),
        ("pass gap", "--allow-inconclusive", 0, "1 inconclusive, as allowed"),
        ("gap", "--allow-inconclusive", 3, "nothing was proved"),
        ("gap unmet", "--allow-inconclusive --allow-skips", 3, "nothing was proved"),
        ("pass unmet", "--allow-inconclusive", 3, "give --allow-skips"),
        ("pass unmet", "--allow-skips", 0, "It needs 8 GPUs."),
        ("unmet unmet", "--allow-skips", 3, "every scenario was skipped. s0: It needs 8 GPUs."),
        ("pass", "--min-gpus 3", 3, "no scenario was selected"),
        ("pass interrupt pass", "", 4, "the job was interrupted"),
    ],
)
def test_when_a_job_is_green(command, write, project, endings, options, status, reason):
    paths = [write(f"s{number}", ending) for number, ending in enumerate(endings.split())]
    ran = command("run", *paths, *options.split(), "--summary", "summary.md")
    assert (ran.exit_code, reason in ran.stdout) == (status, True), ran.output
    assert ("**Green" in (project / "summary.md").read_text()) == (status == 0)


def test_json_holds_every_scenario_under_its_own_verdict(command, write):
    paths = write("a"), write("b", "unmet"), write("c", "gap"), write("d", "collision", **KNOWN)
    ran = command("run", *paths, "--json", "--allow-skips", "--allow-inconclusive")
    document = json.loads(ran.stdout)
    assert ran.exit_code == document["exit_status"] == 0
    assert [result["verdict"] for result in document["results"]] == ["pass", "skipped", "inconclusive", "fail"]
    passed, skipped, _, known = document["results"]
    assert skipped.keys() == passed.keys() >= {"scenario", "verdict", "gpus", "evidence", "checks"}
    assert (skipped["scenario"], skipped["message"]) == ("b.placement.yaml", "It needs 8 GPUs.")
    assert known["reproduced"] is True


def test_an_interrupted_job_still_prints_its_json(command, write):
    ran = command("run", write("a"), write("b", "interrupt"), write("c"), "--json")
    assert ran.exit_code == 4
    assert [result["verdict"] for result in json.loads(ran.stdout)["results"]] == ["pass", "error"]


def test_a_bad_file_stops_everything_before_any_run(command, write, project, recorder):
    (project / "bad.yaml").write_text("gpus: 2\ntune:\n  run: hold_gpu\n  num_sampels: 2\n")
    ran = command("run", write("good"), "bad.yaml", "--json")
    assert (ran.exit_code, ran.stdout, recorder.calls) == (2, "", [])
    assert ran.stderr.startswith("bad.yaml:4:3: ")


@pytest.mark.parametrize(
    "option", ["--only=other", "--repeat=0", "--address=", "--max-gpus=x", "--summary=a.placement.yaml/summary.md"]
)
def test_bad_options_run_nothing(command, write, recorder, option):
    ran = command("run", write("a"), option)
    assert (ran.exit_code, recorder.calls) == (2, [])
    assert option.partition("=")[0].lstrip("-") in ran.stderr


def test_selection_by_gpus(command, write, recorder):
    ran = command("run", *(write(f"s{count}", gpus=count) for count in (1, 2, 4)), "--min-gpus=2", "--max-gpus=3")
    assert (ran.exit_code, recorder.calls) == (0, [("s2", "auto", None)])
    assert "2 left out" in ran.stdout


@pytest.mark.parametrize(
    ("endings", "keys", "status", "said"),
    [
        ("pass pass pass", {}, 0, "Of 3 runs: 3 pass."),
        ("pass collision pass", {}, 1, "distinct_devices failed in 1 of 3."),
        ("pass gap pass", {}, 3, "1 inconclusive, 2 pass"),
        ("pass unmet pass", {}, 4, "It needs 8 GPUs."),
        ("pass collision pass", KNOWN, 0, "2 not reproduced, 1 reproduced"),
        ("pass pass gap", KNOWN, 1, "3 not reproduced"),
        ("crash collision pass", KNOWN, 1, "completed failed in 1 of 3"),
        ("collision broken pass", KNOWN, 4, "The raylet died."),
    ],
)
def test_repeats(command, write, endings, keys, status, said):
    ran = command("run", write("a", endings, **keys), "--repeat=3", "--allow-skips")
    assert (ran.exit_code, said in " ".join(ran.stdout.split())) == (status, True), ran.output


def test_repeats_point_to_the_worst_run_and_keep_them_all(command, write):
    [result] = json.loads(command("run", write("a", "pass collision"), "--repeat=3", "--json").stdout)["results"]
    assert [run["verdict"] for run in result["runs"]] == ["pass", "fail", "pass"]
    assert result["evidence"] == result["runs"][1]["evidence"] == "placement-results/a.2/evidence.json"
    assert result["failures"]["distinct_devices"] == 1


def test_each_run_leaves_its_reports_and_a_skip_leaves_nothing(command, write, project):
    command("run", write("a", "collision"), write("b", "unmet"), "--out=out")
    assert os.listdir("out") == ["a"]
    assert (project / "out/a/report.txt").read_text().startswith("FAIL a (simulated GPUs)")
    assert json.loads((project / "out/a/report.json").read_text())["results"][0]["verdict"] == "fail"


@pytest.mark.parametrize("out", ["a.placement.yaml/out", "x" * 300, "/".join(["x" * 200] * 25)], ids=len)
def test_an_output_path_that_cannot_be_written(command, write, recorder, out):
    ran = command("run", write("a"), "--out", out)
    assert (ran.exit_code, recorder.calls) == (2, [])
    assert "results cannot be written there" in " ".join(ran.output.split())


def test_long_paths_and_names_that_can_be_written(command, write):
    ran = command(
        "run", write("a", matrix={"tune.config.a": ["語" * 40], "tune.config.b": ["語" * 40]}), "--out", "x/" * 500
    )
    assert ran.exit_code == 0, ran.output


def test_the_rerun_line_runs_one_matrix_item_the_same_way(command, write, recorder):
    path = write("-it's  $a", "collision", matrix={"tune.config.x": ["a b", "c;d"]})
    ran = command("run", f"./{path}", "--gpus=real", "--address=head:6379")
    lines = [line.partition("Rerun: ")[2] for line in ran.stdout.splitlines() if "Rerun: " in line]
    recorder.calls.clear()
    assert command(*shlex.split(lines[1])[1:]).exit_code == 1
    assert recorder.calls == [("-it's  $a[x=c;d]", "real", "head:6379")]


def test_a_rerun_line_stays_one_line():
    line = rerun.with_pytest("a\nb[1].yaml", "a\nb[1]", {})
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")
    assert line.isprintable()
    assert words == ["placement-checks", "run", "a\nb[1].yaml", "--only=a\nb[1]", ""]


def test_the_summary_keeps_text_as_text(command, write, project):
    name = "<img src=x> | *a* [b](c) `d` &lt;"
    (project / "summary.md").write_text("Earlier.\n\n")
    command("run", write(name, "hostile"), write("good"), "--summary=summary.md")
    tokens = MarkdownIt("js-default", {"html": True}).parse((project / "summary.md").read_text())
    inline = [child for token in tokens for child in token.children or () if child.content or child.tag]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert {"Earlier.", name, "fail", "pass", "simulated"} <= {child.content for child in inline}
    assert any("<b>x</b> ]]> &amp; | [a](b) ``` *y*" in child.content for child in inline)
    [report] = (token.content for token in tokens if token.type == "fence")
    assert report.splitlines()[-1].startswith("  Rerun: placement-checks run")


def test_progress_shows_on_a_terminal_and_stays_out_of_the_json(write):
    code = (
        "from placement_checks import cli; from placement_checks.run import runner;"
        "from tests.fronts.saved_runs import Recorder; runner.record = Recorder(); cli.main()"
    )
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-c", code, "run", write("a"), "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as child:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:  # EIO once the child has ended
            while chunk := reader.read(4096):
                shown += chunk
        assert json.loads(child.stdout.read())["exit_status"] == 0
    assert b"[1/1] a: running, 2 pending" in shown
