"""The probe's hooks on torch, each of which is set once the job has imported the module that it is in.

They tell the `Probe` that torch starts CUDA, and of calls after which its allocator would mislead or must not be read
(`allocator` explains the deadlock). They also keep torch's compiler off the probe's own code. The hooks on torch that
serve to name a line are in `call_probe`.
"""

import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from placement_checks.observe.probe.probe import Probe
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported

_ENDS_READING = ("_cuda_customAllocator", "_cuda_changeCurrentAllocator", "_activate_gpu_trace")
"""Functions of `torch._C` after which a callback may run under the allocator's mutex."""
_RESETS_COUNTS = ("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats")
"""Functions of `torch._C` that wipe out the count of requests, so that it must be read before them."""
_HOOKING_PACKAGES = (
    "placement_checks.gpu.",
    "placement_checks.observe.",
    "placement_checks.ray_internals.",
    "placement_checks.startup.",
)
"""How the modules begin whose code runs in hooks, in the midst of the job's."""


def install(probe: Probe) -> None:
    hooks = {
        "torch": _hook_allocator,
        "torch.cuda": _hook_start,
        "torch.multiprocessing.reductions": _hook_sharing,
        "torch._dynamo.eval_frame": _hook_compiler,
    }
    for module, hook in hooks.items():
        when_imported(module, functools.partial(wrapping.observe, module, hook, probe))


def _hook_allocator(probe: Probe, torch: Any) -> None:
    def stop_reading() -> None:
        """Takes a last reading of the allocator, and forbids any further one."""
        if not probe.allocator.may_be_read:
            return
        try:
            probe.look()
        finally:
            with probe.lock:  # which waits for a reading that another thread has under way
                probe.allocator.may_be_read = False

    def making_pool(original: Any, pool: Any, /, *arguments: Any, **keywords: Any) -> None:
        # An allocator that native code made has not passed `_cuda_customAllocator`.
        if (arguments[0] if arguments else keywords.get("allocator")) is not None:
            wrapping.observe("MemPool", stop_reading)
        original(pool, *arguments, **keywords)

    def switching_cache(original: Any, is_on: bool, /) -> None:
        if not is_on:  # requests then go past the allocator, and its figures mislead
            wrapping.observe("caching_allocator_enable", stop_reading)
        original(is_on)

    for name in _ENDS_READING:
        wrapping.before(torch._C, name, stop_reading)
    for name in _RESETS_COUNTS:
        wrapping.before(torch._C, name, probe.look)
    wrapping.around(torch._C, "_cuda_cudaCachingAllocator_enable", switching_cache)
    if hasattr(torch.cuda, "MemPool"):
        wrapping.around(torch.cuda.MemPool, "__init__", making_pool)


def _hook_start(probe: Probe, cuda: Any) -> None:
    """torch keeps a queue of calls to make as it starts CUDA, so nothing needs wrapping."""
    cuda._lazy_call(functools.partial(wrapping.observe, "torch's start", probe.torch_starting))


def _hook_sharing(probe: Probe, reductions: Any) -> None:
    """A tensor from another process lies in that one's memory, so its use does not show in this one's allocator."""
    wrapping.before(reductions, "rebuild_cuda_tensor", probe.allocator.note_other_user)


def _hook_compiler(_probe: Probe, eval_frame: Any) -> None:
    """Has torch's Dynamo skip the hooks' code. After a graph break it tries to compile each frame that it meets."""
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
    """Yields the code of each function that `module` defines in `owner`, a module or a class, inner ones too."""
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
