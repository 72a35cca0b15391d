import pytest

from placement_checks.gpu.cards import DEFAULT_CARD, KNOWN_CARDS, find, model_matches, selects
from placement_checks.gpu.inventory import InstalledCard
from placement_checks.units import GIB


@pytest.mark.parametrize(
    ("model", "name", "matches"),
    [
        ("RTX 3090", "NVIDIA GeForce RTX 3090", True),
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("GeForce-RTX-3090", "NVIDIA GeForce RTX 3090", True),
        ("1080ti", "NVIDIA GeForce GTX 1080 Ti", True),
        ("V100", "Tesla V100-SXM2-16GB", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("A10", "NVIDIA A10G", False),
        ("L4", "NVIDIA L40S", False),
        ("100", "NVIDIA H100 PCIe", False),
        ("RTX 3090 Ti", "NVIDIA GeForce RTX 3090", False),
        ("-", "Tesla T4", False),
    ],
)
def test_model_matches(model, name, matches):
    assert model_matches(model, name) is matches


def test_no_card_hides_another():
    assert [find(card.name) for card in KNOWN_CARDS] == list(KNOWN_CARDS)


def test_find():
    assert find("v100") == DEFAULT_CARD
    assert (find("RTX 3090").name, find("RTX 3090").memory) == ("NVIDIA GeForce RTX 3090", 24 * GIB)
    assert find("Voodoo 2") is None


def test_newer_cards_rank_faster():
    speeds = [find(model).speed for model in ("GTX 1650", "GTX 1080 Ti", "V100", "RTX 3090", "H100")]
    assert speeds == sorted(set(speeds))


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({"model": "t4"}, True),
        ({"model": "L4"}, False),
        ({"uuid": "GPU-AB1"}, True),
        ({"uuid": "ab12-cd"}, True),
        ({"uuid": "MIG-ab12"}, False),
        ({"index": 0}, True),
        ({"index": 1}, False),
        ({"index": 0, "model": "L4"}, False),
        ({"slot": 0}, False),
        ({}, False),
    ],
)
def test_selects(selector, selected):
    assert selects(selector, InstalledCard("GPU-ab12-cd", "Tesla T4", None, 0)) is selected
