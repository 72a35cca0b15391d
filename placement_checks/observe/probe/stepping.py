"""Follows the user's calls for a short while, so that `call_probe` can see which of them opens a context.

torch tells Python when it starts CUDA, but opens contexts in native code. So Python's profiling hook is set for a
bounded number of events, and libcuda is asked whenever control leaves the user's code or comes back to it. Each such
moment is a `Crossing`, and the stretch from one to the next is a *step*.
"""

import _thread
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from placement_checks.observe.journal.journal import now
from placement_checks.observe.probe import stacks
from placement_checks.startup.wrapping import is_run_over, module_of, observe, record_failure

_EVENTS_PER_STEP = 100
"""What a step costs of the budget of events, as it asks libcuda and takes a stack."""
_STARTS_TORCH = "_lazy_init"
"""torch's native code calls this Python function and then goes on, so its return does not end the user's call."""
_COMPILER = "/torch/_dynamo/eval_frame.py"
"""Under `torch.compile` the hook would itself be taken for code to compile."""


class Crossing(NamedTuple):
    """A moment at which control passed between the user's code and other code."""

    at: float
    thread: int
    stack: stacks.Stack
    is_call: bool
    """A library was given control. Otherwise the user's code runs on, where native calls can pass unseen."""
    native_call: str = ""
    """The name of the native function that was called, if it was one."""


class Stepper:
    """Runs Python's profiling hook for a budget of events, and reports each step of the user's code.

    `CallProbe` calls `start` from a hook inside a library's call. Python then calls `_event` on that thread and on
    threads that start later. Each thread takes the hook off by itself, at its first event after the budget is spent or
    `end` has been called.
    """

    def __init__(self, after_step: Callable[[Crossing, bool], bool]) -> None:
        """`after_step` looks for what has happened since a crossing, and says whether anything is left to look for.

        It is also told whether that crossing began the only call that is under way, in which case the blame is exact.
        """
        self._after_step = after_step
        self._hook = self._event  # bound once, so that it can be told by identity from another profiler
        self._events_left = 0
        self._in_calls: dict[int, Crossing] = {}
        """By thread, the crossing with which a call began that has not returned to the user's code yet."""
        self.last: Crossing | None = None

    @property
    def is_on(self) -> bool:
        """Whether the hook is set in this thread."""
        return sys.getprofile() is self._hook

    @property
    def calls_under_way(self) -> list[Crossing]:
        return list(self._in_calls.values())

    def has_left(self, events: int) -> bool:
        """Whether this thread is being followed, with at least so many events left."""
        return self.is_on and self._events_left >= events

    def start(self, events: int) -> None:
        """Follows so many calls and returns, from inside a library's call. The user's own profiler is left alone."""
        is_compiled = any(code.co_filename.endswith(_COMPILER) for code, _, _ in stacks.of_frame(sys._getframe()))
        # On Python 3.10 the hook copies each frame's variables, and so would keep deleted tensors alive.
        if sys.getprofile() in (None, self._hook) and sys.version_info >= (3, 11) and not is_compiled:
            self._events_left = max(events, self._events_left)
            threading = sys.modules.get("threading")
            if threading and threading.getprofile() is None:
                threading.setprofile(self._hook)
            sys.setprofile(self._hook)
        self.note_call()

    def end(self) -> None:
        """Ends the following in each thread, at its next event."""
        self._events_left = 0

    def note_call(self) -> None:
        """Takes the library's call that this thread is in as the beginning of a step."""
        self._note(sys._getframe(1), is_call=True)

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        """The profiling hook."""
        try:
            self._follow(frame, event, argument)
        except RecursionError:  # the job is near its limit, so there is no room for any call here
            self._events_left = 0
        except Exception as error:  # it would be raised in the job's own code
            self.end()
            record_failure("calls", error)

    def _follow(self, frame: FrameType, event: str, argument: Any) -> None:
        """Ends a step if the event is a crossing."""
        self._events_left -= 1
        if self._events_left < 0 or frame.f_code.co_filename.endswith(_COMPILER):
            self._stop()
        elif event == "call":
            if _is_users(frame):
                self._step(frame, is_call=False)
            elif _is_users(frame.f_back):  # the user's code calls a library
                self._step(frame, is_call=_may_open(frame))
        elif event == "return":
            if _is_users(frame.f_back):
                self._step(frame.f_back, is_call=frame.f_code.co_name == _STARTS_TORCH)
            elif _is_users(frame):  # a library has called the user's code back, and takes over again
                is_call = frame.f_back is not None and _may_open(frame.f_back)
                self._step(frame.f_back if is_call else frame, is_call)
        elif _is_users(frame):  # a native function is called, returns or raises
            name = _native_name(argument) if event == "c_call" else ""
            self._step(frame, bool(name), name)

    def _step(self, frame: FrameType | None, is_call: bool, native_call: str = "") -> None:
        """Reports the step that ends here, and begins the next."""
        self._events_left = 0 if is_run_over() else self._events_left - _EVENTS_PER_STEP
        observe("a call", self._look)
        self._note(frame, is_call, native_call)

    def _note(self, frame: FrameType | None, is_call: bool, native_call: str = "") -> None:
        step = self.last = Crossing(now(), _thread.get_ident(), stacks.of_frame(frame), is_call, native_call)
        if is_call and self.is_on:
            self._in_calls[step.thread] = step
        else:
            self._in_calls.pop(step.thread, None)

    def _look(self) -> None:
        """Reports this thread's call if it is in one, or else another thread's, or else the last step."""
        calls = self.calls_under_way
        step = self._in_calls.get(_thread.get_ident()) or (calls[-1] if calls else self.last)
        if step and not self._after_step(step, len(calls) == 1):
            self.end()

    def _stop(self) -> None:
        """Takes the hook off this thread, and off those to come."""
        if self.is_on:  # or else the user's own profiler has taken over, and passes events on to this one
            sys.setprofile(None)
        threading = sys.modules.get("threading")
        if threading and threading.getprofile() is self._hook:
            threading.setprofile(None)
        if _thread.get_ident() in self._in_calls:  # the call that it is in may have opened one
            observe("a call", self._look)
            self._in_calls.pop(_thread.get_ident(), None)


def _may_open(frame: FrameType) -> bool:
    """Whether this code could open a context. The standard library's cannot, though what it imports may."""
    module = module_of(frame)
    return not stacks.is_standard(module) or "importlib" in module


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and stacks.is_users(frame.f_code.co_filename, module_of(frame))


def _native_name(function: Any) -> str:
    """Returns a native function's dotted name. It is empty for the standard library's, which open no contexts."""
    name = getattr(function, "__name__", "")
    module = getattr(function, "__module__", None)
    if not module:  # it is a method
        owner = type(getattr(function, "__self__", None))
        module, name = getattr(owner, "__module__", None), f"{owner.__name__}.{name}"
    return "" if stacks.is_standard(str(module)) else f"{module}.{name}"  # a class can have anything as its module
