"""What a command has found survives a signal, a lost output and a full disk."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import api, load_scenarios
from placement_checks.evidence import files
from tests.unit.records import overwritten_mask, two_trials
from tests.waiting import wait_for

COMMAND = [sys.executable, "-m", "tests.fronts.stand_ins"]
SHRINKABLE = "gpus: 2\ntune: {run: hold_gpu, num_samples: 8, resources_per_trial: {gpu: 1}, config: {a: 1, b: 2}}\n"


@pytest.fixture(autouse=True)
def _with_temporary_files_of_its_own(project, monkeypatch):
    (project / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(project / "tmp"))


@pytest.fixture
def start():
    started = []

    def start(*arguments, sees="fail", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        started.append(subprocess.Popen([*COMMAND, sees, *arguments], text=True, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def shell(script, prefix=()):
    """In the script, `pc` is the command."""
    script = f'pc() {{ {shlex.join(COMMAND)} fail "$@"; }}; set -o pipefail; {script}'
    return subprocess.run([*prefix, "bash", "-c", script], capture_output=True, text=True, timeout=200)


def with_small_disk(script):
    """It is the folder `disk`, and what is on it at the end is copied to `kept`."""
    prefix, mount = ["unshare", "--map-root-user", "--mount"], "mkdir -p disk && mount -t tmpfs -o size=256k none disk"
    if shell(mount, prefix).returncode:
        pytest.skip("needs the right to make namespaces")
    return shell(f"{mount} && {{ {script}; }}; status=$?; cp -r disk kept; exit $status", prefix)


def verdict(path):
    return api.check_evidence(Path(path)).result.verdict


def checks_told(complaint):
    return [line.removeprefix("placement-checks: FAIL ").partition(":")[0] for line in complaint.splitlines()]


def until_there(path):
    return f"until [ -e {path} ] || ! kill -0 $!; do sleep 0.05; done"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_inspect_judges_what_it_saw_before_a_signal(start, name):
    following = start("inspect", "--follow")
    following.stdout.readline()
    following.send_signal(signal.Signals[name])
    said, complaint = following.communicate(timeout=60)
    assert (following.returncode, "FAIL inspect" in said, checks_told(complaint)) == (1, True, ["uses_assigned_device"])
    assert Path("placement-results/inspect/report.html").exists()


@pytest.mark.parametrize(("sees", "left"), [("fail", "fail"), ("pass", "inconclusive")])
def test_a_killed_inspect_leaves_its_failure_and_never_a_pass(start, sees, left):
    following = start("inspect", "--follow", sees=sees)
    following.stdout.readline()
    following.kill()
    following.wait()
    assert verdict("placement-results/inspect") == left


def test_following_ends_with_its_reader_although_it_has_nothing_new_to_print(start):
    following = start("inspect", "--follow")
    following.stdout.readline()
    following.stdout.close()
    assert (following.wait(60), verdict("placement-results/inspect")) == (1, "fail")
    assert checks_told(following.stderr.read()) == ["uses_assigned_device"]


def test_following_on_a_terminal_that_hangs_up(start):
    ours, its = pty.openpty()
    following = start("inspect", "--follow", sees="pass", stdout=its)
    os.close(its)
    wait_for(Path("placement-results/inspect/evidence.json").exists)
    os.close(ours)
    assert (following.wait(60), verdict("placement-results/inspect")) == (0, "pass")
    assert "Traceback" not in following.stderr.read()


def test_inspect_turns_to_a_spare_folder_when_its_disk_fills(project):
    ran = with_small_disk(
        f"{shlex.join(COMMAND)} fail inspect --follow --json --out disk & {until_there('disk/inspect/evidence.json')};"
        # A draft gives its room back, so the disk is filled until the command has noticed.
        " until [ -e tmp/*/evidence.json ] || ! kill -0 $!; do cat /dev/zero >> disk/filler 2> /dev/null; done;"
        " kill $!; wait $!"
    )
    [result] = json.loads(ran.stdout)["results"]
    assert (ran.returncode, Path(result["evidence"]).parents[1]) == (1, project / "tmp")
    assert f"No space left on device. For as long as that lasts, it goes to {project}/tmp" in ran.stderr
    assert (verdict("kept/inspect"), os.listdir("kept/inspect")) == ("fail", ["evidence.json"])


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 4), ("SIGHUP", 4), ("SIGUSR1", 4), ("SIGKILL", -9)])
def test_the_minimiser_leaves_the_report_of_its_smallest_case(start, monkeypatch, name, status):
    Path("s.yaml").write_text(SHRINKABLE)
    monkeypatch.setenv("HANG_IN_RUN", "3")
    minimiser = start("repro", "s.yaml", "--minimise", "--out", "report")
    wait_for(Path("hanging").exists)
    minimiser.send_signal(signal.Signals[name])
    minimiser.communicate(timeout=60)
    [smaller] = load_scenarios("report")
    assert (minimiser.returncode, verdict("report")) == (status, "fail")
    assert smaller.as_document()["tune"]["num_samples"] == 2
    assert sorted(os.listdir("report")) == ["evidence.json", "issue.md", "repro.py", "scenario.placement.yaml"]


def test_a_report_that_its_disk_does_not_take_goes_to_a_spare_folder():
    Path("s.yaml").write_text(SHRINKABLE)
    ran = with_small_disk("head -c 248k /dev/zero > disk/filler; pc repro s.yaml --minimise --out disk/report")
    [spare] = re.findall(r"No space left on device. It is in (.*) instead", ran.stderr)
    assert (ran.returncode, verdict(spare), os.listdir("kept/report")) == (4, "fail", [])


def test_a_failing_run_is_kept_although_no_report_can_be_made_of_it(start):
    Path("job.py").write_text("import repro\n")
    Path("repro.py").touch()  # which is the name of the report's own script
    Path("s.yaml").write_text("gpus: 2\nscript: job.py\n")
    reporter = start("repro", "s.yaml")
    [spare] = re.findall(r"The failing run's evidence is in (.*)\.", reporter.communicate(timeout=60)[1])
    assert (reporter.returncode, verdict(spare)) == (2, "fail")


@pytest.mark.parametrize("arguments", ["hunt --seed 1", "bisect s.yaml --between 2.40 2.41"], ids=["hunt", "bisect"])
def test_a_search_answers_a_hang_up_as_it_does_ctrl_c(start, monkeypatch, arguments):
    Path("s.yaml").write_text(SHRINKABLE)
    monkeypatch.setenv("HANG_IN_RUN", "2")
    search = start(*arguments.split())
    wait_for(Path("hanging").exists)
    search.send_signal(signal.SIGHUP)
    assert ("Interrupted." in search.communicate(timeout=60)[1], search.returncode) == (True, 4)
    assert [verdict(file) for file in Path("placement-results").rglob("evidence.json")] == ["fail"]


def test_a_full_disk_leaves_an_earlier_page_and_summary_as_they_were(write):
    files.save(overwritten_mask().evidence(), Path("e.json"))
    ran = with_small_disk(
        "pc report e.json -o disk/page.html && head -c 4090 /dev/zero > disk/summary && cp -r disk before"
        " && head -c $(($(stat -f -c %a disk) * 4096 - 4096)) /dev/zero > disk/filler"
        " && ! pc report e.json -o disk/page.html"
        f" && ! cat /dev/zero >> disk/filler && pc run {write('a')} --summary disk/summary"
    )
    assert (ran.returncode, ran.stderr.count("cannot be written there: No space left")) == (2, 2)
    assert sorted(os.listdir("kept")) == ["filler", "page.html", "summary"]
    assert all(Path("kept", name).read_bytes() == Path("before", name).read_bytes() for name in os.listdir("before"))


def test_a_folder_that_is_read_only_is_refused(write):
    scenario = write("a", "collision")
    commands = [f"run {scenario}", "inspect --follow", f"repro {scenario}", "hunt", "watch -- true"]
    lines = (f"pc {name} --out disk {rest}; echo $?" for name, _, rest in (each.partition(" ") for each in commands))
    ran = with_small_disk(f"mount -o remount,ro disk; {'; '.join(lines)}")
    assert (ran.stdout.split(), ran.stderr.count("Read-only file system")) == (["2"] * 5, 5)


@pytest.mark.parametrize("loss", [">&-", ">&- 2>&- <&-", "> /dev/full", "&> /dev/full", "2>&1 | true"])
def test_a_lost_output_changes_no_status_and_costs_no_evidence(write, loss):
    files.save(two_trials().evidence(), Path("e.json"))
    statuses = {f"run {write('a', 'gap')} {write('b')}": 3, "check e.json --json": 0, "check no.json": 2, "nonsense": 2}
    ran = shell("; ".join(f"pc {arguments} {loss}; echo $?" for arguments in statuses))
    assert (list(map(int, ran.stdout.split())), "Traceback" in ran.stderr) == (list(statuses.values()), False)
    assert (verdict("placement-results/a"), verdict("placement-results/b")) == ("inconclusive", "pass")


def test_output_that_is_the_whole_purpose_must_arrive():
    ran = shell("pc schema > /dev/full")
    assert (ran.returncode, ran.stderr) == (
        4,
        "placement-checks: standard output is cut short: No space left on device\n",
    )
