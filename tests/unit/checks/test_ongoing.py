"""The verdict on the evidence so far. `tests/unit/live` follows whole journals."""

import dataclasses

import pytest

from placement_checks.checks import custom
from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Outcome
from placement_checks.observe.journal.events import RowListed, Settled
from tests.unit.observe.journals import END, A, B, actor, evidence, figures, row


def so_far(*parts, **subject):
    seen = evidence(*parts, outcome=Outcome(kind="ongoing"))
    return judge(dataclasses.replace(seen, scenario=dataclasses.replace(seen.scenario, **subject)))


def verdict(result, name):
    return next(check.verdict for check in result.checks if check.name == name)


@pytest.mark.parametrize(("age", "expected"), [(1, "inconclusive"), (3, "fail")])
def test_a_stray_context_fails_once_all_word_of_it_is_in(age, expected):
    result = so_far(actor(1, "10/1"), row(END - age, None, "10/1", B))
    assert result.verdict == verdict(result, "uses_assigned_device") == expected


@pytest.mark.parametrize(("age", "expected"), [(5, "inconclusive"), (16, "fail")])
def test_a_process_without_the_probe_may_yet_turn_out_to_be_a_worker(age, expected):
    assert so_far(row(END - age, None, "10/1", A, of_run=True, worker="driver")).verdict == expected


@pytest.mark.parametrize(("device", "status", "reproduced"), [(A, 3, None), (B, 0, True)])
def test_a_known_fault_that_has_not_shown_yet_is_no_failure(device, status, reproduced):
    result = so_far(actor(1, "10/1"), row(2, None, "10/1", device), reproduces=("uses_assigned_device",))
    assert (result.exit_status, result.reproduced) == (status, reproduced)


def test_actors_may_yet_come_together():
    parts = actor(1, "10/1", 0), actor(1, "11/1", 1), row(2, None, "10/1", A), row(2, None, "11/1", B)
    assert so_far(*parts, expect={"together": ["Model"]}).verdict == "inconclusive"


def test_a_check_of_ones_own_is_not_asked_about_half_a_run(monkeypatch):
    monkeypatch.setitem(custom._registered, "all_done", lambda *_: custom.Answer("fail", "Not all are done."))
    assert so_far(actor(1, "10/1"), expect={"all_done": True}).verdict == "inconclusive"


def test_tensors_that_the_allocator_has_not_told_of_are_not_overhead():
    settled = Settled(at=3, process="10/1", held=[10], peak=[10], **figures([A], [A]))
    parts = (
        actor(1, "10/1"),
        row(2, None, "10/1", A, memory=20),
        settled,
        RowListed(at=9, process="10/1", device=A, memory=90),
    )
    assert evidence(*parts).contexts[0].overhead > 30
    assert so_far(*parts, expect={"max_context_overhead": 30}).verdict == "inconclusive"
