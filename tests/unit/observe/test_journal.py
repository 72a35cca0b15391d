import os

import pytest

from placement_checks.observe.events import Gone, Stalled, Stop
from placement_checks.observe.journal import FILE_NAME, Journal
from placement_checks.observe.work_events import HolderKept, Repeated, Submitted, TaskEnded


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    return journal


def test_a_reader_gets_each_whole_line_once(tmp_path, journal):
    first = Gone(at=2, host="h", process="1/1", last_seen=1)
    journal.write(first)
    with (tmp_path / FILE_NAME).open("a", buffering=1) as file:
        print('{"event": "st', end="", file=file, flush=True)
        assert journal.read_new() == [first]
        print('op", "at": 3}', file=file)
    assert journal.read_new() == [Stop(at=3)]
    assert journal.is_complete


def test_a_journal_longer_than_a_batch_is_read_whole(journal):
    for number in range(10_000):
        journal.write(Stalled(since=number))
    assert [event.since for event in journal.stream()] == list(range(10_000))


def test_a_failed_write_shows_to_every_reader(tmp_path, journal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, line: 0)
        journal.write(Stop())
    assert not Journal(tmp_path).is_complete


@pytest.mark.parametrize(
    "line", ['{"event": "stop"{"event": "stop"}', '{"event": "gone", "at": 1}', '{"event": "?", "at": 1}', "7"]
)
def test_a_damaged_line_is_not_passed_over(tmp_path, journal, line):
    (tmp_path / FILE_NAME).write_text(line + '\n{"event": "stop", "at": 3}\n')
    assert journal.read_new() == [Stop(at=3)]
    assert not journal.is_complete


def test_a_follower_may_pass_over_the_events_of_every_task(journal):
    journal.write(Submitted(work="w", by=None, holder=None))
    journal.write(Repeated(process="1/1", id="1/1#2", work="w", function="f"))
    journal.write(TaskEnded(process="1/1", id="1/1#2"))
    journal.write(HolderKept(holder="a"))
    assert [type(event) for event in journal.read_new(routine=False)] == [HolderKept]
