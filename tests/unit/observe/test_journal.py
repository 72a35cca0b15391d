import os
from unittest import mock

import pytest

from placement_checks.observe.journal.events import Finished, Gone, RecordingFailure, Stalled, Stop
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.work_events import HolderKept, Repeated, Submitted, TaskEnded
from placement_checks.startup import JOURNAL_FILE


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    return journal


def kinds(journal):
    return [type(event) for event in journal.stream()]


def test_a_reader_gets_each_whole_line_once(tmp_path, journal):
    first = Gone(at=2, host="h", process="1/1", last_seen=1)
    journal.write(first)
    with (tmp_path / JOURNAL_FILE).open("a", buffering=1) as file:
        print('{"event": "st', end="", file=file, flush=True)
        assert journal.read_new() == [first.replace(serial=mock.ANY)]
        print('op", "at": 3}', file=file)
    assert journal.read_new() == [Stop(at=3)]


def test_a_journal_longer_than_a_batch_is_read_whole(journal):
    for number in range(10_000):
        journal.write(Stalled(since=number))
    assert [event.since for event in journal.stream()] == list(range(10_000))


def test_a_failed_write_shows_to_every_reader(tmp_path, journal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, line: 0)
        journal.write(Stop())
    assert kinds(journal) == kinds(Journal(tmp_path)) == [RecordingFailure]
    assert kinds(journal) == []
    assert not journal.has_lost_the_end


def test_a_journal_that_has_gone_is_a_loss_and_no_error(tmp_path, journal):
    (tmp_path / JOURNAL_FILE).unlink()
    journal.write(Finished(outcome={}))
    assert kinds(journal) == [RecordingFailure]
    assert journal.has_lost_the_end


def test_the_event_after_a_short_write_is_kept(tmp_path, journal):
    (tmp_path / JOURNAL_FILE).write_text('{"event": "ro')
    journal.write(Stop())
    assert kinds(journal) == [Stop, RecordingFailure]


@pytest.mark.parametrize(
    "line", ['{"event": "stop"{"event": "stop"}', '{"event": "gone", "at": 1}', '{"event": "?", "at": 1}', "7"]
)
def test_a_damaged_line_is_not_passed_over(tmp_path, journal, line):
    (tmp_path / JOURNAL_FILE).write_text(line + '\n{"event": "stop", "at": 3}\n')
    assert kinds(journal) == [Stop, RecordingFailure]


def test_a_follower_may_pass_over_the_events_of_every_task(journal):
    journal.write(Submitted(work="w", by=None, holder=None))
    journal.write(Repeated(process="1/1", id="1/1#2", work="w", function="f"))
    journal.write(TaskEnded(process="1/1", id="1/1#2"))
    journal.write(HolderKept(holder="a"))
    assert [type(event) for event in journal.read_new(routine=False)] == [HolderKept]


@pytest.mark.parametrize("host", [None, '100%s "sure"'])
def test_the_events_of_every_task_come_back_as_they_were_written(journal, host):
    journal.host = host
    events = [
        Repeated(process="1/1", id="1/1#2", work="w", function='größe."%d"\n\\'),
        Submitted(work="w", by=None),
        Submitted(work="w", by="driver", resources={"GPU": 1}),
        TaskEnded(process="1/1", id="1/1#2", host="another"),
        TaskEnded(process="1/1", id="1/1#2", at=3),
    ]
    for event in events:
        journal.write(event)
    filled_in = {"at": mock.ANY, "host": host, "serial": mock.ANY}
    assert journal.read_new() == [type(event)(**filled_in | vars(event)) for event in events]
