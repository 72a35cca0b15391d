"""Any number of signals, at any phase, leave the evidence and nothing else. The scripts here start no Ray.

What signals do to a watched script is in tests/differential.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks.evidence import files
from placement_checks.gpu import inventory
from placement_checks.run.machines import leases
from tests.processes import signal_each, with_descendants, with_variable
from tests.waiting import wait_for

COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]
FRONTS = {
    "run": [*COMMAND, "run", "job.placement.yaml"],
    "watch": [*COMMAND, "watch", "--", sys.executable, "job.py"],
    "simulate": [*COMMAND, "simulate", "--", *COMMAND, "run", "job.placement.yaml"],
    "pytest": [sys.executable, "-m", "pytest", "job.placement.yaml", "--junitxml=junit.xml"],
    "api": [sys.executable, "-c", "import placement_checks as pc; pc.run_scenario(*pc.load_scenarios('.'))"],
}
SLEEPER = "import time; open('up', 'w').close(); time.sleep(300)"
SAVER = """
import os, signal, time
def note(number, _):
    print(signal.Signals(number).name, file=open("signals", "a"), flush=True)
for name in {handled}:
    signal.signal(signal.Signals[name], note)
open("up", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
open("saved", "w").close()
"""
RESULTS = Path("placement-results/job")


class Job:
    def __init__(self, command, temporary):
        self.temporary = temporary
        self.harness = subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": str(temporary), "RAY_TMPDIR": str(temporary)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def reach(self, condition):
        wait_for(lambda: condition() or self.harness.poll() is not None)
        assert self.harness.poll() is None, self.harness.stdout.read()

    def folders(self):
        return list(self.temporary.glob("pc-*"))

    def send(self, number):
        os.killpg(self.harness.pid, number)

    def pester(self, number):
        """Through every phase that is left."""
        wait_for(lambda: self.harness.poll() is not None or self.send(number))

    def processes(self):
        return with_variable("TMPDIR", str(self.temporary))

    def outcome(self):
        """Once nothing of the run is left."""
        self.output = self.harness.communicate(timeout=120)[0]
        wait_for(lambda: not self.processes() and not self.folders(), 30)
        return files.load(RESULTS).outcome.kind


@pytest.fixture
def start(project):
    jobs = []

    def start(command, code=SLEEPER):
        Path("job.py").write_text(code)
        Path("job.placement.yaml").write_text("gpus: 1\nscript: job.py\n")
        jobs.append(Job(FRONTS[command] if isinstance(command, str) else command, Path(temporary)))
        return jobs[-1]

    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        yield start
        for job in jobs:
            job.harness.kill()
            job.harness.wait()
            job.harness.stdout.close()


@pytest.fixture(autouse=True)
def _simulated(machine):
    machine(cards=1)


@pytest.mark.parametrize(
    ("front", "number", "statuses"),
    [
        ("run", signal.SIGINT, {4}),
        ("watch", signal.SIGTERM, {-signal.SIGTERM}),
        ("simulate", signal.SIGTERM, {4}),
        ("pytest", signal.SIGINT, {2, -signal.SIGINT}),
        ("api", signal.SIGTERM, {-signal.SIGTERM}),
    ],
)
def test_any_number_of_signals_leave_the_evidence_and_the_reports(start, front, number, statuses):
    job = start(front)
    job.reach(Path("up").exists)
    job.pester(number)
    assert job.outcome() == "interrupted"
    assert job.harness.returncode in statuses
    assert json.loads((RESULTS / "report.json").read_text())["results"][0]["verdict"] == "error"
    assert Path("junit.xml").exists() == (front == "pytest")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "sigkill"])
def test_a_signal_during_start_up_leaves_the_evidence(start, number):
    job = start("run")
    job.reach(job.folders)
    job.pester(number)
    assert job.outcome() == "interrupted"
    assert "Traceback" not in job.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["sigterm", "sigkill"])
def test_a_signal_ends_the_wait_for_a_lease(start, number):
    with leases.lease(lambda free: free, [card.uuid for card in inventory.take(os.environ).cards], on_wait=pytest.fail):
        job = start("run")
        job.reach(lambda: list(Path("locks").rglob("waiting-*")))
        job.send(number)
        assert job.outcome() == "interrupted"
    assert not Path("up").exists()


def test_a_script_that_saves_its_work_is_waited_for_and_gets_each_ctrl_c(start):
    """Through a shell, as a terminal's Ctrl-C would reach it."""
    Path("job").write_text(f"#!/bin/bash\n{sys.executable} job.py\nexit 0\n")
    Path("job").chmod(0o755)
    Path("job.yaml").write_text("gpus: 1\nscript: {command: [./job]}\n")
    job = start([*COMMAND, "run", "job.yaml"], SAVER.format(handled=["SIGINT"]))
    job.reach(Path("up").exists)
    job.send(signal.SIGINT)
    job.reach((RESULTS / files.FILE_NAME).exists)
    job.reach(lambda: files.load(RESULTS).outcome.kind == "interrupted")  # in case the wait is ended by force
    job.send(signal.SIGINT)
    job.reach(lambda: Path("signals").read_text().split() == ["SIGINT", "SIGINT"])
    Path("go").touch()
    assert job.outcome() == "interrupted"
    assert Path("saved").exists()
    assert "waiting for the script" in (RESULTS / "ray.log").read_text()


@pytest.mark.parametrize("handled", [["SIGINT"], ["SIGINT", "SIGTERM"]], ids=["ctrl-c alone", "both"])
def test_sigterm_reaches_a_script_as_a_signal_that_it_handles(start, handled):
    job = start("run", SAVER.format(handled=handled))
    job.reach(Path("up").exists)
    job.harness.terminate()
    job.reach(Path("signals").exists)
    Path("go").touch()
    assert job.outcome() == "interrupted"
    assert Path("signals").read_text().split() == handled[-1:]


@pytest.mark.slow
def test_a_second_signal_ends_a_script_that_does_not_end_itself(start):
    job = start("run", SAVER.format(handled=["SIGINT"]))
    job.reach(Path("up").exists)
    job.pester(signal.SIGINT)
    assert job.outcome() == "interrupted"
    assert not Path("saved").exists()


def test_a_killed_keeper_and_harness_leave_no_secret_in_the_log(start, monkeypatch):
    monkeypatch.setenv("API_KEY", "MADEUP1111aaaa")
    job = start("run", "import os, time; print('is', os.environ['API_KEY'], flush=True); time.sleep(300)")
    job.reach(lambda: (RESULTS / "ray.log").exists() and (RESULTS / "ray.log").read_text())
    signal_each(with_descendants(job.harness.pid), signal.SIGKILL)
    assert (RESULTS / "ray.log").read_text() == "is <masked>\n"
