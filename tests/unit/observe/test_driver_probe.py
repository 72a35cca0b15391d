"""How long the driver's probe may keep a script from ending, with a stand-in for Ray's tables."""

import threading
import types

import pytest

from placement_checks import ray_internals
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.probe import driver_probe
from placement_checks.startup import wrapping
from tests.waiting import wait_for


@pytest.fixture
def probe(tmp_path, monkeypatch):
    faults = []
    monkeypatch.setattr(wrapping, "_fault_reporters", [faults.append])
    monkeypatch.setattr(ray_internals, "own_job", lambda: "job")
    monkeypatch.setattr(driver_probe, "Tables", lambda: types.SimpleNamespace(nodes=list))
    Journal(tmp_path).create()
    return types.SimpleNamespace(
        journal=Journal(tmp_path),
        process="1/1",
        is_driver_side=True,
        sample=lambda: None,
        fault=faults.append,
        faults=faults,
    )


def test_tables_that_do_not_answer_are_waited_for_once(probe, monkeypatch):
    waits, cluster_is_back = [], threading.Event()

    class Answer(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)
            return False

    monkeypatch.setattr(driver_probe.DriverProbe, "_read_on", lambda *_: cluster_is_back.wait())
    monkeypatch.setattr(driver_probe, "threading", types.SimpleNamespace(Event=Answer))
    driver = driver_probe.DriverProbe(probe)
    driver._drops["an actor that waits"] = driver_probe.now() - 1.1
    driver.close()
    cluster_is_back.set()
    assert len(waits) == 1
    assert probe.faults == ["Ray's tables of actors and workers did not answer"]


def test_a_reader_that_has_failed_is_not_waited_for(probe, monkeypatch):
    monkeypatch.setattr(driver_probe, "Waits", None)
    monkeypatch.setattr(driver_probe, "_READ_TIMEOUT", 3600)
    monkeypatch.setattr(driver_probe, "_READ_INTERVAL", 3600)
    driver_probe.DriverProbe(probe).close()
    assert wait_for(lambda: any("not callable" in fault for fault in probe.faults))
