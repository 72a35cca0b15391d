"""How many lines a journal lacks, by its writers' numbers."""

from hypothesis import given
from hypothesis import strategies as st

from placement_checks.observe.assemble.serials import Serials
from placement_checks.observe.journal.events import Stop


def missing(numbers):
    serials = Serials()
    list(serials.following(Stop(at=1, serial=["writer", number]) for number in numbers))
    return serials.missing_before(1)


@given(st.lists(st.integers(0, 30), min_size=1))
def test_a_number_is_missing_only_if_it_never_comes(numbers):
    assert missing(numbers) == len(set(range(max(numbers))) - set(numbers))


def test_a_hole_costs_the_same_whatever_its_size():
    assert missing([0, 10**15, 7]) == 10**15 - 2
