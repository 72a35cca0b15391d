"""The parts of `python -m tests.hardware` that need no card. tests/real_torch rehearses the whole of it."""

import dataclasses
import gzip
import json
import math
import signal
import socket
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from placement_checks.gpu.inventory import InstalledCard
from placement_checks.units import GIB
from tests.hardware import __main__ as command
from tests.hardware import lanes, plan, recording
from tests.processes import has_ended
from tests.unit.records import overwritten_mask
from tests.waiting import wait_for

SAMPLE = """
import os, pathlib, signal, subprocess, pytest

pytestmark = pytest.mark.hardware

@pytest.fixture
def broken_teardown():
    yield
    raise OSError("afterwards")

def test_passes(record_property):
    record_property("answer", 42)

def test_fails():
    assert 1 == 2

def test_skips():
    pytest.skip("no card")

def test_tears_down_badly(broken_teardown):
    pass

def test_dies():
    os._exit(0)

def test_hangs():
    stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path(__file__).with_name("stray").write_text(str(stray.pid))
    signal.pause()
"""


@pytest.fixture
def run_step(tmp_path, monkeypatch):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    (tmp_path / "conftest.py").write_text("from tests.hardware.conftest import pytest_runtest_logreport")
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nmarkers = hardware\npythonpath = {recording.ROOT}")
    monkeypatch.setattr(lanes, "ROOT", tmp_path)

    def run(*names, must_stop=lambda: False):
        return list(lanes.run_step([f"test_sample.py::test_{name}" for name in names], [], must_stop).values())

    return run


def test_only_a_test_that_was_seen_to_pass_has_passed(run_step):
    results = run_step("passes", "fails", "skips", "tears_down_badly", "dies", "hangs")
    assert [result["status"] for result in results] == ["passed", "failed", "skipped", "failed", "failed", "failed"]
    assert (results[0]["measured"], results[2]["reason"]) == ({"answer": 42}, "no card")
    assert "pytest ended before this test did" in results[4]["reason"]


def test_a_step_is_stopped_with_all_that_it_started(run_step, tmp_path):
    stray = tmp_path / "stray"
    results = run_step("passes", "hangs", "fails", must_stop=lambda: stray.exists() and stray.read_text())
    assert [result["status"] for result in results] == ["passed", "cut short", "not reached"]
    wait_for(lambda: has_ended(int(stray.read_text())), seconds=20)


def test_the_plan_begins_with_the_headline_case_and_gives_every_test_a_place():
    tests = plan.collect()
    assert tests[0].endswith("[basics/two-trials]")
    assert {plan.rank(test) for test in tests} == set(range(len(plan.MOST_VALUABLE_FIRST)))
    assert all("::" in test for test in tests)
    assert sorted(test for step in plan.steps(tests) for test in step) == sorted(tests)


def test_nothing_runs_beside_a_test_of_utilisation(monkeypatch):
    files = ["test_one_card.py", "test_shipped.py", "test_utilisation.py", "test_gpu_time.py", "test_collision.py"]
    both_lanes, running, beside = threading.Barrier(2, timeout=20), set(), {}

    def run_step(tests, prefix, must_stop):
        running.add(tests[0])
        if tests[0] in files[:2]:
            both_lanes.wait()
        time.sleep(0.05)  # long enough for a free lane to take the next step
        beside[tests[0]] = running - {tests[0]}
        running.remove(tests[0])
        return {}

    monkeypatch.setattr(lanes, "run_step", run_step)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    command._run([[file] for file in files], [], 2, SimpleNamespace(add=len), deadline=math.inf)
    assert [beside[file] for file in files[2:]] == [set()] * 3


@pytest.mark.parametrize(
    ("cores", "gibibytes", "count"), [(2, 80, 1), (16, 80, 8), (128, 80, 8), (16, 16, 2), (16, 4, 1)]
)
def test_lanes_fit_the_cores_and_the_card(cores, gibibytes, count):
    assert lanes.count_for(cores, [InstalledCard("GPU-1", "card", gibibytes * GIB, 0)]) == count


def test_a_kept_run_names_no_secret_host_home_or_card(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-seven")
    monkeypatch.setenv("SERVICE_TOKEN", "made-up-9f8e7d6c5b4a")
    evidence = overwritten_mask().evidence()
    evidence = dataclasses.replace(evidence, nodes={**evidence.nodes, "idle": ("lab-seven/GPU-7",)})
    card = evidence.devices[0].uuid
    private = ["lab-seven", "/home/maria", "made-up-9f8e7d6c5b4a", card, str(recording.ROOT), sys.prefix]
    told = " ".join(private)
    evidence = dataclasses.replace(evidence, outcome=dataclasses.replace(evidence.outcome, message=told))
    journal = json.dumps({"event": "fault", "at": 1, "message": told, "by_card": {card: 1}}).encode()

    run = recording.Run.keep(tmp_path, "test_file.py::test_case[a/b]", evidence, journal, 0)

    kept = (run.folder / "evidence.json").read_text() + gzip.decompress(
        next(run.folder.glob("*.gz")).read_bytes()
    ).decode()
    assert [word for word in private if word in kept] == []
    assert recording.judgement(run.evidence()) == recording.judgement(evidence) == run.notes["judged"]
    assert run.notes["judged"]["verdict"] == "fail"
