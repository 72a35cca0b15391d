"""What the inventory makes of unusual drivers."""

import os
import subprocess

import pytest

from placement_checks.errors import HarnessError
from placement_checks.gpu import inventory, libcuda, throwaway
from placement_checks.run.machines.real_cards import MASK, RealCards
from placement_checks.scenario import DeviceSelector, from_mapping
from placement_checks.simulator.machine import Card
from placement_checks.units import GIB, MIB

SPLIT = Card("NVIDIA A100-SXM4-40GB", 40 * GIB, 100 * MIB, mig=(10 * GIB, 10 * GIB))
WHOLE = Card("Tesla T4", 16 * GIB, 100 * MIB)


def seen_by_cuda(mask):
    return throwaway.ask(libcuda.start_and_list, {**os.environ, **({} if mask is None else {MASK: mask})}, 60)


@pytest.mark.parametrize("is_old", [False, True], ids=["from 570", "before 570"])
def test_masks_over_mig_instances_are_read_as_cuda_reads_them(machine, project, is_old):
    made = machine([SPLIT, WHOLE], one_mig_instance=is_old)
    first, second = (device.uuid for device in made.instances(0))
    found = inventory.take(os.environ)
    for mask in (None, "1", "1,0", second, f"{second},{first}", f"MIG-{made.uuids[0]}/2/0", made.uuids[1]):
        assert [inventory.bare_uuid(uuid) for uuid in found.visible(mask, None)] == seen_by_cuda(mask), mask
    assert len(found.visible(None, None)) == (1 if is_old else 3)

    scenario = from_mapping({"gpus": ["A100", "A100"], "tune": {"run": "hold_gpu"}}, folder=project, name="case")
    for caller in ({}, {MASK: f"{second},{first}"}, {MASK: f"MIG-{made.uuids[0]}/1/0,MIG-{made.uuids[0]}/2/0"}):
        real = RealCards(scenario, found, caller)
        assert real.shortfall() is None
        assert real.given(real.to_lease(real.allowed))[1][MASK] == f"{first},{second}"


def test_a_jetsons_uuid_is_the_one_that_cuda_gives(machine):
    [uuid] = machine(1, bare_uuids=True).uuids
    found = inventory.take(os.environ)
    assert [card.uuid for card in found.cards] == found.visible("0", None) == found.visible(uuid, None) == [uuid]
    assert DeviceSelector(uuid=uuid[4:]).uuid == uuid
    assert inventory.bare_uuid(uuid) == inventory.bare_uuid(uuid[4:]) == uuid[4:]


def test_a_process_that_is_stuck_in_the_driver_is_left_behind(machine, monkeypatch):
    machine(1, hang="init")
    stuck = []
    with monkeypatch.context() as patched:
        patched.setattr(subprocess.Popen, "kill", lambda child: stuck.append(child))
        with pytest.raises(HarnessError, match="no answer within 1 s"):
            inventory.take(os.environ, 1)
    with stuck[0] as child:
        was_alive = child.poll() is None
        child.kill()
    assert was_alive
