"""What a hook leaves of the function that it wraps, however the hook goes wrong."""

import bdb
import gc
import signal
import sys
import traceback
import types
import weakref

import pytest

from placement_checks.startup import wrapping


@pytest.fixture
def faults(monkeypatch):
    faults = []
    monkeypatch.setattr(wrapping, "_fault_reporters", [faults.append])
    return faults


class Subject:
    """An owner of a function, which counts its calls."""

    def __init__(self, error=None):
        self.calls = []
        self.error = error

    def function(self, *arguments, **keywords):
        self.calls.append((arguments, keywords))
        if self.error:
            raise self.error
        return self.calls


def fails_at_once(_original, *_arguments, **keywords):
    keywords["name"] = "spoilt"
    raise KeyError("the hook's")


def fails_afterwards(original, *arguments, **keywords):
    try:
        original(*arguments, **keywords)
    finally:
        raise KeyError("the hook's")


def lacks_a_keyword(original, number):
    return original(number)


def fails(*_arguments, **_keywords):
    raise KeyError("the hook's")


HOOKS = [
    (wrapping.around, fails_at_once),
    (wrapping.around, fails_afterwards),
    (wrapping.around, lacks_a_keyword),
    (wrapping.before, fails),
    (wrapping.before_first, fails),
    (wrapping.after, fails),
]


@pytest.mark.parametrize(("wrap", "hook"), HOOKS)
def test_the_original_runs_once_and_gives_its_result(faults, wrap, hook):
    subject = Subject()
    wrap(subject, "function", hook)
    assert subject.function(1, name="given") is subject.calls
    assert subject.calls == [((1,), {"name": "given"})]
    [fault] = faults
    assert fault.startswith("the hook on function failed")


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize(("wrap", "hook"), HOOKS)
def test_the_original_runs_once_and_raises_its_error(faults, wrap, hook, kind):
    subject = Subject(kind())
    wrap(subject, "function", hook)
    with pytest.raises(kind) as caught:
        subject.function(1, name="given")
    assert caught.value is subject.error
    assert caught.value.__context__ is None
    assert len(subject.calls) == 1
    assert len(faults) == (0 if wrap is wrapping.after else 1)


def test_the_originals_error_is_no_fault_and_keeps_nothing_alive(faults):
    class Tensor:
        pass

    def allocate():
        tensor = Tensor()
        references.append(weakref.ref(tensor))
        raise MemoryError

    references, owner = [], types.SimpleNamespace(allocate=allocate)
    wrapping.around(owner, "allocate", lambda original: original())
    gc.disable()
    try:
        try:  # noqa: SIM105 - as a job does before it tries a smaller batch
            owner.allocate()
        except MemoryError:
            pass
        assert (references[0](), faults) == (None, [])
    finally:
        gc.enable()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps the frames")
@pytest.mark.parametrize("wrap", [wrapping.before, wrapping.after])
def test_a_traceback_does_not_show_the_hook(wrap):
    subject = Subject(ValueError())
    wrap(subject, "function", lambda: None)
    with pytest.raises(ValueError, match=r"^$") as caught:
        subject.function()
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__] * 2


def gives_up_once(*_):
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    raise TimeoutError


@pytest.mark.parametrize(
    ("handler", "kind"), [(gives_up_once, TimeoutError), (signal.default_int_handler, KeyboardInterrupt)]
)
@pytest.mark.parametrize("wrap", [wrapping.around, wrapping.before, wrapping.after])
def test_what_a_signal_raises_in_a_hook_reaches_the_job(faults, wrap, handler, kind):
    subject = Subject()
    wrap(subject, "function", lambda *_: signal.raise_signal(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(kind):
            subject.function()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert faults == []


def test_a_debugger_can_quit_inside_a_hook(faults):
    def observer():
        pass

    def debugger(frame, _event, _argument):
        if frame.f_code is observer.__code__:
            raise bdb.BdbQuit

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        with pytest.raises(bdb.BdbQuit):
            wrapping.observe("a hook", observer)
    finally:
        sys.settrace(before)
    assert faults == []


def test_a_fault_that_cannot_be_recorded_marks_the_journal(tmp_path, monkeypatch):
    journal = tmp_path / "journal.jsonl"
    journal.touch(0o600)
    monkeypatch.setattr(wrapping, "_fault_reporters", [fails])
    monkeypatch.setattr(wrapping, "_run_folder", str(tmp_path))
    wrapping.observe("a hook", fails)
    assert wrapping.startup.is_marked(str(journal))
