"""Runs steps of the hardware tests, each in a pytest of its own, and stops them in time.

A lane runs one step after another. Lanes can share a card only where NVML hides the processes of other PID namespaces:
each step then has namespaces and leases of its own, and the card looks idle to it.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from placement_checks.run.machines import leases
from placement_checks.units import GIB
from tests.hardware.recording import ROOT

REPORTS_VARIABLE = "PLACEMENT_HARDWARE_REPORTS"
"""Names the file to which a step's pytest appends a line for each phase of each test."""
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "hardware", "-p", "no:cacheprovider"]
TIDYING_SECONDS = 10
"""What a step gets between SIGINT and SIGKILL."""

_HERE = Path(__file__).parent
_MOST_LANES, _CORES_PER_LANE, _CARD_MEMORY_PER_LANE = 8, 2, 6 * GIB
_LONGEST_REASON = 3000


def isolation(card):
    """The start of a command line that hides the rest from other lanes, or [] where that does not work."""
    if not shutil.which("unshare") or card.compute_mode != "default":
        return []
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    # CUDA does not start where /proc is another namespace's.
    prefix = ["unshare", *as_root, "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
    prefix += [sys.executable, str(_HERE / "namespace_init.py")]
    ask = [*prefix, sys.executable, _HERE / "driver_questions.py"]
    options = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": card.uuid}, "stderr": subprocess.DEVNULL}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*ask, "hold_from_side_thread"], **pipes, **options) as holder:
        try:
            held = json.loads(holder.stdout.readline())
            seen_by_another = json.loads(subprocess.check_output([*ask, "rows"], **options))["pids"]
        except (ValueError, subprocess.CalledProcessError):
            return []
    return prefix if held["new"] == [held["process"]] and not seen_by_another else []


def count_for(cores, cards):
    """How many lanes a machine has room for."""
    smallest = min(card.memory or 0 for card in cards)
    return max(1, min(_MOST_LANES, cores // _CORES_PER_LANE, smallest // _CARD_MEMORY_PER_LANE))


def run_step(tests, prefix, must_stop):
    """Gives each test's result, by its id. `must_stop()` says when to interrupt them."""
    with tempfile.TemporaryDirectory(prefix="step-", ignore_cleanup_errors=True) as name:
        reports, log = Path(name, "reports.jsonl"), Path(name, "log")
        reports.touch()
        environment = os.environ | {REPORTS_VARIABLE: str(reports)}
        if prefix:
            environment[leases.FOLDER_VARIABLE] = f"{name}/locks"
        with log.open("w") as output:
            step = subprocess.Popen(
                [*prefix, *PYTEST, "--tb=short", f"--basetemp={name}/tests", *tests],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        while step.poll() is None and not must_stop():
            time.sleep(0.1)
        if was_stopped := step.returncode is None:
            _stop(step)
        phases = [json.loads(line) for line in reports.read_text().splitlines()]
        crash = None if was_stopped else log.read_text(errors="replace")
        return {test: result_of([phase for phase in phases if phase["test"] == test], crash) for test in tests}


def result_of(phases, crash):
    """One test's result from pytest's reports. `crash` is pytest's output if it ended without being told to."""
    reasons = {phase["outcome"]: phase["reason"] for phase in reversed(phases)}
    if "failed" in reasons:
        status, reason = "failed", reasons["failed"]
    elif "skipped" in reasons:
        status, reason = "skipped", reasons["skipped"]
    elif [phase["phase"] for phase in phases] == ["setup", "call", "teardown"]:
        status, reason = "passed", ""
    elif crash is not None:
        status, reason = "failed", f"pytest ended before this test did:\n{crash}"
    else:
        status, reason = ("cut short" if phases else "not reached"), ""
    return {
        "status": status,
        "reason": reason[-_LONGEST_REASON:],
        "seconds": round(sum(phase["seconds"] for phase in phases), 1),
        "measured": phases[-1]["measured"] if phases else {},
    }


def _stop(step):
    """As Ctrl-C would, so that its run ends its Ray. Whatever of it is left after that is killed."""
    processes = [psutil.Process(step.pid)]
    processes += processes[0].children(recursive=True)
    os.killpg(step.pid, signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        step.wait(TIDYING_SECONDS)
    with contextlib.suppress(psutil.NoSuchProcess):
        processes += processes[0].children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    step.wait()
