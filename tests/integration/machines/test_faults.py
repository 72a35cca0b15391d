"""However a run ends, its evidence so far is readable, is no pass, and nothing of the run is left."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from placement_checks import api, startup
from placement_checks.evidence import files
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import MpsServer
from placement_checks.observe.journal.journal import Journal
from placement_checks.run.machines import leases
from placement_checks.simulator.machine import Quirks
from tests.processes import command_of
from tests.waiting import wait_for

pytestmark = pytest.mark.ray

CLEAN_UP_SECONDS = 15
COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]
SCENARIO = """
gpus: 2
tune:
  run: light_work.py:hold_until_told
  resources_per_trial: {{cpu: 1, gpu: 1}}
  num_samples: 2
  config: {{signals: "{signals}"}}
"""


class HeldRun:
    """A good two-trial run on leased cards, held while both trials have their contexts."""

    def __init__(self, scenario, tmp_path, machine, prefix=()):
        self.machine, self.tmp_path = machine, tmp_path
        arguments = ["run", scenario, "--gpus", "real", "--json", "--out", tmp_path / "out"]
        self.harness = subprocess.Popen([*prefix, *COMMAND, *arguments], stdout=subprocess.PIPE, start_new_session=True)

    def await_trials(self):
        wait_for(lambda: len(list(self.tmp_path.glob("*.pid"))) == 2 or self.harness.poll() is not None)
        self.trials = [int(file.stem) for file in self.tmp_path.glob("*.pid")]
        self.processes = psutil.Process(self.harness.pid).children(recursive=True)
        self.folder = Path(self.find("launch.driver").environ()[startup.PROBE_VARIABLE])
        wait_for(lambda: sum(event.tag == "row" for event in self.journal().read_new()) >= 2)
        return self

    def journal(self):
        return Journal(self.folder)

    def find(self, words):
        return next(each for each in self.processes if words in " ".join(command_of(each)[:4]))

    def let_go(self):
        (self.tmp_path / "go").touch()

    def result(self):
        [result] = json.loads(self.harness.communicate(timeout=120)[0])["results"]
        self.assert_nothing_is_left()
        assert self.judged_again().verdict == result["verdict"]
        return result["verdict"], self.harness.returncode, result["message"]

    def judged_again(self):
        [path] = (self.tmp_path / "out").glob(f"*/{files.FILE_NAME}")
        assert len(files.load(path).contexts) >= 2
        return api.check_evidence(path).result

    def assert_nothing_is_left(self):
        def is_clean():
            keys = (procfs.key(each.pid) for each in self.processes if each.is_running())
            return not any(key and procfs.is_alive(key) for key in keys) and not self.folder.exists()

        wait_for(is_clean, CLEAN_UP_SECONDS)
        with leases.lease(lambda free: free if len(free) == 2 else None, self.machine.uuids, on_wait=pytest.fail):
            pass


@pytest.fixture
def start(write_scenario, install_machine, tmp_path):
    runs = []

    def start(prefix=()):
        runs.append(HeldRun(write_scenario(SCENARIO.format(signals=tmp_path)), tmp_path, install_machine(), prefix))
        return runs[-1].await_trials()

    yield start
    for run in runs:
        run.harness.kill()
        run.harness.stdout.close()
        run.harness.wait()


@pytest.mark.compat
def test_an_undisturbed_run_passes_and_leaves_not_even_its_daemons(start):
    run = start()
    assert sum("os.fork()" in " ".join(command_of(each)) for each in run.processes) == 2
    run.let_go()
    assert run.result()[:2] == ("pass", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_an_interrupted_run_is_an_error(start, number):
    run = start()
    os.killpg(run.harness.pid, number)
    assert run.result() == ("error", 4, "The run was interrupted.")


def test_a_killed_harness_still_leaves_evidence_and_nothing_else(start):
    run = start()
    os.killpg(run.harness.pid, signal.SIGKILL)
    run.assert_nothing_is_left()
    assert run.judged_again().verdict == "error"


@pytest.mark.parametrize(
    ("victim", "words"),
    [("raylet/raylet", "raylet died"), ("launch.driver", "driver was killed"), ("run.keeper", "kept the run")],
)
def test_the_death_of_a_part_of_the_run_is_an_error(start, victim, words):
    run = start()
    run.find(victim).kill()
    verdict, status, message = run.result()
    assert (verdict, status) == ("error", 4)
    assert words in message


def test_a_killed_trial_fails_completed(start):
    run = start()
    os.kill(run.trials[0], signal.SIGKILL)
    run.let_go()
    assert run.result() == ("fail", 1, "completed failed.")


def test_a_killed_sampler_leaves_a_gap(start):
    run = start()
    run.find("observe.sampler").kill()
    run.let_go()
    assert run.result()[:2] == ("inconclusive", 3)


@pytest.mark.slow
def test_a_hung_nvml_call_leaves_a_gap(start):
    run = start()
    run.machine.set_quirks(Quirks(hang="process_query"))
    run.let_go()
    assert run.result()[:2] == ("inconclusive", 3)


@pytest.mark.slow
def test_a_gpu_that_is_lost_midway_leaves_a_gap(start):
    run = start()
    run.machine.set_quirks(Quirks(lost=(1,)))
    wait_for(lambda: any(event.tag == "unreadable" for event in run.journal().read_new()))
    run.let_go()
    assert run.result()[:2] == ("inconclusive", 3)


@pytest.fixture
def small_disk():
    """A folder with a short path on a file system of its own."""
    folder = Path(f"/tmp/disk{os.getpid()}")
    folder.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], capture_output=True)
    try:
        if mounted.returncode:
            pytest.skip("needs the right to mount a tmpfs")
        yield folder
        subprocess.run(["umount", "--lazy", folder], check=True)
    finally:
        folder.rmdir()


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("wb", buffering=0) as filler:
        [filler.write(bytes(2**20)) for _ in range(100)]


def test_a_full_temporary_disk_is_a_doubt_and_the_job_runs_on(start, small_disk):
    run = start(prefix=["env", f"TMPDIR={small_disk}"])
    fill(small_disk)
    for _ in range(100):  # past the end of the journal's last page
        run.journal().write(MpsServer(process="x" * 100))
    run.let_go()
    assert run.result()[:2] == ("inconclusive", 3)
    [path] = (run.tmp_path / "out").glob(f"*/{files.FILE_NAME}")
    evidence = files.load(path)
    assert evidence.outcome.kind == "finished"
    assert "unrecorded" in {gap.kind for gap in evidence.gaps}


@pytest.mark.slow
def test_a_full_disk_for_the_results_is_an_error_and_no_pass(start, small_disk, tmp_path):
    (tmp_path / "out").symlink_to(small_disk)
    run = start()
    fill(small_disk)
    run.let_go()
    [result] = json.loads(run.harness.communicate(timeout=120)[0])["results"]
    assert (result["verdict"], run.harness.returncode) == ("error", 4)
    assert "No space left" in result["message"]
    run.assert_nothing_is_left()
