"""Whichever hook fails, the job does what it would have done, and the run does not pass."""

import ast
import dataclasses
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import startup
from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.observe.journal.events import RecordingFailure
from placement_checks.observe.journal.journal import Journal
from placement_checks.simulator.machine import Card, Machine
from tests.integration.inspection.cluster import COMMAND

HERE = Path(__file__).parent
PACKAGE = Path(startup.__file__).parent.parent
JOB = [sys.executable, HERE / "jobs.py"]
HANDS_OVER = ("atexit.register", "os.register_at_fork", "_thread.start_new_thread", "weakref.finalize")
RAY_JOB_SAYS = [
    "job: (0, 0)",
    "job: [(0, 0), (0, 0)]",
    "job: ZeroDivisionError('division by zero')",
    "job: True",
    "job: [('TERMINATED', 1), ('TERMINATED', 4), ('TERMINATED', 9)]",
    "job: finished",
]
SIXTH_OF_PART = (1, 3, 4, 6, 1, 4, 2, 5)
"""Each part takes three minutes. The first and fourth sixths get two, since their other tests are the quickest."""
PARTS = len(SIXTH_OF_PART)


@functools.cache
def handed_over():
    """Each method that the probe has Python itself call, as its module, its class and its name."""
    paths = [*PACKAGE.glob("observe/**/*.py"), *PACKAGE.glob("gpu/*.py"), *PACKAGE.glob("ray_internals/*.py")]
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
                if ast.unparse(call).endswith(".clear)"):  # a dictionary's, which cannot fail
                    continue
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
    return (done.returncode, done.stdout, done.stderr), [
        event.message for event in journal if isinstance(event, RecordingFailure)
    ]


def watch_with_ray(folder, sabotage):
    """The run's evidence, once the job is known to have done as it should, and the run not to have passed."""
    # With this file Ray asks no cloud metadata service, even if the hook that sees to that is broken.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | sabotage.variables | {"HOME": str(folder)}
    command = [*COMMAND, "watch", "--gpus", "simulated", "--out", folder / "out", "--", *JOB, "with_ray"]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=400)
    assert [line for line in done.stdout.splitlines() if line.startswith("job:")] == RAY_JOB_SAYS, done.stderr[-5000:]
    assert "saboteur" not in done.stderr  # as a traceback would
    evidence = files.load(next(folder.glob("out/*/evidence.json")))
    assert evidence.outcome.script_status == 0
    if sabotage.hooks("failed"):
        sabotage.assert_each_failure_is_among([gap.reason for gap in evidence.gaps])
        assert done.returncode in (1, 3)
    return evidence


@pytest.fixture(scope="module")
def all_at_once(tmp_path_factory):
    """Runs a job with every hook broken, once for the module, checks how it went, and gives its `Sabotage`."""

    @functools.cache
    def unprobed(job):
        ending, _ = run_without_ray(job, tmp_path_factory.mktemp("unprobed"))
        assert ending[1].endswith("job: finished\n"), ending
        return ending

    @functools.cache
    def run(job, when):
        folder = tmp_path_factory.mktemp(job)
        sabotage = Sabotage(folder, when)
        if job == "with_ray":
            sabotage.evidence = watch_with_ray(folder, sabotage)
        else:
            ending, faults = run_without_ray(job, folder, sabotage)
            assert ending == unprobed(job)
            sabotage.assert_each_failure_is_among(faults)
        return sabotage

    return run


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_job_without_ray_is_unchanged_by_each_failing_hook_in_turn(all_at_once, tmp_path, when):
    usual, _ = run_without_ray("plain", tmp_path)
    hooks = all_at_once("plain", when).hooks("failed")
    assert len(hooks) > 25
    for number, hook in enumerate(sorted(hooks)):
        sabotage = Sabotage(tmp_path, when, only=hook)
        ending, faults = run_without_ray("plain", tmp_path / str(number), sabotage)
        assert (ending, sabotage.hooks("failed")) == (usual, {hook})
        sabotage.assert_each_failure_is_among(faults)


@pytest.mark.ray
def test_the_failures_alone_keep_a_ray_job_from_passing(all_at_once):
    evidence = all_at_once("with_ray", "after").evidence
    assert judge(evidence).verdict == "inconclusive"
    other_gaps = tuple(gap for gap in evidence.gaps if "SabotageError" not in gap.reason)
    assert judge(dataclasses.replace(evidence, gaps=other_gaps)).verdict == "pass"


@pytest.mark.ray
@pytest.mark.torch
@pytest.mark.ray_from("2.51")
def test_every_hook_has_been_made_to_fail(all_at_once):
    """If this fails for a new hook, have one of `jobs.py` reach it."""
    runs = [all_at_once(job, when) for job in ("plain", "with_torch") for when in ("before", "after")]
    runs += [all_at_once("with_libraries", "before"), all_at_once("with_ray", "after")]
    found, failed = (set().union(*(run.hooks(what) for run in runs)) for what in ("found", "failed"))
    assert found - failed == set()


@pytest.mark.ray
@pytest.mark.slow
def test_a_ray_job_is_unchanged_when_all_hooks_fail_before_their_work(all_at_once):
    assert "init:before_init.init" in all_at_once("with_ray", "before").hooks("failed")


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.parametrize(
    "part", [pytest.param(part, marks=pytest.mark.sixth(sixth)) for part, sixth in enumerate(SIXTH_OF_PART)]
)
def test_a_ray_job_is_unchanged_by_each_failing_hook_in_turn(all_at_once, tmp_path, part):
    hooks = all_at_once("with_ray", "after").hooks("failed") - all_at_once("plain", "before").hooks("failed")
    for number, hook in enumerate(sorted(hooks)[part::PARTS]):
        folder = tmp_path / str(number)
        folder.mkdir()
        sabotage = Sabotage(folder, "before", only=hook)
        watch_with_ray(folder, sabotage)
        assert sabotage.hooks("failed") == {hook}
