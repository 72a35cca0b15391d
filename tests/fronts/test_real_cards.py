"""Which cards of a machine a scenario gets, and what the fronts do when they do not suffice."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_checks.errors import HarnessError, UnmetError
from placement_checks.observe import inventory
from placement_checks.observe.inventory import Card, Inventory
from placement_checks.run import sites
from placement_checks.run.real_cards import MASK, ORDER, RealCards
from placement_checks.scenario import from_mapping
from placement_checks.units import GIB

A, B, C, D = "GPU-a", "GPU-b", "GPU-c", "GPU-d"
CARDS = (
    *(Card(uuid, "Tesla T4", 15 * GIB, index) for index, uuid in enumerate([A, B, C])),
    Card(D, "NVIDIA L4", 23 * GIB, 3),
)
MIXED = Inventory("580", CARDS, fastest_first=(D, A, B, C), by_bus=(A, B, C, D))


@pytest.fixture
def scenario(project):
    def make(gpus=1, **keys):
        return from_mapping({"gpus": gpus, "tune": {"run": "hold_gpu"}, **keys}, folder=project, name="case")

    return make


def in_workers(**variables):
    return {"runtime_env": {"env_vars": variables}}


@pytest.mark.parametrize(
    ("caller", "gpus", "leased", "mask"),
    [
        ({}, 1, [D], "0"),
        ({}, 4, [D, A, B, C], None),
        ({}, ["T4"], [A], "1"),
        ({}, [{}, "L4"], [D, A], "0,1"),
        ({}, [{"memory": "24GiB"}], [D], "0"),
        ({ORDER: "PCI_BUS_ID"}, ["L4"], [D], "3"),
        ({MASK: "2,3"}, 2, [B, C], "2,3"),
        ({MASK: f"{C},{B}"}, 1, [C], C),
        ({MASK: f"{A},{B},{C},{D}"}, 4, [A, B, C, D], f"{D},{A},{B},{C}"),
    ],
)
def test_the_lease_and_rays_mask(scenario, caller, gpus, leased, mask):
    real = RealCards(scenario(gpus), MIXED, caller)
    assert real.shortfall() is None
    assert sorted(real.to_lease(real.allowed)) == sorted(leased)
    offered, environment = real.given(leased)
    assert (sorted(offered), environment.get(MASK)) == (sorted(leased), mask)


@pytest.mark.parametrize(
    ("mask", "keys", "reason"),
    [
        ("1", {"gpus": 2}, "it needs 2 GPUs, and may use 1 x Tesla T4"),
        ("1,2", {"gpus": ["L4"]}, "it needs 1 GPU (1 x L4)"),
        ("", {}, "leaves no usable GPU"),
        ("1,2", {"env": {MASK: "0"}}, "would reach a card outside"),
        ("1,2", in_workers(**{MASK: "0"}), "would reach a card outside"),
        ("0", in_workers(**{ORDER: "PCI_BUS_ID"}), "would reach a card outside"),
        ("1,2", {"ray_gpus": 2}, "would reach a card outside"),
        ("1,2", {"exclusive": True}, "needs the whole machine"),
    ],
)
def test_shortfalls(scenario, mask, keys, reason):
    assert reason in RealCards(scenario(**keys), MIXED, {MASK: mask}).shortfall()


def test_a_written_mask_inside_the_callers_takes_all_the_callers_cards(scenario):
    real = RealCards(scenario(**in_workers(**{MASK: "2"})), MIXED, {MASK: "1,2"})
    assert (real.shortfall(), real.to_lease([A]), real.to_lease([A, B])) == (None, None, [A, B])


def never():
    raise AssertionError("it had to wait")


def test_small_scenarios_run_side_by_side_and_an_exclusive_one_waits(scenario, machine, tmp_path):
    machine(2)
    is_waiting = threading.Event()

    def claim_all():
        with sites.claim(scenario(exclusive=True), "real", tmp_path, is_waiting.set) as site:
            return len(site.lease_descriptors)

    with ThreadPoolExecutor(1) as pool:
        with (
            sites.claim(scenario(), "auto", tmp_path, never) as first,
            sites.claim(scenario(), "real", tmp_path, never) as second,
        ):
            assert [(site.gpus, site.environment[MASK]) for site in (first, second)] == [
                ("simulated", "0"),
                ("simulated", "1"),
            ]
            exclusive = pool.submit(claim_all)
            assert is_waiting.wait(60)
            assert not exclusive.done()
        assert exclusive.result(60) == 2


@pytest.mark.parametrize(
    ("mode", "setup", "error"),
    [
        ("real", {"cards": 1}, UnmetError),
        ("real", {"cards": 1, "mask": ""}, HarnessError),
        ("real", {"lost": (1,)}, HarnessError),
        ("auto", {"lost": (1,)}, HarnessError),
        ("auto", {"driver_mismatch": True}, HarnessError),
    ],
)
def test_only_a_working_machine_that_is_too_small_skips(scenario, machine, tmp_path, mode, setup, error):
    machine(**setup)
    with pytest.raises(error), sites.claim(scenario(2), mode, tmp_path, never):
        pass


def test_the_command_skips_what_the_machine_does_not_meet(command, write, machine):
    machine(1)
    ran = command("run", write("a"), "--gpus=real", "--allow-skips", "--json")
    [result] = json.loads(ran.stdout)["results"]
    assert (ran.exit_code, result["verdict"], "it needs 2 GPUs" in result["message"]) == (3, "skipped", True)


def test_no_driver_is_an_error_in_both_fronts_whatever_is_allowed(command, pytester, write, monkeypatch):
    monkeypatch.setattr(inventory, "take", lambda *_: None)
    ran = command("run", write("a"), "--gpus=real", "--allow-skips", "--allow-inconclusive")
    assert (ran.exit_code, "no NVIDIA driver" in ran.stdout) == (4, True)
    tested = pytester.runpytest("--placement-gpus=real", "--placement-allow-skips", "--placement-allow-inconclusive")
    assert (tested.ret, "no NVIDIA driver" in tested.stdout.str()) == (1, True)
