import os

from placement_checks.observe.journal import FILE_NAME, Journal


def test_a_reader_gets_each_whole_line_once(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    journal.write("first")
    with (tmp_path / FILE_NAME).open("a", buffering=1) as file:
        print('{"event": "sec', end="", file=file, flush=True)
        assert [event["event"] for event in journal.read_new()] == ["first"]
        print('ond"}', file=file)
    assert [event["event"] for event in journal.read_new()] == ["second"]
    assert journal.is_complete


def test_a_failed_write_shows_to_every_reader(tmp_path, monkeypatch):
    Journal(tmp_path).create()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, line: 0)
        Journal(tmp_path).write("lost")
    assert not Journal(tmp_path).is_complete


def test_a_damaged_line_is_not_passed_over(tmp_path):
    (tmp_path / FILE_NAME).write_text('{"event": "a"{"event": "b"}\n{"event": "c"}\n')
    journal = Journal(tmp_path)
    assert journal.read_new() == [{"event": "c"}]
    assert not journal.is_complete


def test_a_follower_may_pass_over_the_events_of_every_task(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    for event in ("submitted", "assigned", "repeated", "task_ended", "reading"):
        journal.write(event)
    assert [event["event"] for event in journal.read_new(routine=False)] == ["assigned", "reading"]
