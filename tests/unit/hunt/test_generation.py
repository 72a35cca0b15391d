import itertools
import random

import pytest

from placement_checks import build_scenario
from placement_checks.hunt.faults import traits_of
from placement_checks.hunt.generation import generate
from placement_checks.hunt.occupancy import Occupancy, PlannedReservation, always_fits
from placement_checks.report.plan import preview


def test_a_seed_and_a_number_name_one_scenario():
    assert generate(7, 3) == generate(7, 3)
    assert generate(7, 4) != generate(7, 3) != generate(8, 3)


def test_scenarios_are_valid_sure_to_fit_and_varied():
    scenarios = [build_scenario(generate(0, number)) for number in range(30)]
    assert all(map(always_fits, scenarios))
    assert not any(preview(scenario).will_be_refused for scenario in scenarios[:5])
    traits = list(map(traits_of, scenarios))
    for wanted in ("several nodes", "groups", "restart", "remove", "no waiting", "STRICT_SPREAD", "work by SPREAD"):
        assert 0 < sum(wanted in each for each in traits) < len(traits), wanted


def can_be_blocked(share, nodes, others):
    """By trying every card for each of the others, and none."""
    cards = [node for node, count in enumerate(nodes) for _ in range(count)]
    for chosen in itertools.product(range(len(cards) + 1), repeat=len(others)):
        free = [
            10_000 - sum(it for it, at in zip(others, chosen, strict=True) if at == card) for card in range(len(cards))
        ]
        able = [node for node, left in zip(cards, free, strict=True) if left >= min(share, 10_000)]
        if min(free) >= 0 and all(able.count(node) < max(1, share // 10_000) for node in range(len(nodes))):
            return True
    return False


def test_room_is_sure_exactly_if_no_arrangement_blocks_it():
    chance, answers = random.Random(0), set()
    for _ in range(150):
        nodes = chance.choice([[1], [2], [3], [1, 1], [2, 1]])
        others = chance.choices([2500, 3000, 4000, 5000, 6000, 9000, 10_000], k=chance.randint(0, 4))
        share = chance.choice([2500, 4000, 5000, 7000, 10_000, 20_000])
        is_sure = Occupancy(nodes, dict(enumerate(map(PlannedReservation, others)))).has_room(PlannedReservation(share))
        assert is_sure != can_be_blocked(share, nodes, others), (share, nodes, others)
        answers.add(is_sure)
    assert answers == {True, False}


def group(*bundles, **more):
    return {"placement_groups": {"g": {"bundles": [{"GPU": it} for it in bundles], **more}}}


HALVES_AND_WHOLE = {"half": {"num_gpus": 0.5, "count": 2}, "whole": {"num_gpus": 1}}
SMALL_AND_LARGE = {"small": {"num_gpus": 0.1, "group": "g"}, "large": {"num_gpus": 0.9, "group": "g"}}


@pytest.mark.parametrize(
    ("document", "is_sure"),
    [
        ({"actors": HALVES_AND_WHOLE}, False),
        ({"actors": HALVES_AND_WHOLE, "steps": [{"start": "half"}]}, True),
        ({"actors": HALVES_AND_WHOLE, "steps": [{"start": "whole", "wait": False}, {"start": "half"}]}, False),
        ({"actors": HALVES_AND_WHOLE, "steps": [{"start": "half"}, {"restart": "whole"}]}, False),
        ({"actors": HALVES_AND_WHOLE, "steps": [{"kill": "half[0]"}]}, False),
        ({"actors": {"half": HALVES_AND_WHOLE["half"]}, "steps": [{"tasks": {"num_gpus": 1}}]}, False),
        ({"actors": {"half": HALVES_AND_WHOLE["half"]}, "steps": [{"tasks": {"num_gpus": 0.5, "count": 9}}]}, True),
        ({**group(0.1, 0.9), "actors": SMALL_AND_LARGE}, False),
        ({**group(0.1, 0.9), "actors": SMALL_AND_LARGE, "steps": [{"start": "small"}]}, True),
        ({**group(1, 1, strategy="STRICT_SPREAD"), "actors": {"a": {}}}, False),
        ({**group(1, 1), "actors": {"a": {"num_gpus": 1}}}, False),
        ({**group(1, 1), "actors": {"a": {"num_gpus": 1}}, "steps": [{"remove": "g"}, {"start": "a"}]}, True),
    ],
)
def test_a_scenario_fits_only_if_no_order_or_arrangement_leaves_work_waiting(document, is_sure):
    assert always_fits(build_scenario({"gpus": 2, **document})) == is_sure
