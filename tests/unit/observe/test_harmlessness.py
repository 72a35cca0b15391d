"""What the probe must leave to the job: the errors of its signal handlers, and its locks on files."""

import fcntl
import functools
import mmap
import signal
import subprocess
import sys

import pytest

from placement_checks.observe.probe import native_libraries
from placement_checks.startup import wrapping


def time_is_up(*_):
    raise TimeoutError


class Deadline:
    def __call__(self, *_):
        raise TimeoutError


@pytest.mark.parametrize("handler", [time_is_up, functools.partial(time_is_up, 1), Deadline(), Deadline().__call__])
def test_an_error_from_the_jobs_signal_handler_passes_through_a_hook(handler, monkeypatch):
    faults = []
    monkeypatch.setattr(wrapping, "_fault_reporters", [faults.append])
    before = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(TimeoutError):
            wrapping.observe("a hook", signal.raise_signal, signal.SIGUSR2)
        wrapping.observe("a hook", int, "the hook's own error")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert len(faults) == 1


def test_the_survey_of_libraries_leaves_the_jobs_locks_alone(tmp_path):
    path = tmp_path / "imagenet.sorted" / "lock.so"
    path.parent.mkdir()
    path.write_bytes(bytes(4096))
    take = f"import fcntl; fcntl.lockf(open({str(path)!r}, 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0):
        fcntl.lockf(file, fcntl.LOCK_EX)
        native_libraries.loaded()
        assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", take], capture_output=True).stderr
