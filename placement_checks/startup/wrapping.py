"""Hooks on other people's functions, which cannot break the code that calls them. All the probe's hooks are made here.

Whatever a hook does wrong, the function that it wraps runs exactly once, and the caller gets that function's own
result or exception. The hook's failure is recorded as a fault, which keeps the run from passing. So a hook needs no
guard of its own, and cannot refuse a call by raising.

Not every error in a hook is the hook's. The job's signal handlers run in the midst of any Python code, and one that
raises, as for a timeout, must reach the job. So wherever the probe catches an error, it calls `pass_on_if_the_jobs`.

A process may outlive its run. Once the run's folder is gone, each hook only passes the call on.
"""

import _signal  # type: ignore[import-not-found]  # `signal` is slow to import, and a user's file can shadow it
import functools
import os
import sys
from collections.abc import Callable, Container
from os import stat  # by name, so that a job which mocks `os.stat` does not end its run
from time import monotonic
from types import FrameType
from typing import Any

from placement_checks import startup

OWN_MODULES = "placement_checks."
SIMULATOR_MODULES = "placement_checks.simulator."
"""How the names of this package's modules begin, and those of the simulator's."""
_NOT_CALLED = object()
_SECONDS_BETWEEN_CHECKS = 0.05
"""Some hooks run for every task, which is too often to ask the file system whether the run is over."""

_fault_reporters: list[Callable[[str], None]] = []
_run_folder: str | None = None
_next_check = 0.0
"""Until then the run is taken to go on. Hot wrappers compare it themselves, to spare the call of `is_run_over`."""
_has_ended = False


def around(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Has `replacement(original, *arguments)` called in place of `owner.name`.

    If the replacement fails before it has called the original, that is called with the caller's own arguments. If it
    fails afterwards, the caller gets what the original returned or raised.
    """
    original: Any = getattr(owner, name, None)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result: Any = _NOT_CALLED
        originals_error: BaseException | None = None

        def call_original(*arguments: Any, **keywords: Any) -> Any:
            nonlocal result, originals_error
            try:
                result = original(*arguments, **keywords)
            except BaseException as error:
                originals_error = error
                raise
            return result

        try:
            if monotonic() < _next_check or not is_run_over():
                try:
                    return replacement(call_original, *arguments, **keywords)
                except Exception as error:
                    if error is originals_error:
                        raise
                    record_failure(name, error)
            # The hook has failed, or the run is over. This stands outside the handler, so that the hook's error does
            # not become the context of the job's.
            if originals_error is not None:
                raise originals_error
            return original(*arguments, **keywords) if result is _NOT_CALLED else result
        except BaseException as error:
            hide_own_frames(error)
            raise
        finally:
            originals_error = None  # a cycle through its traceback would keep the job's tensors alive

    _install(owner, name, original, wrapper)


def around_os(**replacements: Callable[..., Any]) -> None:
    """Applies `around` to functions of `os`, which stay what pickle, classes and `os.supports_fd` take them for."""
    for name, replacement in replacements.items():
        if not hasattr(os, name):
            continue
        takes_descriptors = getattr(os, name) in os.supports_fd
        around(os, name, replacement)
        function = _OsFunction(getattr(os, name))
        function.__module__ = "os"
        setattr(os, name, function)
        if takes_descriptors:
            os.supports_fd.add(function)


class _OsFunction(staticmethod):  # type: ignore[type-arg]
    """A function that, like a built-in one, gets no `self` when a class keeps it, and is pickled by its name."""

    def __reduce__(self) -> str:
        return self.__name__


def before(owner: Any, name: str, observer: Callable[[], None], *, unless: Callable[[], bool] | None = None) -> None:
    """Has `observer()` called before each call. `unless` is asked first, and has no guard, so it must not fail."""
    original: Any = getattr(owner, name, None)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            if unless is None or not unless():
                observe(name, observer)
            return original(*arguments, **keywords)
        except BaseException as error:
            hide_own_frames(error)
            raise

    _install(owner, name, original, wrapper)


def before_first(owner: Any, name: str, observer: Callable[[], None]) -> None:
    """Has `observer()` called before the first call alone, at which the original is put back."""
    original = getattr(owner, name, None)

    def unhook_and_observe() -> None:
        if getattr(getattr(owner, name), "__wrapped__", None) is original:
            setattr(owner, name, original)  # but not over a wrapper that somebody else has added since
        observer()

    before(owner, name, unhook_and_observe)


def after(owner: Any, name: str, observer: Callable[..., None]) -> None:
    """Has `observer(result, *arguments)` called after each call that returns."""
    original: Any = getattr(owner, name, None)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = original(*arguments, **keywords)
            observe(name, observer, result, *arguments, **keywords)
        except BaseException as error:
            hide_own_frames(error)
            raise
        return result

    _install(owner, name, original, wrapper)


def _install(owner: Any, name: str, original: Any, wrapper: Callable[..., Any]) -> None:
    # Not every build of torch has every function. For Ray's, `Name.hook` has made sure of it.
    if original is not None:
        setattr(owner, name, functools.wraps(original)(wrapper))


def observe(hook: str, observer: Callable[..., object], /, *arguments: Any, **keywords: Any) -> None:
    """Calls an observer, unless the run is over. Its failure is recorded, and never reaches the observed code."""
    try:
        if monotonic() < _next_check or not is_run_over():
            observer(*arguments, **keywords)
    except Exception as error:
        record_failure(hook, error)


def on_fault(report: Callable[[str], None]) -> None:
    """Has `report` told of each failure of a hook, in a sentence."""
    _fault_reporters.append(report)


def are_faults_recorded() -> bool:
    """Whether this process has a probe, which hears of a hook's failure."""
    return bool(_fault_reporters)


def record_failure(hook: str, error: Exception) -> None:
    """Records an error that was caught in a hook as a fault, or raises it again if it is the job's own."""
    try:
        if not _is_the_jobs(error):
            for report in _fault_reporters:
                report(f"the hook on {hook} failed: {error!r}")
            return
    except Exception as second_error:  # as when memory or the stack has run out
        if _run_folder:
            startup.mark(f"{_run_folder}/{startup.JOURNAL_FILE}")
        if not isinstance(second_error, RecursionError | MemoryError):
            pass_on_if_the_jobs(second_error)
        return
    raise error


def pass_on_if_the_jobs(error: Exception) -> None:
    """Raises an error again if the job's signal handler or debugger raised it, in the midst of the probe's code."""
    if _is_the_jobs(error):
        raise error


def _is_the_jobs(error: Exception) -> bool:
    """Whether the error has passed through a signal handler or a trace function on its way here."""
    frames = []
    traceback = error.__traceback__
    while traceback:
        frames.append(traceback.tb_frame)
        traceback = traceback.tb_next
    if len(frames) == 1:  # raised where it was caught, as most are
        return False
    handlers = set()
    for handler in filter(callable, map(_signal.getsignal, _signal.valid_signals())):
        function: Any = getattr(handler, "func", handler)  # through a partial
        handlers.add(getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None))
    return any(frame.f_code in handlers or _has_interrupted_its_caller(frame) for frame in frames)


def _has_interrupted_its_caller(frame: FrameType) -> bool:
    """Whether the frame holds its caller's frame in a variable.

    That marks a trace function, and a signal handler that has since removed itself: Python hands both the frame that
    they interrupt.
    """
    if frame.f_back is None or module_of(frame).startswith(OWN_MODULES):  # the probe too hands frames around
        return False
    for value in list(frame.f_locals.values()):
        candidates = value if type(value) is tuple else (value,)  # as for `*arguments`
        if any(candidate is frame.f_back for candidate in candidates):
            return True
    return False


def hide_own_frames(error: BaseException) -> None:
    """Takes the hook out of the traceback of an error that is passing through. Call it before a bare `raise`.

    The simulator's frames stay, as it stands for the job's driver. So do all frames on Python 3.10, which keeps a
    second reference to the traceback.
    """
    traceback = error.__traceback__
    while traceback:
        module = module_of(traceback.tb_frame)
        if not module.startswith(OWN_MODULES) or module.startswith(SIMULATOR_MODULES):
            break
        traceback = traceback.tb_next
    BaseException.with_traceback(error, traceback)  # its class may forbid assignments


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def calling_module(skipping: Container[str] = ()) -> str:
    """Returns the module that called the hooked function: the nearest that is neither ours nor in `skipping`."""
    frame = sys._getframe(1)
    module = module_of(frame)
    while frame.f_back and (module in skipping or module.startswith(OWN_MODULES)):
        frame = frame.f_back
        module = module_of(frame)
    return module


def end_with(run_folder: str) -> None:
    """Has all hooks fall silent for good once this folder is gone."""
    global _run_folder, _next_check
    _run_folder, _next_check = run_folder, 0.0


def is_run_over() -> bool:
    """Whether the folder that was given to `end_with` is gone. The answer may be a moment old."""
    global _next_check, _has_ended
    if _has_ended or monotonic() < _next_check:
        return _has_ended
    if _run_folder and is_gone(_run_folder):
        _has_ended = True
    else:
        _next_check = monotonic() + _SECONDS_BETWEEN_CHECKS
    return _has_ended


def is_gone(folder: str) -> bool:
    """Whether the folder is certain not to exist. One that merely cannot be reached is not gone."""
    try:
        stat(folder)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:  # as when the process has become another user's
        pass_on_if_the_jobs(error)
    return False
