"""Puts this process on a simulated machine. It runs at every Python start-up, so all the work is put off."""

import os
import sys
from types import ModuleType

from placement_checks.startup.import_hooks import when_imported

_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")


def install(machine_folder: str) -> None:
    """From now on `ctypes` and torch find the simulated driver in place of NVIDIA's."""
    when_imported("ctypes", lambda ctypes: _intercept_loading(ctypes, machine_folder))
    when_imported("torch", lambda torch: _adapt_torch(machine_folder))


def _intercept_loading(ctypes: ModuleType, folder: str) -> None:
    load_real = ctypes.CDLL.__init__

    def load(self: object, name: str | None, mode: int = ctypes.DEFAULT_MODE, *args: object, **kwargs: object) -> None:
        path = "" if name is None else os.fsdecode(name)
        if not os.path.basename(path).startswith(_LIBRARIES):
            load_real(self, name, mode, *args, **kwargs)
            return
        # A passive look at a process that never touched CUDA should cost it no imports.
        if mode & os.RTLD_NOLOAD and "placement_checks.simulator.libraries" not in sys.modules:
            raise OSError(f"{path}: not loaded")
        from placement_checks.simulator import libraries

        library = libraries.load(folder, os.path.basename(path), mode)
        self.__class__, self.__dict__ = library.__class__, library.__dict__

    ctypes.CDLL.__init__ = load


def _adapt_torch(folder: str) -> None:
    from placement_checks.simulator import libraries, torch_cuda

    torch_cuda.install(libraries.driver(folder))
