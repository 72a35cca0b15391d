"""Scenarios with MIG instances, another tenant, a compute mode or quirks, on simulated cards and on real ones."""

import dataclasses
import socket
import sys

import psutil
import pytest

from placement_checks import api
from placement_checks.errors import UnmetError, UsageError
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.report import plan
from placement_checks.run.machines import sites
from placement_checks.run.machines.real_cards import MASK, RealCards
from placement_checks.scenario.sections.quirks import QuirkSpec
from placement_checks.simulator import ledger
from placement_checks.simulator.machine import Machine, Quirks
from placement_checks.units import GIB

SPLIT = {"model": "A100", "mig": ["10GiB", "20GiB"]}


def scenario(gpus, **keys):
    return api.build_scenario({"gpus": gpus, "tune": {"run": "hold_gpu"}, **keys})


def test_the_simulator_builds_what_is_described(tmp_path):
    described = scenario([SPLIT, {"tenant": "3GiB", "compute_mode": "exclusive_process"}], quirks=["zero_rows"])
    assert api.build_scenario(described.as_document()) == described
    assert plan.preview(described).preflight.gpus == 3
    with sites.claim(described, "simulated", tmp_path, lambda: None) as site:
        machine, cards = Machine(tmp_path / "machine"), site.host.inventory.cards
        assert [(it.uuid[:3], it.memory // GIB, it.compute_mode) for it in cards] == [
            ("MIG", 10, "default"),
            ("MIG", 20, "default"),
            ("GPU", 16, "exclusive_process"),
        ]
        assert site.environment[MASK].split(",") == list(site.host.offered) == [it.uuid for it in cards]
        assert machine.quirks == Quirks(zero_rows=True, exclusive_process=(1,))
        [row] = ledger.rows(machine.contexts_folder, cards[2].uuid)
        assert (row.memory, psutil.Process(row.pid).name()) == (3 * GIB, "other-tenant")
    assert not psutil.pid_exists(row.pid)


def test_each_quirk_is_the_simulators_with_its_default():
    assert dict(QuirkSpec()).items() <= dataclasses.asdict(Quirks()).items()


@pytest.mark.parametrize(
    ("gpus", "keys", "shortfall"),
    [
        ([SPLIT], {}, None),
        ([{"model": "A100", "mig": ["10GiB", "10GiB"]}], {}, "2 x A100 of 10.0 GiB as MIG"),
        ([{"model": "A100", "mig": ["40GiB"]}], {}, "as MIG"),
        ([{"compute_mode": "exclusive_process"}], {}, None),
        ([{"compute_mode": "exclusive_process"}] * 2, {}, "in exclusive_process mode"),
        ([{"tenant": "1GiB"}], {}, "only the simulator"),
        (1, {"quirks": {"mps": "server"}}, "only the simulator"),
        (1, {"quirks": {"host_pids": False}}, None),
    ],
)
def test_real_cards_stand_only_for_what_they_are(gpus, keys, shortfall):
    cards = (
        InstalledCard("MIG-a", "NVIDIA A100 MIG 2g.10gb", 10 * GIB, 0),
        InstalledCard("MIG-b", "NVIDIA A100 MIG 3g.20gb", 20 * GIB, 0),
        InstalledCard("GPU-c", "NVIDIA A100", 40 * GIB, 1, compute_mode="exclusive_process"),
    )
    uuids = tuple(card.uuid for card in cards)
    found = RealCards(scenario(gpus, **keys), Inventory("580", cards, uuids, uuids), {}).shortfall()
    assert found is None if shortfall is None else shortfall in found


def test_quirks_are_never_dropped_to_run_on_real_cards(machine, tmp_path):
    machine()
    quirky = scenario(1, quirks="host_pids")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for where in ({"gpus": "real"}, {"address": f"127.0.0.1:{server.getsockname()[1]}"}):
            with pytest.raises(UnmetError, match="quirks"):
                api.run_scenario(quirky, out=tmp_path, **where)


@pytest.mark.parametrize(
    ("card", "quirks", "cause"),
    [
        ({"mig": 7}, [], "the sizes of 1 to 7 instances"),
        ({"model": "T4", "mig": ["10GiB", "10GiB"]}, [], "do not fit"),
        ({"tenant": "20GiB"}, [], "does not fit"),
        ({**SPLIT, "tenant": "11GiB"}, [], "does not fit in 10.0 GiB"),
        ({}, ["host_pid"], "did you mean 'host_pids'"),
        ({}, ["mps"], "expected"),
        ({}, ["exclusive_process"], "compute_mode: exclusive_process"),
    ],
)
def test_what_is_refused(card, quirks, cause):
    with pytest.raises(UsageError, match=cause):
        scenario([card], quirks=quirks)


def test_simulate_takes_the_cards_that_watch_does(pytester):
    code = "import pynvml as n; n.nvmlInit(); print(n.nvmlDeviceGetName(n.nvmlDeviceGetHandleByIndex(1)))"
    main = "from placement_checks.cli import main; main()"
    run = pytester.run(sys.executable, "-c", main, "simulate", "--cards", "RTX 3090, T4", sys.executable, "-c", code)
    assert (run.ret, run.outlines) == (0, ["Tesla T4"])
