"""The tolerances of time depend on each other, and on the pace of the observers. These tests say how."""

import pytest

from placement_checks.attribution import tolerances
from placement_checks.evidence import usage
from placement_checks.evidence.books import LONG_WAIT
from placement_checks.inspection import series
from placement_checks.observe import smoothing
from placement_checks.observe.journal.events import CONTEXT_CREATION_SECONDS
from placement_checks.observe.probe import driver_probe
from placement_checks.observe.sampler import sampler


def test_what_can_go_unseen_is_the_time_between_two_samples():
    assert tolerances.UNSEEN_SPAN == sampler.INTERVAL


def test_a_new_context_is_sampled_and_built_within_the_sight_delay():
    assert max(2 * sampler.INTERVAL, CONTEXT_CREATION_SECONDS) <= tolerances.SIGHT_DELAY


def test_two_late_sights_of_one_context_still_match():
    assert tolerances.SIGHT_SKEW >= 2 * tolerances.SIGHT_DELAY


def test_an_error_of_the_clock_cannot_pass_for_a_delay():
    assert min(tolerances.EXIT_NEWS_DELAY, tolerances.UNSEEN_SPAN) > tolerances.CLOCK_ERROR


@pytest.mark.parametrize("delay", ["SIGHT_DELAY", "SIGHT_SKEW", "EXIT_NEWS_DELAY", "ORPHAN_DELAY"])
def test_a_finding_is_held_back_for_longer_than_word_can_take(delay):
    assert getattr(tolerances, delay) + tolerances.CLOCK_ERROR < tolerances.JOURNAL_DELAY


def test_the_driver_has_read_the_tables_within_their_delay():
    reading = driver_probe._TABLES_LAG + driver_probe._READ_INTERVAL
    assert reading + tolerances.JOURNAL_DELAY < tolerances.TABLES_DELAY


def test_a_worker_that_ends_when_told_is_within_the_grace():
    assert tolerances.TAKING_DOWN + tolerances.SIGHT_SKEW < tolerances.RELEASE_GRACE < tolerances.EXIT_GRACE


def test_looks_from_outside_come_at_least_twice_within_the_grace():
    assert 2 * max(series.INTERVAL, series.FOLLOWING_INTERVAL) <= tolerances.RELEASE_GRACE
    assert max(series.INTERVAL, series.FOLLOWING_INTERVAL) <= tolerances.LONGEST_PAUSE


def test_the_window_keeps_events_until_their_finding_is_certain():
    assert tolerances.TABLES_DELAY + tolerances.SIGHT_SKEW < tolerances.WINDOW_SPAN
    assert max(tolerances.RELEASE_GRACE, LONG_WAIT) + tolerances.JOURNAL_DELAY < tolerances.WINDOW_SPAN


def test_a_pause_of_the_shortest_lull_shows_and_its_news_is_in_time():
    assert (usage.TICK, usage.UNKNOWN) == (smoothing.INTERVAL, smoothing.UNKNOWN)
    assert (smoothing._LEAST_PATIENCE + 1) * smoothing.INTERVAL < tolerances.SHORTEST_LULL
    assert smoothing._MOST_PATIENCE * smoothing.INTERVAL < tolerances.JOURNAL_DELAY


def test_the_window_keeps_a_plain_task_until_it_has_been_sampled():
    assert 2 * sampler.INTERVAL <= tolerances.PLAIN_TASK_SPAN < tolerances.WINDOW_SPAN
