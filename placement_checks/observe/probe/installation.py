"""Puts the probe and all its hooks into this process. `sitecustomize` calls `install` once, as Python starts.

Most hooks come with the part of the probe that they serve. Those that serve the `Probe` itself, or several parts at
once, are here. Where two parts hook one function, the later hook is the outer one and runs first.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from placement_checks.observe.probe import call_probe, children, pools, secret_probe, torch_probe, work_probe
from placement_checks.observe.probe.probe import Probe, start_probe
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported


def install(run_folder: str) -> Probe:
    probe = start_probe(run_folder)
    calls, secrets = call_probe.CallProbe(probe), secret_probe.SecretProbe(run_folder)
    _hook_endings(probe)
    _hook_ctypes(probe)
    _hook_variables(calls, secrets)
    torch_probe.install(probe)
    children.install(probe.journal, calls.launched, probe.ending)
    pools.install(probe)
    call_probe.install(calls)
    # Each under its own guard, so that secrets are learnt even if the hooks on Ray cannot be installed.
    wrapping.observe("Ray's work", work_probe.install, probe, calls)
    wrapping.observe("secrets", secret_probe.install, secrets)
    return probe


def _hook_endings(probe: Probe) -> None:
    """Has the probe look before a process ends or is ended. A brief context is seen only if NVML is read by then."""

    def exit_at_once(original: Callable[[int], None], status: int) -> None:  # how multiprocessing's children end
        try:
            probe.ending()
        finally:  # whatever a signal handler raises meanwhile, or a fork would go on with its parent's code
            original(status)

    def kill(sign: int, original: Callable[[int, int], None], target: int, signal: int, /) -> None:
        if signal and isinstance(target, int):  # how a pool ends its children
            wrapping.observe("os.kill", probe.signalling, sign * target, signal)
        original(target, signal)

    def hook_messages(connections: Any) -> None:
        # A pool ends its children as soon as it has their results.
        for name in ("send", "send_bytes"):
            wrapping.before(connections.Connection, name, probe.look_for_use)

    when_imported("multiprocessing.connection", hook_messages)
    # `killpg(group)` is `kill(-group)`.
    wrapping.around_os(_exit=exit_at_once, kill=functools.partial(kill, 1), killpg=functools.partial(kill, -1))


def _hook_ctypes(probe: Probe) -> None:
    """Tells the probe of each library that is opened through ctypes, which is how some code reaches CUDA."""

    def opened(_: None, _library: Any, name: Any, mode: int = 0, *_rest: Any, **_keywords: Any) -> None:
        if (mode or 0) & os.RTLD_NOLOAD:  # only a question whether it is loaded, such as the probe's own
            return
        probe.allocator.opened_library(str(name))
        if "libcuda.so" in str(name):
            probe.loaded_cuda()

    when_imported("ctypes", lambda ctypes: wrapping.after(ctypes.CDLL, "__init__", opened))


def _hook_variables(calls: call_probe.CallProbe, secrets: secret_probe.SecretProbe) -> None:
    """Hooks `os.putenv` and `os.unsetenv`, to which every change of `os.environ` comes.

    Three parts care: for the mask, for `PYTHONPATH` and for secrets. They share one hook, since Ray sets several
    variables for every task.
    """

    def put(original: Callable[..., None], name: Any, value: Any, /) -> None:
        calls.write_variable(original, name, children.value_for_children(name, value))
        secrets.variable_set(name, value)

    def unset(original: Callable[..., None], name: Any, /) -> None:
        calls.write_variable(original, name)
        children.variable_unset(name)

    wrapping.around_os(putenv=put, unsetenv=unset)
