"""Which cards of a machine a scenario gets, and what the fronts do when they do not suffice."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_checks.errors import HarnessError, UnmetError
from placement_checks.gpu import inventory
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.run.machines import sites
from placement_checks.run.machines.real_cards import MASK, ORDER, RealCards
from placement_checks.scenario import from_mapping
from placement_checks.units import GIB

A, B, C, D = "GPU-a", "GPU-b", "GPU-c", "GPU-d"
CARDS = (
    *(InstalledCard(uuid, "Tesla T4", 15 * GIB, index) for index, uuid in enumerate([A, B, C])),
    InstalledCard(D, "NVIDIA L4", 23 * GIB, 3),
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


@pytest.fixture
def of_actors(project):
    def make(gpus, actors, on_device=False):
        actors = {name: {"run": "hold_gpu", "num_gpus": 1, **keys} for name, keys in actors.items()}
        document = {"gpus": gpus, "actors": actors, "expect": {"on_device": on_device}}
        return from_mapping(document, folder=project, name="case")

    return make


@pytest.mark.parametrize(
    ("gpus", "actors", "on_device", "leased"),
    [
        (1, {"a": {"pin": {"index": 2}}}, False, [C]),
        (1, {"a": {"pin": {"uuid": "GPU-B"}}}, False, [B]),
        (1, {"a": {}}, {"a": {"model": "T4"}}, [A]),
        (2, {"a": {"pin": {"index": 2}}, "b": {}}, {"b": {"index": 1}}, [B, C]),
        (2, {"a": {"pin": {"model": "T4"}, "count": 2}}, False, [A, B]),
        (2, {"a": {"pin": {"model": "T4"}, "count": 2, "num_gpus": 0.6}}, False, [A, B]),
        (2, {"a": {"pin": {"model": "T4"}, "count": 2, "num_gpus": 0.5}}, {"a": {"model": "T4"}}, [A, D]),
        (["T4", {}], {"a": {"pin": {"index": 2}}, "b": {"pin": {"model": "L4"}}}, False, [C, D]),
    ],
)
def test_the_cards_that_selectors_name_are_leased(of_actors, gpus, actors, on_device, leased):
    real = RealCards(of_actors(gpus, actors, on_device), MIXED, {})
    assert real.shortfall() is None
    assert sorted(real.to_lease(real.allowed)) == sorted(real.given(leased)[0]) == leased


def test_a_run_waits_for_the_cards_that_it_names(of_actors, scenario):
    by_index = RealCards(of_actors(1, {"a": {"pin": {"index": 2}}}), MIXED, {})
    assert (by_index.to_lease([D, A, B]), by_index.to_lease([A, C])) == (None, [C])
    trials = RealCards(scenario(2, expect={"on_device": {"trials": {"model": "T4"}}}), MIXED, {})
    assert (trials.to_lease([D, A]), trials.to_lease([D, A, C])) == (None, [A, C])


@pytest.mark.parametrize(("gpus", "caller", "index"), [(1, {MASK: "0,1"}, 2), (["T4"], {}, 3), (1, {}, 4)])
def test_a_named_card_that_is_out_of_reach_is_a_shortfall(of_actors, gpus, caller, index):
    real = RealCards(of_actors(gpus, {"a": {"pin": {"index": index}}}), MIXED, caller)
    assert f"names a card with index {index}" in real.shortfall()


@pytest.mark.parametrize("mask", [None, "0"])
def test_ray_keeps_a_mask_where_a_cgroup_denies_cards(scenario, machine, tmp_path, mask):
    uuids = machine(3, mask=mask, no_permission=(0, 2)).uuids
    with sites.claim(scenario(), "real", tmp_path, never) as site:
        assert (site.host.offered, site.environment[MASK]) == ((uuids[1],), "0")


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
