"""xdist's workers on one machine, which is simulated here and leased as real cards are."""

import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from placement_checks.evidence import files
from placement_checks.run.machines import leases
from placement_checks.simulator.machine import Card, Machine
from placement_checks.units import GIB, MIB

SCENARIO = """
gpus: 1
timeout: 2m
actors:
  one: {run: "user_code.py:meet", num_gpus: 1}
matrix:
  description: [left, right]
"""
# Neither run can end until the other holds a card too.
CODE = """
import os, pathlib, time
import torch

def meet():
    held = torch.ones(1, device="cuda")
    meeting = pathlib.Path(os.environ["MEETING"])
    (meeting / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
    while len(list(meeting.iterdir())) < 2:
        time.sleep(0.05)
"""
WAIT_FOR_CARDS = 3.0


@pytest.mark.ray
def test_workers_wait_for_cards_then_run_side_by_side_inside_the_mask(write_scenario, tmp_path):
    machine = Machine.create(tmp_path / "machine", [Card("Tesla T4", 16 * GIB, 100 * MIB)] * 3)
    locks, meeting = tmp_path / "locks", tmp_path / "meeting"
    meeting.mkdir()
    variables = {"CUDA_VISIBLE_DEVICES": "1,2", leases.FOLDER_VARIABLE: str(locks), "MEETING": str(meeting)}
    arguments = ["-n2", "--placement-gpus=real", "--junitxml=junit.xml", write_scenario(SCENARIO, CODE).name]
    job = None
    try:
        with leases.lease(list, machine.uuids[1:], folder=locks):
            job = subprocess.Popen(
                [sys.executable, "-m", "pytest", *arguments],
                cwd=tmp_path,
                env=machine.environment(os.environ) | variables,
                stdout=subprocess.PIPE,
                text=True,
            )
            deadline = time.monotonic() + 120
            while len(tickets := list(locks.glob("waiting-*"))) < 2:
                assert job.poll() is None, job.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            with pytest.raises(subprocess.TimeoutExpired):
                job.wait(WAIT_FOR_CARDS)
            assert all(ticket.exists() for ticket in tickets)
            released = time.time()
        output = job.communicate(timeout=240)[0]
    finally:
        if job:
            job.kill()

    assert job.returncode == 0, output
    assert "on simulated GPUs: 2 pass" in output
    assert sorted(os.listdir(meeting)) == ["1", "2"]
    properties = ElementTree.parse(tmp_path / "junit.xml").iter("property")
    used = []
    for path in (Path(it.get("value")) for it in properties if it.get("name") == "placement_evidence"):
        assert {"evidence.json", "ray.log", "report.json", "report.txt"} <= set(os.listdir(path.parent))
        evidence = files.load(path)
        # The run's clock, which the deadline is on, holds none of the wait.
        assert evidence.duration < path.stat().st_mtime - released
        own = {process.id for process in evidence.processes if process.origin == "run"}
        used += {context.device.partition("/")[2] for context in evidence.contexts if context.process in own}
    assert sorted(used) == sorted(machine.uuids[1:])
