"""Each record has one fault, and every failure in it must name that cause and no other."""

import pytest

from placement_checks.checks.explain.errors import of_error_text
from tests.questions import answers
from tests.unit.records import OWN, Run, card, overwritten_mask, reading

MIXED = [card(0, "GTX 1080 Ti", cuda_index=1), card(1, "RTX 3090", cuda_index=0)]


def beside_a_victim(*later, first=OWN, **fields):
    run = Run()
    run.trial("victim", [0])
    run.read(run.trial("stray", [1], uses=[0], first=first, **fields), *later)
    return run


def assigned_twice(**second):
    run = Run()
    run.trial("a", [0])
    run.trial("b", [0], **second)
    return run


def test_double_booked():
    assert assigned_twice().causes() == {"double_booked"}


def test_mask_in_runtime_env():
    assert assigned_twice(slots=(1,), runtime_env_mask="0").causes() == {"mask_in_runtime_env"}


def test_nodes_share_card():
    assert assigned_twice(node="other").causes() == {"nodes_share_card"}


def test_different_slots_on_one_card_for_no_known_reason():
    assert assigned_twice(slots=(1,)).causes() == {"undecided"}


def test_halves_under_a_mask_in_runtime_env_are_not_double_booked():
    run = Run()
    for number in range(4):
        run.trial(f"t{number}", [0], reserved=0.5, slots=(number // 2,), runtime_env_mask="0")
    assert run.causes() == {"mask_in_runtime_env"}


def test_successors_in_one_slot_are_not_double_booked():
    run = Run()
    run.trial("long", [0], slots=(1,), runtime_env_mask="0", end=17)
    run.trial("a", [0], runtime_env_mask="0")
    run.trial("b", [0], runtime_env_mask="0", start=9, end=17)
    assert run.causes() == {"mask_in_runtime_env"}


def test_masks_not_set():
    assert beside_a_victim(first=reading(1, [0, 1], mask=None), ray_sets_mask=False).causes() == {"masks_not_set"}


def test_an_early_start_changes_nothing_where_masks_are_not_set():
    first = reading(1, [0, 1], mask=None, fixed=[0, 1])
    assert beside_a_victim(first=first, ray_sets_mask=False).causes() == {"masks_not_set"}


def test_cuda_started_early():
    assert beside_a_victim(first=reading(1, [1], fixed=[0, 1])).causes() == {"cuda_started_early"}


def test_mask_overwritten():
    assert overwritten_mask().causes() == {"mask_overwritten"}


def test_the_victims_own_oddities_are_not_blamed():
    run = Run()
    run.trial("victim", [0], first=reading(1, [0], fixed=[0, 1]))
    run.read(run.trial("stray", [1], uses=[0]), reading(1.5, [0]))
    assert run.causes() == {"mask_overwritten"}


def test_widened_mask():
    assert beside_a_victim(reading(1.5, [0, 1])).causes() == {"widened_mask"}


@pytest.mark.parametrize("fixed", [[0], None])
def test_reused_worker(fixed):
    run = Run()
    trial = run.trial("a")
    first = run.child(trial, [0], kind="task", uses=[], end=4)
    run.child(trial, [1], kind="task", uses=[], process=first.process, start=5, first=reading(5, [1], fixed=fixed))
    run.use(first, 0, 2, 9)
    assert run.causes() == {"reused_worker"}


def test_device_order_changed_after_assignment():
    run = Run(MIXED)
    work = run.trial("a", [1], ray_ids=("0",), uses=[0], first=reading(1, [1], mask="0"))
    run.read(work, reading(1.5, [0], mask="0", order="PCI_BUS_ID"))
    assert run.causes() == {"device_order"}


def test_device_order_of_the_worker_differs_from_the_nodes():
    run = Run(MIXED)
    run.trial("a", [1], ray_ids=("0",), uses=[0], first=reading(1, [0], mask="0", order="PCI_BUS_ID"))
    assert run.causes() == {"device_order"}


def test_device_order_when_the_code_names_its_card_by_nvmls_index():
    run = Run(MIXED)
    work = run.trial("a", [1], ray_ids=("0",), uses=[0], first=reading(1, [1], mask="0"))
    run.read(work, reading(1.5, [0], mask="1"))
    assert run.causes() == {"device_order"}


def test_device_order_when_an_expected_index_is_cudas():
    run = Run(MIXED, on_device={"heavy": {"index": 0}})
    run.actor("heavy", [1])
    assert run.causes() == {"device_order"}


def test_facts_that_fit_nothing_are_undecided():
    assert beside_a_victim().causes() == {"undecided"}
    assert beside_a_victim(first=None).causes() == {"undecided"}


def test_facts_that_fit_two_causes_are_undecided_and_name_both():
    run = beside_a_victim(reading(1.5, [0], fixed=[0, 1]), first=reading(1, [1], fixed=[0, 1]))
    assert run.causes() == {"undecided"}
    assert "cuda_started_early, mask_overwritten" in run.check("uses_assigned_device").findings[0].cause_text


@pytest.mark.parametrize(
    "words",
    [
        "expected self and mask to be on the same device, but got mask on cpu and self on cuda:0",
        "Expected a 'cuda' device type for generator but found 'cpu'",
    ],
)
def test_operations_with_words_of_their_own_for_two_devices(words):
    run = Run()
    run.trial("a", [0], holder={"status": "failed", "error": f"RuntimeError: {words}"})
    assert run.causes() == {"tensors_on_two_devices"}


def test_nearly_all_that_real_torch_says_of_two_devices_is_recognised():
    """The few others are about pinned memory, numpy, and operations that have no kernel for integers."""
    asked = answers.read(answers.REAL_TORCH)["database operands"].values()
    causes = [of_error_text(answer) for answer in asked if answer.startswith("refused: ")]
    assert causes.count("tensors_on_two_devices") > 0.998 * len(causes) > 1000
