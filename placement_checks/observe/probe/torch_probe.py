"""The probe's part that reads torch's allocator, and so tells a context in use from one that torch merely opened.

torch gives its figures under the allocator's mutex, and keeps the GIL while it waits for that. Were another thread to
hold the mutex and ask for the GIL, neither would ever run again. torch itself takes care not to: it gathers the stacks
of a memory history before it locks, and unlocks before it calls an observer of out-of-memory errors. But it calls
pluggable allocators and trace trackers with the mutex held, and its GPU trace calls Python from all over its native
code. So from the moment at which a process may have one of those, its allocator is never read again, and NVML's
figures stand alone as they do for any other library.
"""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from placement_checks.observe.probe import stacks
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported

if TYPE_CHECKING:
    from placement_checks.observe.probe.probe import Probe
    from placement_checks.observe.probe.self_reading import Figures

_ENDS_READING = ("_cuda_customAllocator", "_cuda_changeCurrentAllocator", "_activate_gpu_trace")
_RESETS_COUNTS = ("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats")
_HOOKING_PACKAGES = (
    "placement_checks.gpu.",
    "placement_checks.observe.",
    "placement_checks.ray_internals.",
    "placement_checks.startup.",
)
_COMPILE_AT_RUN_TIME = ("cupy", "numba.cuda", "pycuda", "taichi", "drjit", "cuda.core")
"""Modules that find the driver and make their kernels as they run, so that their files show no sign of CUDA."""
_LOAD_FOR_TORCH = ("torch", "triton", "cuda")
"""Packages that open NVIDIA's libraries through ctypes on torch's behalf."""

_BELOW_A_LOADER = (
    "ctypes",
    "placement_checks.observe.probe.probe",
    "placement_checks.startup.",
    "placement_checks.simulator.",
)
"""How the modules begin whose frames lie between the code that opens a library and this hook."""


class Statistics(NamedTuple):
    """The allocator's figures for one device. All but the last are bytes that it has reserved."""

    held: int = 0
    peak: int = 0
    freed: int = 0
    requests: int = 0


_NOTHING = Statistics()


class TorchProbe:
    """What one process knows of torch's allocator. The probe calls `read`, and the hooks of `install` the rest."""

    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self.may_read_allocator = not os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "").strip("0")
        self.has_started = False
        """Whether torch has started CUDA for its own use, which `torch.cuda.is_available` does not."""
        self._has_other_users = False
        """Whether anything may be put on a GPU without the allocator counting it."""
        self._used: set[str] = set()
        self._modules_at_survey = 0

    def read(self, fixed: Sequence[str] | None, contexts: Sequence[str]) -> tuple[list[Statistics], list[str]]:
        """The allocator's figures by ordinal, and the devices that count as used.

        A device counts as used unless it is certain that, at most, torch opened a context there and left it empty.
        """
        if fixed is not None and "torch.cuda" in sys.modules:
            self._survey_libraries()
        statistics = self._statistics(fixed, contexts)
        if not fixed:
            return statistics, []
        if self._has_other_users or not self.may_read_allocator or "torch" not in sys.modules:
            self._used.update(fixed)
        elif not statistics and contexts and not _has_only_pinned():  # torch has not started: they are another's
            self._used.update(contexts)
        for device, figures in zip(fixed, statistics, strict=False):
            if figures.requests or figures.peak:
                self._used.add(device)
        return statistics, [device for device in fixed if device in self._used]

    def agrees_with(self, figures: "Figures") -> bool:
        """Whether the peaks and the used devices are as in a reading whose contexts are the same, and all in use."""
        fixed, contexts, peaks = figures["fixed"], figures["contexts"], figures["peak"]
        if "torch.cuda" not in sys.modules:
            return not peaks
        if fixed is None or not peaks:
            statistics, used = self.read(fixed, contexts)
            return [device.peak for device in statistics] == peaks and used == figures["used"]
        self._survey_libraries()
        if self._has_other_users and figures["used"] != fixed:
            return False
        # The public function spends a third as long again on checking its argument.
        native = getattr(sys.modules.get("torch"), "_C", None)
        read_figures = (
            getattr(native, "_cuda_memoryStats", None) or sys.modules["torch.cuda"].memory_stats_as_nested_dict
        )
        for ordinal in map(fixed.index, contexts):
            if not self.may_read_allocator or read_figures(ordinal)["reserved_bytes"]["all"]["peak"] != peaks[ordinal]:
                return False
        return self.may_read_allocator

    def starting(self) -> None:
        """torch calls this as it starts CUDA, before it has opened any context."""
        self.has_started = True
        self._probe.look_until_used()

    def stop_reading(self) -> None:
        """Called before the job can have a callback under the allocator's mutex. It waits for a reading under way."""
        if not self.may_read_allocator:
            return
        try:
            self._probe.look()
        finally:
            with self._probe.lock:
                self.may_read_allocator = False

    def note_other_user(self) -> None:
        self._has_other_users = True

    def opened_library(self, name: str) -> None:
        """The process has opened a library through ctypes."""
        self._modules_at_survey = 0
        if "libcu" not in name:
            return
        from placement_checks.observe.probe.native_libraries import NVIDIAS

        callers = (module for _, _, module in stacks.of_frame(sys._getframe(1)))
        caller = next((module for module in callers if not module.startswith(_BELOW_A_LOADER)), "")
        if NVIDIAS.match(os.path.basename(name)) and caller.partition(".")[0] not in _LOAD_FOR_TORCH:
            self._has_other_users = True

    def _survey_libraries(self) -> None:
        """Native code comes with an import or through ctypes, so the survey is only repeated after one of those."""
        if not self.may_read_allocator or self._modules_at_survey == len(sys.modules):
            return
        from placement_checks.observe.probe import native_libraries

        modules = len(sys.modules)
        try:
            traits = native_libraries.loaded()
        except OSError as error:  # no descriptor is free just now
            wrapping.pass_on_if_the_jobs(error)
            return
        self._modules_at_survey = modules
        has_compiler = any(name in sys.modules for name in _COMPILE_AT_RUN_TIME)
        if traits.uses_cuda_alone or has_compiler or native_libraries.has_other_driver():
            self._has_other_users = True
        if traits.hooks_allocator:
            self.may_read_allocator = False

    def _statistics(self, fixed: Sequence[str] | None, contexts: Sequence[str]) -> list[Statistics]:
        cuda: Any = sys.modules.get("torch.cuda")
        # torch may be half imported.
        if not (self.may_read_allocator and hasattr(cuda, "get_allocator_backend") and cuda.is_initialized()):
            return []
        is_native = cuda.get_allocator_backend() == "native"
        if not is_native:  # cudaMallocAsync gives its bytes, but counts no requests
            self._has_other_users = True
        try:
            if fixed is None:
                return [self._of_device(cuda, ordinal) for ordinal in range(cuda.device_count())]
            # The figures are many and slow to build, and without a context they are all 0.
            return [
                self._of_device(cuda, ordinal) if device in contexts else _NOTHING
                for ordinal, device in enumerate(fixed)
            ]
        except Exception as error:
            wrapping.pass_on_if_the_jobs(error)
            # Without its figures an empty context would pass for another library's. Other allocators need keep none.
            if is_native and self.may_read_allocator:
                self._probe.fault(f"torch's allocator could not be read: {error!r}")
            return []

    def _of_device(self, cuda: Any, ordinal: int) -> Statistics:
        if not self.may_read_allocator:  # `stop_reading` does not wait for ever
            raise RuntimeError("the allocator may no longer be read")
        figures = cuda.memory_stats_as_nested_dict(ordinal)
        reserved, requests = figures["reserved_bytes"]["all"], figures["allocation"]["all"]["allocated"]
        return Statistics(reserved["current"], reserved["peak"], reserved.get("freed", 0), requests)


def _has_only_pinned() -> bool:
    """Whether torch has pinned the CPU's memory without starting CUDA for its own use. That opens a context too."""
    torch: Any = sys.modules["torch"]
    try:
        return not torch.cuda.is_initialized() and torch._C._cuda_hostMemoryStats()["num_host_alloc"] > 0
    except (AttributeError, KeyError, RuntimeError) as error:  # torch is half imported, or too old for these figures
        wrapping.pass_on_if_the_jobs(error)
        return False


def install(probe: "Probe") -> None:
    hooks = {
        "torch": _hook_allocator,
        "torch.cuda": _hook_start,
        "torch.multiprocessing.reductions": _hook_sharing,
        "torch._dynamo.eval_frame": _hook_compiler,
    }
    for module, hook in hooks.items():
        when_imported(module, functools.partial(wrapping.observe, module, hook, probe))


def _hook_allocator(probe: "Probe", torch: Any) -> None:
    def making_pool(original: Any, pool: Any, /, *arguments: Any, **keywords: Any) -> None:
        # An allocator that native code made has not passed `_cuda_customAllocator`.
        if (arguments[0] if arguments else keywords.get("allocator")) is not None:
            wrapping.observe("MemPool", probe.torch.stop_reading)
        original(pool, *arguments, **keywords)

    def switching_cache(original: Any, is_on: bool, /) -> None:
        if not is_on:  # requests then go past the allocator, and its figures mislead
            wrapping.observe("caching_allocator_enable", probe.torch.stop_reading)
        original(is_on)

    for name in _ENDS_READING:
        wrapping.before(torch._C, name, probe.torch.stop_reading)
    for name in _RESETS_COUNTS:
        wrapping.before(torch._C, name, probe.look)
    wrapping.around(torch._C, "_cuda_cudaCachingAllocator_enable", switching_cache)
    if hasattr(torch.cuda, "MemPool"):
        wrapping.around(torch.cuda.MemPool, "__init__", making_pool)


def _hook_start(probe: "Probe", cuda: Any) -> None:
    cuda._lazy_call(functools.partial(wrapping.observe, "torch's start", probe.torch.starting))


def _hook_sharing(probe: "Probe", reductions: Any) -> None:
    """A tensor from another process lies in that one's memory."""
    wrapping.before(reductions, "rebuild_cuda_tensor", probe.torch.note_other_user)


def _hook_compiler(_probe: "Probe", eval_frame: Any) -> None:
    """After a graph break, torch's Dynamo tries to compile each frame that it meets. The hooks' are not worth it."""
    if not hasattr(eval_frame, "skip_code"):  # Dynamo then only does some needless work
        return
    for name, module in list(sys.modules.items()):
        if name.startswith(_HOOKING_PACKAGES):
            for code in _code_in(module, name):
                eval_frame.skip_code(code)
    if hasattr(eval_frame, "FrameExecStrategy"):  # which can also spare all that an observer calls
        skip = eval_frame.FrameAction.SKIP
        eval_frame.set_code_exec_strategy(wrapping.observe.__code__, eval_frame.FrameExecStrategy(skip, skip))


def _code_in(owner: object, module: str) -> Iterator[CodeType]:
    """Of the functions that `module` defines in a namespace, their inner functions included."""
    for member in list(vars(owner).values()):
        if isinstance(member, type) and member.__module__ == module:
            yield from _code_in(member, module)
        elif isinstance(member, FunctionType) and member.__module__ == module:
            yield from _with_inner_code(member.__code__)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
