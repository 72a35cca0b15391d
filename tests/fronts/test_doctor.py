import json
import os
import subprocess
import sys

import psutil
import pytest

from placement_checks import startup
from placement_checks.doctor import Examination, foreign, gpus, software
from placement_checks.gpu import inventory
from placement_checks.run.machines import leases
from placement_checks.simulator.machine import Card
from placement_checks.units import GIB, MIB


def examine(needs_gpus=True, patience=60):
    found = Examination()
    gpus.examine(found, os.environ, needs_gpus=needs_gpus, patience=patience)
    return found


def test_the_command_on_a_healthy_machine(command, machine):
    machine(2, mask="1")
    ran = command("doctor", "--json")
    report = json.loads(ran.stdout)
    assert (ran.exit_code, report["gpus"], report["pid_matching"], report["tenants"]) == (0, "simulated", "pid", [])
    assert [card["usable"] for card in report["cards"]] == [False, True]
    assert all(report["versions"][name] for name in ("driver", "ray", "torch"))
    assert {remark["topic"]: remark["level"] for remark in report["remarks"]}["probe"] == "ok"
    assert "simulated GPUs only" in report["conclusion"]


@pytest.mark.parametrize(
    ("quirks", "matching", "memory", "status", "said"),
    [
        ({"host_pids": True}, "foreign", False, 0, "--pid=host"),
        ({"host_pids": True}, "foreign", False, 0, "`ray stop` out of the pods' preStop"),
        ({"host_pids": True, "opaque_libcuda": True}, "foreign", False, 3, "--pid=host"),
        ({"thread_ids": True}, "thread", True, 0, "id of a thread"),
        ({"no_memory_figure": True}, "pid", False, 0, "checks of memory"),
        ({"opaque_libcuda": True}, "pid", True, 0, "NVML alone"),
        ({"zero_rows": True, "duplicate_rows": True, "compute_also_graphics": True}, "pid", True, 0, "its PID"),
        ({"growing_list": 2, "no_v3_queries": True}, "pid", True, 0, "its PID"),
        ({"graphics_pids": (4_900_000,)}, "pid", True, 0, "PID 4900000, graphics"),
        ({"mps": "clients"}, "pid", True, 0, "MPS server"),
        ({"mps": "server"}, "foreign", False, 0, "MPS server"),
        ({"process_query_unsupported": True}, "unreadable", False, 3, "does not support this query"),
        ({"no_permission": (0,)}, "pid", True, 4, "may not query"),
        ({"lost": (1,)}, "pid", True, 4, "fallen off the bus"),
        ({"exclusive_process": (0,)}, "pid", True, 0, "GPU 0 is in exclusive-process mode"),
        ({"prohibited": (0,)}, "pid", True, 4, "GPU 0 is in prohibited mode"),
        ({"bare_uuids": True}, "pid", True, 0, "its PID"),
        ({"driver_mismatch": True}, None, None, 4, "differ in version"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_quirks(machine, quirks, matching, memory, status, said):
    machine(2, **quirks)
    found = examine()
    text = found.text(500)
    assert (found.pid_matching, found.memory_by_process, found.exit_status) == (matching, memory, status), text
    assert said in text


def test_mig_instances_are_devices(machine):
    machine([Card("NVIDIA A100-SXM4-40GB", 40 * GIB, 100 * MIB, mig=(5 * GIB, 5 * GIB))])
    found = examine()
    assert ([card["uuid"][:4] for card in found.cards], found.pid_matching) == (["MIG-", "MIG-"], "pid")


@pytest.mark.parametrize("hang", ["init", "process_query"])
def test_a_hung_driver_is_an_error_and_leaves_no_process(machine, hang):
    machine(1, hang=hang)
    before = psutil.Process().children()
    found = examine(patience=1)
    assert (found.exit_status, "within 1 s" in found.text(500)) == (4, True)
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(("exclusive", "outcome"), [((), ("pid", 0)), ((0,), (None, 3))])
def test_another_tenant_is_named(machine, exclusive, outcome):
    machine(1, exclusive_process=exclusive)
    code = "from placement_checks.doctor import questions; questions._open_context(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tenant:
        tenant.stdout.readline()
        found = examine()
        tenant.communicate(b"\n")
    assert [(it["pid"], it["kind"], it["memory"]) for it in found.tenants] == [(tenant.pid, "compute", 100 * MIB)]
    assert (found.pid_matching, found.exit_status) == outcome


def test_a_leased_card_is_left_alone(machine):
    uuids = machine(1).uuids
    with leases.lease(list, uuids):
        found = examine()
    assert (found.pid_matching, found.exit_status) == (None, 3)


@pytest.mark.parametrize(("needs_gpus", "status"), [(False, 0), (True, 4)])
def test_without_a_driver(monkeypatch, needs_gpus, status):
    monkeypatch.setattr(inventory, "take", lambda *_: None)
    found = examine(needs_gpus)
    assert (found.gpus, found.exit_status, "no NVIDIA driver" in found.text(120)) == (None, status, True)


def test_a_mask_that_hides_every_card(machine):
    machine(1, mask="")
    found = examine()
    assert (found.exit_status, "leaves no usable GPU" in found.text(120)) == (4, True)


def test_start_up_code_that_does_not_run(monkeypatch, tmp_path):
    monkeypatch.setattr(startup, "SITE_FOLDER", str(tmp_path))
    remark = software.try_the_probe(os.environ)
    assert (remark.level, "start-up code did not run" in remark.message) == ("error", True)


def test_a_ray_that_the_probe_does_not_fit(tmp_path):
    (tmp_path / "ray.py").write_text("__version__ = '9.0'")
    remark = software.try_the_probe({**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (remark.level, "Ray 9.0 cannot be observed" in remark.message) == ("error", True)


@pytest.mark.parametrize(("cuda", "status"), [("None", 4), ("'13.0'", 0)])
def test_real_gpus_need_a_cuda_build_of_torch(monkeypatch, tmp_path, cuda, status):
    for name, text in {
        "torch-9.dist-info/METADATA": "Name: torch\nVersion: 9\n",
        "torch/version.py": f"debug = False\ncuda: Optional[str] = {cuda}\nhip: Optional[str] = None\n",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    found = Examination(gpus="real")
    software.examine_versions(found)
    assert found.exit_status == status


DRIVERS = "sys/bus/pci/drivers"
ORDINARY_MACHINE = {
    f"{DRIVERS}/nvidia/0000:41:00.0/vendor": "0x10de",
    f"{DRIVERS}/ast/0000:03:00.0/vendor": "0x1a03",  # management displays: ASPEED's, and ATI's ES1000
    f"{DRIVERS}/radeon/0000:01:03.0/vendor": "0x1002",
    f"{DRIVERS}/ccp/0000:22:00.1/vendor": "0x1022",  # an AMD CPU's chipset
    f"{DRIVERS}/i915/0000:00:02.0/vendor": "0x8086",  # an Intel CPU's graphics
    f"{DRIVERS}/amdgpu/bind": "",  # a driver without a device
    f"{DRIVERS}/gve/0000:00:04.0/vendor": "0x1ae0",  # Google's network card
    f"{DRIVERS}/vfio-pci/0000:05:00.2/vendor": "0x15b3",
    "dev/accel/accel0": "",
    "dev/davinci_manager": "",
}


@pytest.mark.parametrize(
    ("files", "kinds"),
    [
        ({}, []),
        ({f"{DRIVERS}/amdgpu/0000:c1:00.0/vendor": "0x1002", f"{DRIVERS}/amdgpu/0000:c2:00.0/vendor": ""}, ["AMD GPU"]),
        ({f"{DRIVERS}/i915/0000:29:00.0/vendor": "0x8086"}, ["Intel GPU"]),
        ({f"{DRIVERS}/xe/0000:03:00.0/vendor": "0x8086"}, ["Intel GPU"]),
        ({f"{DRIVERS}/habanalabs/0000:19:00.0/vendor": "0x1da3"}, ["Intel Gaudi"]),
        ({"dev/accel0": ""}, ["Google TPU"]),
        ({f"{DRIVERS}/vfio-pci/0000:00:05.0/vendor": "0x1ae0"}, ["Google TPU"]),
        ({"dev/neuron0": "", "dev/davinci3": ""}, ["AWS Neuron", "Huawei Ascend"]),
    ],
)
def test_a_foreign_accelerator_is_named_as_one_that_cannot_be_judged(tmp_path, files, kinds):
    for name, text in (ORDINARY_MACHINE | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    found = Examination(gpus="real")
    foreign.examine(found, tmp_path)
    assert (found.as_json()["foreign_accelerators"], found.exit_status) == (kinds, 0)
    assert [remark.topic for remark in found.remarks if "cannot be judged" in remark.message] == kinds
    assert found.conclusion.endswith(f", and not on its {' or '.join(kinds)}." if kinds else "on its real GPUs.")


def test_a_machine_without_sysfs_has_no_foreign_accelerator(tmp_path):
    found = Examination()
    foreign.examine(found, tmp_path)
    assert found.remarks == []


@pytest.mark.parametrize("hip", ["None", "'6.4.43482'"])
def test_a_rocm_build_of_torch_is_named(monkeypatch, tmp_path, hip):
    for name, text in {
        "torch-9.dist-info/METADATA": "Name: torch\nVersion: 9\n",
        "torch/version.py": f"__all__ = ['cuda', 'hip']\ncuda: Optional[str] = None\nhip: Optional[str] = {hip}\n",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    found = Examination()
    software.examine_versions(found)
    assert (found.exit_status, "AMD GPUs (ROCm)" in found.text(200)) == (0, hip != "None")
