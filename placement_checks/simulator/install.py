"""Puts this process on a simulated machine.

The `sitecustomize` in `startup/` calls `install` as each Python process of a simulated run starts. So this module only
sets hooks, and the driver is imported when the process first loads one of its libraries or imports torch.
"""

import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any

from placement_checks import startup
from placement_checks.simulator.unmodelled import lookout
from placement_checks.startup.import_hooks import when_imported

_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")


def install(machine_folder: str) -> None:
    """Makes `ctypes` and torch find the simulated driver in place of NVIDIA's, and watches for other searches."""
    when_imported("ctypes", lambda ctypes: _intercept_loading(ctypes, machine_folder))
    when_imported("torch", lambda torch: _adapt_torch(torch, machine_folder))
    lookout.watch(machine_folder)
    os.register_at_fork(after_in_child=lookout.forked)
    startup.unmodelled_uses.append(lookout.news)
    loader: Any = importlib.machinery.ExtensionFileLoader
    create = loader.create_module
    loader.create_module = lambda self, spec: lookout.aside(spec.origin, create, self, spec)


def _intercept_loading(ctypes: ModuleType, folder: str) -> None:
    """Makes `ctypes.CDLL` return the simulated library when it is asked for libcuda or NVML."""
    load_real = ctypes.CDLL.__init__

    def load(self: object, name: str | None, mode: int = ctypes.DEFAULT_MODE, *args: object, **kwargs: object) -> None:
        path = "" if name is None else os.fsdecode(name)
        if not os.path.basename(path).startswith(_LIBRARIES):
            lookout.aside(path, load_real, self, name, mode, *args, **kwargs)
            return
        # A passive look at a process that never touched CUDA should cost it no imports.
        if mode & os.RTLD_NOLOAD and "placement_checks.simulator.libraries" not in sys.modules:
            raise OSError(f"{path}: not loaded")
        from placement_checks.simulator import libraries

        library = libraries.load(folder, os.path.basename(path), mode)
        self.__class__, self.__dict__ = library.__class__, library.__dict__

    ctypes.CDLL.__init__ = load


def _adapt_torch(torch: ModuleType, folder: str) -> None:
    if not os.path.isdir(folder):  # the process has outlived its run
        return
    from placement_checks.simulator import libraries, torch_cuda

    if lookout.is_watching and hasattr(torch._C, "_cuda_getDeviceCount"):
        # A CUDA build's own runtime looks once, in the first backward pass at the latest. That is no doubt.
        lookout.aside(None, torch._C._cuda_getDeviceCount)
    torch_cuda.install(libraries.driver(folder))
