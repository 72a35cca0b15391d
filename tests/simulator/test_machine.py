import _ctypes
import os
import shutil
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.simulator.machine import Card, Machine, Quirks

CARD = Card("Tesla T4", 2**34, 2**27)


def test_a_machine_reopens_as_it_was_made(tmp_path):
    cards = (CARD, Card("A100", 2**35, 2**28, speed=2, mig=(2**33, 2**33)))
    made = Machine.create(tmp_path, cards, Quirks(lost=(1,), mps="server"))
    opened = Machine(tmp_path)
    assert (opened.cards, opened.uuids, opened.quirks) == (cards, made.uuids, Quirks(lost=(1,), mps="server"))


def test_uuids_depend_only_on_the_card_and_its_position(tmp_path):
    first, second = (Machine.create(tmp_path / name, [CARD, CARD]).uuids for name in "ab")
    elsewhere = Machine.create(tmp_path / "c", [Card(CARD.name, CARD.memory, CARD.context, serial="other host")]).uuids
    assert first == second
    assert len({*first, *elsewhere}) == 3


def test_a_folder_without_a_machine_is_a_harness_error(tmp_path):
    with pytest.raises(HarnessError, match="holds no simulated machine"):
        Machine(tmp_path)


def test_the_environment_keeps_the_callers_and_can_be_applied_twice(machine):
    environment = machine.environment({"PYTHONPATH": "/mine", "LD_LIBRARY_PATH": "/libs", "A": "b"})
    assert environment["PYTHONPATH"].split(os.pathsep) == [startup.SITE_FOLDER, "/mine"]
    assert environment["LD_LIBRARY_PATH"].endswith(":/libs")
    assert environment["A"] == "b"
    assert machine.environment(environment) == environment


def test_start_up_imports_nothing_heavy(machine):
    code = "import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=machine.environment(os.environ), text=True)
    assert "placement_checks.simulator.install" in modules.split()
    assert not {"ctypes", "torch", "placement_checks.simulator.machine"} & set(modules.split())


def test_native_code_cannot_load_an_installed_driver(machine, tmp_path):
    if not hasattr(_ctypes, "__file__"):
        pytest.skip("needs some shared library to pose as the driver, and this Python's _ctypes is built in")
    shutil.copy(_ctypes.__file__, tmp_path / "libcuda.so.1")
    with_driver = {**os.environ, "LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    command = [sys.executable, "-c", "import _ctypes; _ctypes.dlopen('libcuda.so.1')"]
    assert subprocess.run(command, env=with_driver).returncode == 0
    assert b"OSError" in subprocess.run(command, env=machine.environment(with_driver), capture_output=True).stderr
