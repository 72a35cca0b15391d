"""Stands in for `runner.record`, and saves a literal record. As a pytest plugin it reaches xdist's workers too.

A scenario's description lists how its runs end, in turn.

PYTEST_DONT_REWRITE, or pytest warns that the tests have imported it already.
"""

import dataclasses
import json

import pytest

from placement_checks.errors import HarnessError, UnmetError
from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.run import runner
from placement_checks.run.progress import Progress
from tests.unit.records import overwritten_mask, two_trials
from tests.unit.sweeps import light_sweep

HOSTILE = "<b>x</b> ]]> &amp; | [a](b) ``` *y* \x1b[31m\x00\ud800"


def scenario_text(endings="pass", gpus=2, **keys):
    document = {"description": endings, "gpus": gpus, "tune": {"run": "hold_gpu"}, **keys}
    return json.dumps(document)


def _with_gap():
    run = two_trials()
    run.gap()
    return run


def _with_crash(error="ValueError"):
    run = two_trials()
    run.trial("c", [0], start=11, end=19, holder={"status": "failed", "error": error})
    return run


_RECORDS = {
    "pass": lambda: two_trials().evidence(),
    "light": lambda: light_sweep().evidence(),
    "collision": lambda: overwritten_mask().evidence(),
    "crash": lambda: _with_crash().evidence(),
    "hostile": lambda: _with_crash(f"ValueError: {HOSTILE}").evidence(),
    "gap": lambda: _with_gap().evidence(),
    "broken": lambda: two_trials().evidence(Outcome(kind="broken", message="The raylet died.")),
    "rejected": lambda: two_trials().evidence(Outcome(kind="bad_scenario", message="No such algorithm.")),
    "interrupt": lambda: two_trials().evidence("interrupted"),
}


class Recorder:
    def __init__(self):
        self.calls = []

    def __call__(self, scenario, mode, out, on_progress, release, address=None, guest=None):
        endings = scenario.description.split()
        ending = endings[sum(name == scenario.name for name, *_ in self.calls) % len(endings)]
        self.calls.append((scenario.name, mode, address))
        on_progress(Progress("running", {"pending": 2}))
        if ending == "unmet":
            raise UnmetError("It needs 8 GPUs.")
        if ending == "full":
            raise HarnessError("The disk is full.")
        if ending == "bug":
            raise RuntimeError("A bug.")
        evidence = _RECORDS[ending]()
        subject = dataclasses.replace(
            evidence.scenario, name=scenario.public_name, path=str(scenario.path), reproduces=scenario.reproduces
        )
        gpus = "real" if mode == "real" else "simulated"
        files.save(dataclasses.replace(evidence, scenario=subject, gpus=gpus), out / files.FILE_NAME)
        if ending == "interrupt":
            raise KeyboardInterrupt
        return out / files.FILE_NAME


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    patch.setattr(runner, "record", Recorder())
    config.add_cleanup(patch.undo)
