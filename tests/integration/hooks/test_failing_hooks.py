"""Whichever hook fails, the job does what it would have done, and the run does not pass."""

import ast
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import startup
from placement_checks.evidence import files
from placement_checks.observe.events import Fault
from placement_checks.observe.journal import Journal
from placement_checks.simulator.machine import Card, Machine
from tests.integration.inspection.cluster import COMMAND

HERE = Path(__file__).parent
PACKAGE = Path(startup.__file__).parent.parent
JOB = [sys.executable, HERE / "jobs.py"]
HANDS_OVER = ("atexit.register", "os.register_at_fork", "_thread.start_new_thread", "weakref.finalize")


@functools.cache
def handed_over():
    """Each method that the probe has Python itself call, as its module, its class and its name."""
    paths = [*PACKAGE.glob("observe/*.py"), *PACKAGE.glob("ray_internals/*.py")]
    paths += [PACKAGE / "run/launch/script.py", PACKAGE / "run/launch/lookout.py"]
    found = []
    for path in paths:
        tree = ast.parse(path.read_text())
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        owners = {
            method.name: owner.name
            for owner in tree.body
            if isinstance(owner, ast.ClassDef)
            for method in owner.body
            if isinstance(method, ast.FunctionDef)
        }
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and ast.unparse(call.func) in HANDS_OVER:
                given = [node for argument in (*call.args, *call.keywords) for node in ast.walk(argument)]
                methods = [node.attr for node in given if isinstance(node, ast.Attribute) and node.attr in owners]
                assert len(methods) == 1, f"which method does {ast.unparse(call)} in {path} hand over?"
                found.append((module, owners[methods[0]], methods[0]))
    return found


class Sabotage:
    """One run's orders to the saboteur, and what came of them."""

    def __init__(self, folder, when, only=None):
        self._log = folder / "sabotage.log"
        self._log.write_text("")
        orders = {"when": when, "only": only, "log": str(self._log), "handed_over": handed_over()}
        self.variables = {"SABOTAGE": json.dumps(orders), "PYTHONPATH": str(HERE / "saboteur")}

    def hooks(self, what):
        return {line.split()[1] for line in self._log.read_text().splitlines() if line.startswith(what)}

    def assert_each_failure_is_among(self, faults):
        assert self.hooks("failed")
        assert [hook for hook in self.hooks("failed") if not any(repr(hook) in fault for fault in faults)] == []


def run_without_ray(job, folder, sabotage=None):
    """Its status, output and errors, and the faults in its journal. Without `sabotage` it has no probe."""
    folder.mkdir(exist_ok=True)
    journal = Journal(folder)
    journal.create()
    variables = {**sabotage.variables, startup.PROBE_VARIABLE: str(folder)} if sabotage else {}
    environment = Machine.create(folder / "machine", [Card.like(None)] * 2).own_environment(os.environ | variables)
    done = subprocess.run([*JOB, job], env=environment, capture_output=True, text=True, timeout=200)
    return (done.returncode, done.stdout, done.stderr), [event.message for event in journal if isinstance(event, Fault)]


def watch_with_ray(folder, sabotage=None):
    """The lines that the job printed, and the run's result and gaps."""
    # With this file Ray asks no cloud metadata service, even if the hook that sees to that is broken.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {"HOME": str(folder)} | (sabotage.variables if sabotage else {})
    command = [*COMMAND, "watch", "--gpus", "simulated", "--json", "--out", folder / "out", "--", *JOB, "with_ray"]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=400)
    (folder / "printed").write_text(done.stdout + done.stderr)
    return done


def test_explore(tmp_path):
    job, when = os.environ["JOB"], os.environ["WHEN"]
    sabotage = Sabotage(tmp_path, when)
    if job == "with_ray":
        done = watch_with_ray(tmp_path, sabotage)
        print(done.returncode, done.stdout[:600], done.stderr[-9000:])
        evidence = files.load(next(tmp_path.glob("out/*/evidence.json")))
        faults = [gap.reason for gap in evidence.gaps]
        print(evidence.outcome)
    else:
        print(*run_without_ray(job, tmp_path / "a")[0])
        ended, faults = run_without_ray(job, tmp_path / "b", sabotage)
        print(*ended)
    print("FAILED", sorted(sabotage.hooks("failed")))
    print("UNREACHED", sorted(sabotage.hooks("found") - sabotage.hooks("failed")))
    sabotage.assert_each_failure_is_among(faults)
