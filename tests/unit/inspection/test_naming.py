"""What looks call workers, holders and cards. Waivers and advice rest on these names and facts."""

from dataclasses import replace

import pytest

from tests.unit.inspection.looks import Looks, Raylet


def holders(looks):
    return [(holder.name, holder.group) for holder in looks.evidence.holders]


@pytest.mark.parametrize(
    ("module", "class_name", "role"),
    [
        ("app", "MyEnvRunner", "MyEnvRunner"),
        ("ray.rllib.env.single_agent_env_runner", "SingleAgentEnvRunner", "env runner"),
        ("app", "main.<locals>.Engine", "Engine"),
        ("ray.data._internal.execution.operators", "MapWorker(MapBatches(Embed))", "MapBatches(Embed)"),
    ],
)
def test_an_actor_has_the_role_that_a_journal_gives_it_even_in_its_constructor(module, class_name, role):
    node = Raylet()
    node.actor(100, 0)
    node.describe_actor(100, module=module, class_name=class_name, is_up=False)
    node.change_process(100, title=f"ray::{class_name}.__init__")
    assert holders(Looks(node).take()) == [(f"{role}[0]", role)]


def test_a_worker_that_has_its_lease_and_has_not_begun_is_named_once_it_has():
    node = Raylet()
    node.task(100, 0, uses=[])
    node.change_process(100, title="ray::IDLE")
    looks = Looks(node).take()
    node.task(100, 0)
    assert holders(looks.take()) == [("step[0]", "step")]


def test_a_trainable_that_starts_enters_its_folder_and_leaves_it_is_one_trial():
    node = Raylet()
    looks = Looks(node)
    for folder in (None, "train_ab12c_00000_0_2026", None):
        node.actor(100, 0, trial_folder=folder)
        node.describe_actor(100, class_name="ImplicitFunc", is_trainable=True)
        looks.take()
    assert (holders(looks), len(looks.evidence.assignments)) == ([("train_ab12c_00000", "trials")], 1)


def test_a_resumed_trial_is_one_holder_and_a_reused_actor_is_two():
    node = Raylet()
    node.trial(0, 100, 0)
    looks = Looks(node).take()
    node.trial(1, 100, 0)
    looks.take()
    node.trial(0, 101, 1)
    assert [(holder.name[-1], len(holder.attempts)) for holder in looks.take().evidence.holders] == [("0", 2), ("1", 1)]


def test_a_trial_that_vanishes_is_not_said_to_have_completed():
    node = Raylet()
    node.trial(0, 100, 0)
    looks = Looks(node).take()
    node.leave(100)
    node.exit(100)
    evidence = looks.take().evidence
    assert ([holder.status for holder in evidence.holders], evidence.shows) == (["running"], ())


@pytest.mark.parametrize(
    ("mask", "count", "offered"),
    [(None, 2, [0, 1]), ("2,0", 1, [2]), ("0,0,2", 3, [0, 2]), ("0,9,1", 3, [0, 1]), ("GPU-head-1", 1, [1])],
)
def test_rays_cards_are_those_that_its_slots_name(mask, count, offered):
    node = Raylet(gpus=3, mask=mask)
    node.node = replace(node.node, gpus=count)
    assert [card.index for card in Looks(node).take().evidence.devices if card.offered] == offered


def test_no_card_is_called_foreign_while_a_raylet_on_its_host_has_not_said_which_it_has():
    first, second = Raylet(mask="0"), Raylet(mask="1", pid=11)
    second.changes = {"error": "NVML did not answer", "machine": None, "survey": None}
    assert [card.offered for card in Looks(first, second).take().evidence.devices] == [True, True]


def test_a_card_for_one_process_is_known_as_such():
    node = Raylet(gpus=1)
    [card] = node.machine.inventory.cards
    inventory = replace(node.machine.inventory, cards=(replace(card, compute_mode="exclusive_process"),))
    node.machine = replace(node.machine, inventory=inventory)
    assert Looks(node).take().evidence.devices[0].exclusive_process


def test_a_worker_whose_mask_leads_to_a_card_that_ray_does_not_have_fails():
    node = Raylet(gpus=3, mask="1,0")
    node.actor(100, 0, mask="2", uses=[2])
    looks = Looks(node).take()
    assert looks.evidence.nodes == {"head10": ("head/GPU-head-1", "head/GPU-head-0")}
    assert [check.name for check in looks.result.failed] == ["uses_assigned_device"]


def test_a_nodes_cards_are_not_guessed_where_a_slot_names_none():
    assert Looks(Raylet(gpus=3, mask="0,9")).take().evidence.nodes == {}
