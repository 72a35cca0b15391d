import pytest

from tests.unit.records import Run, card, reading

CARDS = [card(0, "NVIDIA GeForce RTX 3090"), card(1, "NVIDIA GeForce GTX 1080 Ti")]


@pytest.mark.parametrize("selector", [{"model": "rtx3090"}, {"index": 0}, {"uuid": "GPU-0000"}], ids=str)
@pytest.mark.parametrize(
    ("on", "uses", "verdict"), [(0, [0], "pass"), (1, [1], "fail"), (0, [0, 1], "fail"), (0, [], "inconclusive")]
)
def test_on_device(selector, on, uses, verdict):
    run = Run(CARDS, on_device={"heavy": selector})
    run.actor("heavy", [on], uses=uses)
    assert run.verdict("on_device") == verdict


def test_accelerator_type_picks_a_node():
    run = Run(CARDS, on_device={"heavy": {"model": "RTX 3090"}})
    for index in (0, 1):
        run.actor(f"heavy-{index}", [index], holder={"bundles": ({"GPU": 1, "accelerator_type:RTX": 0.001},)})
    (finding,) = run.check("on_device").findings
    assert finding.message == "heavy-1 used GPU 1 (NVIDIA GeForce GTX 1080 Ti), not model RTX 3090."
    assert "placement_checks.pin(...)" in finding.remedy
    assert run.causes() == {"accelerator_type_picks_node"}


@pytest.mark.parametrize(("model", "cause"), [("RTX 3090", "not_pinned"), ("A100", "no_such_device")])
def test_trials_on_another_card(model, cause):
    run = Run(CARDS, on_device={"trials": {"model": model}})
    run.trial("a", [1])
    assert run.causes() == {cause}


def test_an_actor_that_left_the_right_card_is_not_told_to_pin():
    run = Run(CARDS, on_device={"heavy": {"index": 0}})
    run.read(run.actor("heavy", [0], uses=[1]), reading(1.5, [1]))
    assert run.causes() == {"mask_overwritten"}


def test_a_name_that_never_ran_is_not_passed_with_the_others():
    run = Run(CARDS, on_device={"heavy": {"index": 0}, "light": {"index": 1}})
    run.actor("heavy", [0])
    assert run.verdict("on_device") == "inconclusive"


@pytest.mark.parametrize(
    ("on", "uses", "verdicts"),
    [(1, [1], ("pass", "pass")), (0, [0], ("fail", "fail")), (1, [], ("inconclusive", "inconclusive"))],
)
def test_together_and_apart(on, uses, verdicts):
    run = Run(together=["light"], apart=["heavy", "light"])
    run.actor("heavy", [0], reserved=0.5)
    run.actor("light-0", [1], reserved=0.5)
    run.actor("light-1", [on], reserved=0.5, uses=uses)
    assert (run.verdict("together"), run.verdict("apart")) == verdicts


def test_one_actor_is_not_together_with_itself():
    run = Run(together=["light"])
    run.actor("light", [0])
    assert run.verdict("together") == "inconclusive"


def test_one_card_in_turn_is_not_shown_to_be_apart():
    run = Run(apart=["a", "b"])
    run.actor("a", [0])
    run.actor("b", [0], start=10, end=18)
    assert run.verdict("apart") == "inconclusive"


@pytest.mark.parametrize(("on", "verdict"), [(0, "pass"), (1, "fail")])
def test_a_name_stands_for_the_holders_that_it_starts(on, verdict):
    run = Run(CARDS, on_device={"engine": {"index": 0}})
    run.actor("rank", [on], parent=run.actor("engine").id)
    assert run.verdict("on_device") == verdict
