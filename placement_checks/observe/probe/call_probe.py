"""The probe's part that notes which line wrote the mask, started CUDA, opened a context or raised an error."""

import atexit
import functools
import importlib.machinery
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from placement_checks.observe.journal.events import Called
from placement_checks.observe.journal.journal import now
from placement_checks.observe.probe import stacks
from placement_checks.observe.probe.stepping import Crossing, Stepper
from placement_checks.ray_internals import names
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported

if TYPE_CHECKING:
    from placement_checks.evidence.model import Act
    from placement_checks.observe.probe.probe import Probe

_MASK, _ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
_ACTS: "dict[str | bytes, Act]" = {_MASK: "mask", _MASK.encode(): "mask", _ORDER: "order", _ORDER.encode(): "order"}
_OURS = "placement_checks."
_BELOW_A_WRITER = ("os", "collections.abc", "subprocess")
_JUST_NOW = 0.5
"""Seconds: two rounds of the probe's thread."""
_EVENTS_AT_START, _EVENTS_LATER = 100_000, 15_000
"""For how many calls and returns the user's code is followed. Each costs a microsecond or two."""
_MOST_FOLLOWINGS = {"task": 2, "set_device": 8, "module": 8, "optimizer": 1}
"""How often each occasion has the user's calls followed. That bounds the cost for a process, however long it runs."""
_HOOKED = {
    "set_device": ("_C", ["_cuda_setDevice"]),
    "module": ("nn.Module", ["to", "cuda"]),
    # Adam asks here whether a CUDA graph is being captured, which opens a context even for a model on the CPU.
    "optimizer": ("optim.Optimizer", ["_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"]),
}
"""For each occasion, what owns its functions under `torch`, and their names."""
_OPEN_STRAY_CONTEXTS = ("set_device", "module")
_OPEN_EMPTY_CONTEXTS = ("set_device", "optimizer")


class CallProbe:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._stepper = Stepper(self._after_step)
        self._masks = (os.environ.get(_MASK),) * 2
        """What Python last wrote, and what the variable may still hold while that is under way."""
        self._has_written_order = False
        self._has_started = False
        self._mask_at_start: str | None = None
        self._given_mask: str | None = None
        self._followings = dict(_MOST_FOLLOWINGS)
        self._is_torch_starting = False
        self._watched: set[str] = set()
        self._left_to_step: list[str] = []
        """Contexts that a step is about to account for, and more exactly than a reading could."""
        self._contexts: dict[str, list[Crossing]] = {}
        """Each with the calls that were under way as it was noticed, unless the line that opened it is known."""
        self._fixed_count = -1
        self._last_sites: dict[tuple[str, str | None], object] = {}

    def forked(self) -> None:
        self._last_sites = {}

    def assigned(self, ray_ids: Sequence[str], fixed: Sequence[str] | None) -> None:
        self._given_mask = ",".join(ray_ids) or None
        if fixed is not None and not self._has_started:
            self._started(self._running(), exact=False)
            self._mask_at_start = None  # it was one of before this work
        if fixed is not None:
            self._follow("task")

    def account_for(self, mask: str | None, fixed: Sequence[str] | None, contexts: Sequence[str]) -> None:
        """Puts whatever is new in a reading, and was not seen as it happened, down to the nearest call."""
        if mask not in self._masks:
            self._account_for_mask(self._running)
        if fixed is not None and not self._has_started:
            self._started(self._running(), exact=False)
        for device in contexts:
            if device not in self._contexts and device not in self._left_to_step and self._may_be_blamed(device):
                self._opened(device, self._running(), exact=False)

    def write(self, original: Callable[..., None], name: Any, /, *value: Any) -> None:
        """Stands around `os.putenv` and `os.unsetenv`, to which every change of `os.environ` comes."""
        act = _ACTS.get(name) if isinstance(name, str | bytes) else None
        if act is None or not all(isinstance(it, str | bytes | os.PathLike) for it in value):
            original(name, *value)
            return
        text = os.fsdecode(value[0]) if value else None
        if act == "mask":
            self._masks = self._masks[1], text
        original(name, *value)
        if act == "mask":
            self._masks = text, text
        if not _is_rays_own_call():
            self._has_written_order |= act == "order"
            wrapping.observe("os.putenv", lambda: self._note(act, _here(), value=text))

    def launched(self, words: Sequence[str], environment: Mapping[str, str], at: float) -> None:
        if _is_rays_own_call() or not stacks.has_users(stack := _here()):
            return
        in_command = re.findall(rf"\b{_MASK}=[\"']?([\w,/-]*)", " ".join(words))
        mask = in_command[-1] if in_command else environment.get(_MASK)
        self._note("child_mask" if mask != os.environ.get(_MASK) else "launch", stack, value=mask, at=at)

    def raised(self, error: BaseException) -> None:
        """Of errors that the process survives, only its own about GPUs are kept."""
        from placement_checks.observe.probe.holder_events import summary

        if error.__traceback__ and re.search("cuda|nccl", text := summary(error), re.IGNORECASE):
            self._note_error(error, text)

    def exiting(self) -> None:
        """Python leaves an uncaught exception in `sys`, so `sys.excepthook` can stay the user's."""
        self._stepper.end()  # before Python takes the modules apart
        if isinstance(error := getattr(sys, "last_value", None), Exception):
            from placement_checks.observe.probe.holder_events import quoted

            self._note_error(error, quoted(error))

    def loaded_cuda(self) -> None:
        """Through ctypes, whose calls have no hook."""
        self._follow()

    def loaded_extension(self, _result: None, loader: Any, _module: Any) -> None:
        """Native code runs as it is imported, often before the probe's thread does."""
        if not self._has_started and self._probe.may_ask_cuda and not stacks.is_standard(loader.name):
            self._account_for_mask(_here)
            if _cuda_state() is not None:
                self._started(_here(), exact=False)

    def starting_cuda(self) -> None:
        if not self._has_started and self._probe.may_ask_cuda:
            self._account_for_mask(_here)
            self._started(_here(), exact=_cuda_state() is None)
        self._follow()

    def starting_torch(self) -> None:
        """torch needs a device, and most likely opens a context within this same call."""
        self._is_torch_starting = True
        try:
            self.starting_cuda()
        finally:
            self._is_torch_starting = False

    def _may_be_blamed(self, device: str) -> bool:
        """Whether a finding could be about its context: for being on the wrong device, or for being empty."""
        return not self._is_confined or self._probe.is_empty(device)

    @property
    def _is_confined(self) -> bool:
        """Whether CUDA can reach only the devices that Ray assigned, so that no context can be a wrong one."""
        return self._given_mask is not None and self._given_mask == self._mask_at_start

    def _account_for_mask(self, stack: Callable[[], stacks.Stack]) -> None:
        from placement_checks.observe.probe.self_reading import variable

        before, mask = self._masks, variable(_MASK)
        if mask not in before and mask not in self._masks:
            self._masks = mask, mask
            self._note("mask", stack(), value=mask, exact=False)

    def _started(self, stack: stacks.Stack, *, exact: bool) -> None:
        self._has_started = True
        self._mask_at_start = None if self._has_written_order else self._masks[1]
        self._note("start", stack, value=self._masks[1], exact=exact)

    def _opened(self, device: str, stack: stacks.Stack, *, exact: bool, native_call: str = "") -> None:
        self._contexts[device] = [] if exact else self._stepper.calls_under_way
        self._write("context", stacks.site(stack, native_call), exact=exact, uuid=device)

    def _follow(self, occasion: str | None = None) -> None:
        may_stray = not self._is_confined and len(self._contexts) != self._fixed_count
        is_opener = occasion in _OPEN_EMPTY_CONTEXTS and self._probe.has_unused_device
        may_be_empty = is_opener or self._is_torch_starting or self._probe.awaits_use
        if not (self._probe.may_ask_cuda and (may_stray or may_be_empty)):
            return
        events = _EVENTS_LATER if occasion else _EVENTS_AT_START
        if self._stepper.has_left(events // 2):
            if occasion != "task":
                self._stepper.note_call()
            return
        if occasion:
            if not self._followings[occasion]:
                return
            self._followings[occasion] -= 1
        if may_stray:
            self._watch(_OPEN_STRAY_CONTEXTS)
        if state := _cuda_state():
            self.account_for(self._masks[1], *state)
        self._stepper.start(events)

    def _after_step(self, step: Crossing, is_exact: bool) -> bool:
        if not self._probe.may_ask_cuda:
            return False
        if (state := _cuda_state()) is None:
            return not self._has_started  # or else the start has failed
        fixed, contexts = state
        if not self._has_started:
            self._started(step.stack, exact=False)
        # The probe's thread may notice a context while the call that opened it is still under way.
        opened = [
            device
            for device in contexts
            if device not in self._contexts or (is_exact and step in self._contexts[device])
        ]
        self._left_to_step = opened
        self._probe.look_for_use()
        self._left_to_step = []
        for device in filter(self._may_be_blamed, opened):
            self._opened(device, step.stack, exact=is_exact, native_call=step.native_call)
        self._fixed_count = len(fixed)
        if self._probe.has_unused_device and len(contexts) < len(fixed):
            self._watch(_OPEN_EMPTY_CONTEXTS)
        return self._probe.awaits_use or (len(contexts) < len(fixed) and not self._is_confined)

    def _watch(self, occasions: Sequence[str]) -> None:
        """Hooks the calls of torch's that often open a context long after CUDA has started."""
        if "torch.optim" not in sys.modules:
            return
        torch = sys.modules["torch"]
        # The compiler traces through a hook, and would break the job's graph at the first thing that the hook does.
        is_compiling = torch.compiler.is_compiling
        for occasion in set(occasions) - self._watched:
            self._watched.add(occasion)
            path, functions = _HOOKED[occasion]
            owner = functools.reduce(getattr, path.split("."), torch)
            for name in functions:
                wrapping.before(owner, name, functools.partial(self._follow, occasion), unless=is_compiling)

    def _running(self) -> stacks.Stack:
        """Of the thread that most likely did it or, if none is in the user's code, of the last call that was seen."""
        last = self._stepper.last
        if last and last.is_call and now() - last.at < _JUST_NOW:
            return last.stack
        running = {thread: stacks.of_frame(frame) for thread, frame in sys._current_frames().items()}

        def likelihood(thread: int) -> tuple[bool, bool]:
            return not stacks.is_standard(running[thread][0][2]), last is not None and thread == last.thread

        threads = [thread for thread, stack in running.items() if stacks.has_users(stack)]
        return running[max(threads, key=likelihood)] if threads else last.stack if last else []

    def _note_error(self, error: BaseException, text: str) -> None:
        site = stacks.site(stacks.of_error(error))
        is_local = self._has_started and not type(error).__module__.startswith("ray.")
        if not (is_local and re.search("cuda.*out of memory", text, re.IGNORECASE)):
            self._write("crash", site, error=text)
            return
        self._probe.look()
        self._probe.sample()
        fixed = (_cuda_state() or ([], []))[0] if self._probe.may_ask_cuda else []
        ordinal = int(named[1]) if (named := re.search(r"\bGPU (\d+)", text)) else 0 if len(fixed) == 1 else len(fixed)
        self._write("out_of_memory", site, error=text, uuid=fixed[ordinal] if ordinal < len(fixed) else None)

    def _note(self, act: "Act", stack: stacks.Stack, *, value: str | None, exact: bool = True, **more: float) -> None:
        """Not again for a line that repeats itself, as in a loop or in each of many tasks."""
        users = next((it[:2] for it in stack if stacks.is_users(it[0].co_filename, it[2])), None)
        if self._last_sites.get((act, value)) != (users, exact):
            self._last_sites[act, value] = users, exact
            self._write(act, stacks.site(stack), value=value, exact=exact, **more)

    def _write(self, act: "Act", site: dict[str, Any] | None, **fields: Any) -> None:
        probe = self._probe
        order = os.environ.get(_ORDER)
        probe.journal.write(Called(process=probe.process, act=act, site=site, order=order, **fields))


def install(calls: CallProbe) -> None:
    def hook_torch(torch: Any) -> None:
        # `is_available` ends in the first, and whatever needs a device in the second.
        wrapping.before_first(torch._C, "_cuda_getDeviceCount", calls.starting_cuda)
        wrapping.before_first(torch._C, "_cuda_init", calls.starting_torch)

    def hook_extensions(_: object) -> None:
        wrapping.after(importlib.machinery.ExtensionFileLoader, "exec_module", calls.loaded_extension)

    wrapping.around_os(putenv=calls.write, unsetenv=calls.write)
    when_imported("torch", hook_torch)
    when_imported("ctypes", hook_extensions)  # without which nothing can be asked
    atexit.register(wrapping.observe, "the exit", calls.exiting)


def _here() -> stacks.Stack:
    return stacks.of_frame(sys._getframe(1))


def _is_rays_own_call() -> bool:
    """Ray sets the mask for each task, and starts its own programs."""
    frame = sys._getframe(1)
    while frame.f_back and ((module := stacks.module_of(frame)) in _BELOW_A_WRITER or module.startswith(_OURS)):
        frame = frame.f_back
    return stacks.module_of(frame).startswith(names.CORE_MODULES)


def _cuda_state() -> tuple[list[str], list[str]] | None:
    from placement_checks.gpu import libcuda

    return libcuda.read_passively()
