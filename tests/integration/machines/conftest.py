import os
import shutil
from pathlib import Path

import pytest

from placement_checks.simulator.machine import Card, Machine, Quirks
from placement_checks.units import GIB, MIB

CARD = Card("Tesla V100-SXM2-16GB", 16 * GIB, 300 * MIB)


@pytest.fixture(autouse=True)
def _light_work(tmp_path):
    shutil.copy(Path(__file__).with_name("light_work.py"), tmp_path)


@pytest.fixture
def install_machine(tmp_path_factory, monkeypatch):
    """Puts a simulated machine where a real driver would be, for runs with `gpus="real"`."""

    def install(cards=(CARD, CARD), **quirks):
        folder = tmp_path_factory.mktemp("machine")
        machine = Machine.create(folder, cards, Quirks(**quirks))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("PLACEMENT_CHECKS_LOCKS", str(folder / "locks"))
        for name, value in machine.environment(os.environ).items():
            monkeypatch.setenv(name, value)
        return machine

    return install
