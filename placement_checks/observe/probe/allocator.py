"""Reads torch's allocator for the `Probe`, and so tells a context in use from one that torch merely opened.

torch gives its figures under the allocator's mutex, and keeps the GIL while it waits for that. Were another thread to
hold the mutex and ask for the GIL, neither would ever run again. torch itself takes care not to: it gathers the stacks
of a memory history before it locks, and unlocks before it calls an observer of out-of-memory errors. But it calls
pluggable allocators and trace trackers with the mutex held, and its GPU trace calls Python from all over its native
code. So from the moment at which a process may have one of those, its allocator is never read again, and NVML's
figures stand alone as they do for any other library. The hooks that notice this moment are in `torch_probe`.

This module never imports torch. It uses the one in `sys.modules`, once the job has put it there.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from placement_checks.observe.probe import stacks
from placement_checks.startup import wrapping

_COMPILE_AT_RUN_TIME = ("cupy", "numba.cuda", "pycuda", "taichi", "drjit", "cuda.core")
"""Modules that find the driver and make their kernels as they run, so that their files show no sign of CUDA."""
_LOAD_FOR_TORCH = ("torch", "triton", "cuda")
"""Packages that open NVIDIA's libraries through ctypes on torch's behalf."""
_BELOW_A_LOADER = (
    "ctypes",
    "placement_checks.observe.probe.installation",
    "placement_checks.startup.",
    "placement_checks.simulator.",
)
"""How the modules begin whose frames lie between the code that opens a library and `opened_library`."""


class AllocatorFigures(NamedTuple):
    """The allocator's figures for one device. All but `requests` are bytes that it has reserved."""

    held: int = 0
    peak: int = 0
    freed: int = 0
    requests: int = 0


_NO_FIGURES = AllocatorFigures()


class AllocatorReader:
    """What one process knows of torch's allocator, and of whatever else could use its GPUs.

    Each reading of the `Probe` calls `read`, or the quicker `agrees_with`. Hooks on torch and ctypes call the rest.
    Throughout, `fixed` is the devices that CUDA fixed as it started, by ordinal, and None if it has not started.
    `contexts` is those of them on which the process has a context.
    """

    def __init__(self, fault: Callable[[str], None]) -> None:
        """`fault` is told if the allocator fails to give its figures."""
        self._fault = fault
        self.may_be_read = not os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "").strip("0")
        """False for good once reading could deadlock, or requests may go past the allocator."""
        self.has_started = False
        """Whether torch has started CUDA for its own use, which `torch.cuda.is_available` does not."""
        self._has_other_users = False
        """Whether anything may be put on a GPU without the allocator counting it."""
        self._used: set[str] = set()
        """A device stays used, even if the job resets the allocator's figures."""
        self._modules_at_survey = 0
        """How many modules were imported when the native libraries were last surveyed."""

    def read(self, fixed: Sequence[str] | None, contexts: Sequence[str]) -> tuple[list[AllocatorFigures], list[str]]:
        """Returns the allocator's figures by ordinal, and the devices that count as used.

        A device counts as used unless it is certain that, at most, torch opened a context there and left it empty.
        """
        if fixed is not None and "torch.cuda" in sys.modules:
            self._survey_libraries()
        by_ordinal = self._figures_by_ordinal(fixed, contexts)
        if not fixed:
            return by_ordinal, []
        if self._has_other_users or not self.may_be_read or "torch" not in sys.modules:
            self._used.update(fixed)
        elif not by_ordinal and contexts and not _has_only_pinned():  # torch has not started: they are another's
            self._used.update(contexts)
        for device, figures in zip(fixed, by_ordinal, strict=False):
            if figures.requests or figures.peak:
                self._used.add(device)
        return by_ordinal, [device for device in fixed if device in self._used]

    def agrees_with(self, fixed: list[str] | None, contexts: list[str], peaks: list[int], used: list[str]) -> bool:
        """Whether `read` would still give these peaks and used devices. Every one of `contexts` must be in use."""
        if "torch.cuda" not in sys.modules:
            return not peaks
        if fixed is None or not peaks:
            by_ordinal, used_now = self.read(fixed, contexts)
            return [figures.peak for figures in by_ordinal] == peaks and used_now == used
        self._survey_libraries()
        if self._has_other_users and used != fixed:
            return False
        # The public function spends a third as long again on checking its argument.
        native = getattr(sys.modules.get("torch"), "_C", None)
        read_figures = (
            getattr(native, "_cuda_memoryStats", None) or sys.modules["torch.cuda"].memory_stats_as_nested_dict
        )
        for ordinal in map(fixed.index, contexts):
            if not self.may_be_read or read_figures(ordinal)["reserved_bytes"]["all"]["peak"] != peaks[ordinal]:
                return False
        return self.may_be_read

    def note_other_user(self) -> None:
        """From here on, a context counts as use whatever the allocator's figures are."""
        self._has_other_users = True

    def opened_library(self, name: str) -> None:
        """Called when a library has been opened through ctypes.

        Code that opens one of NVIDIA's uses CUDA by itself, unless it does so on torch's behalf.
        """
        self._modules_at_survey = 0
        if "libcu" not in name:
            return
        from placement_checks.observe.probe.native_libraries import NVIDIA_LIBRARY

        callers = (module for _, _, module in stacks.of_frame(sys._getframe(1)))
        caller = next((module for module in callers if not module.startswith(_BELOW_A_LOADER)), "")
        if NVIDIA_LIBRARY.match(os.path.basename(name)) and caller.partition(".")[0] not in _LOAD_FOR_TORCH:
            self._has_other_users = True

    def _survey_libraries(self) -> None:
        """Looks for native code that uses CUDA without torch, or that hooks the allocator.

        Native code comes with an import or through ctypes, so the survey is only repeated after one of those.
        """
        if not self.may_be_read or self._modules_at_survey == len(sys.modules):
            return
        from placement_checks.observe.probe import native_libraries

        modules = len(sys.modules)  # before the survey, during which another thread may import more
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
            self.may_be_read = False

    def _figures_by_ordinal(self, fixed: Sequence[str] | None, contexts: Sequence[str]) -> list[AllocatorFigures]:
        """Empty if torch has not started CUDA, or its allocator cannot be read."""
        cuda: Any = sys.modules.get("torch.cuda")
        # torch may be half imported.
        if not (self.may_be_read and hasattr(cuda, "get_allocator_backend") and cuda.is_initialized()):
            return []
        is_native = cuda.get_allocator_backend() == "native"
        if not is_native:  # cudaMallocAsync gives its bytes, but counts no requests
            self._has_other_users = True
        try:
            if fixed is None:
                return [self._figures(cuda, ordinal) for ordinal in range(cuda.device_count())]
            # The figures are many and slow to build, and without a context they are all 0.
            return [
                self._figures(cuda, ordinal) if device in contexts else _NO_FIGURES
                for ordinal, device in enumerate(fixed)
            ]
        except Exception as error:
            wrapping.pass_on_if_the_jobs(error)
            # Without its figures an empty context would pass for another library's. Other allocators need keep none.
            if is_native and self.may_be_read:
                self._fault(f"torch's allocator could not be read: {error!r}")
            return []

    def _figures(self, cuda: Any, ordinal: int) -> AllocatorFigures:
        if not self.may_be_read:  # the thread that forbade it waits for a reading under way, but not for ever
            raise RuntimeError("the allocator may no longer be read")
        figures = cuda.memory_stats_as_nested_dict(ordinal)
        reserved, requests = figures["reserved_bytes"]["all"], figures["allocation"]["all"]["allocated"]
        return AllocatorFigures(reserved["current"], reserved["peak"], reserved.get("freed", 0), requests)


def _has_only_pinned() -> bool:
    """Whether torch has pinned the CPU's memory without starting CUDA for its own use. That opens a context too."""
    torch: Any = sys.modules["torch"]
    try:
        return not torch.cuda.is_initialized() and torch._C._cuda_hostMemoryStats()["num_host_alloc"] > 0
    except (AttributeError, KeyError, RuntimeError) as error:  # torch is half imported, or too old for these figures
        wrapping.pass_on_if_the_jobs(error)
        return False
