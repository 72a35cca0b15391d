"""Native stand-ins for NVIDIA's libraries, on which a CUDA build of torch runs without a GPU.

torch's own C++ is then real: its allocator, its locks, its device checks and its choice of runtime calls. Nothing here
shares code with the simulator, so this is a second opinion on it. It is not hardware: see docs/real-gpus.md.
"""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
MOST_CARDS = 9
CUDA_MAJOR = 13
_PRODUCT = re.compile(r"gemm|gemv|dot|matmul$", re.IGNORECASE)
"""Finds the functions of cuBLAS that count as the launch of a kernel."""


def are_in_use():
    """Whether the processes that this one starts are on the stubs."""
    return "STUB_CARDS" in os.environ


def build_allocator(folder):
    """Builds the pluggable allocator that takes the GIL, and gives its path. It serves beside a real driver too."""
    return _compile(folder / "allocator.so", SOURCES / "allocator.c")


def why_unavailable():
    """What this machine or Python lacks to run torch on the stubs, or None."""
    torch = _package_folder("torch")
    if not torch or not (torch / "lib/libtorch_cuda.so").exists():
        return "needs a CUDA build of torch, which scripts/setup-real-torch installs"
    if not re.search(rf"^cuda\b.*= '{CUDA_MAJOR}\.", (torch / "version.py").read_text(), re.MULTILINE):
        return f"needs a build of torch for CUDA {CUDA_MAJOR}"
    for program in ("gcc", "nm"):
        if not shutil.which(program):
            return f"needs {program}"
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        if not any((folder / header).exists() for folder in _header_folders()):
            return f"needs CUDA's headers: {header} is neither beside torch nor under CUDA_HOME"
    return None


class Stubs:
    """The libraries, built into `folder`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        _compile(self.folder / "libcuda.so.1", SOURCES / "driver.c")
        _compile(self.folder / "libnvidia-ml.so.1", SOURCES / "nvml.c")
        build_allocator(self.folder)
        headers = [f"-I{folder}" for folder in _header_folders()]
        _compile(self.folder / "runtime.so", SOURCES / "runtime.c", self._write_cublas(), *headers)

    def variables(self, cards, state):
        """The environment variables that put a new process on a machine of its own, kept in the folder `state`."""
        if not 1 <= cards <= MOST_CARDS:
            raise ValueError(f"the stubs have 1 to {MOST_CARDS} cards, not {cards}")
        for name in ("contexts", "locks"):
            (state / name).mkdir(parents=True, exist_ok=True)
        return {
            "STUB_CARDS": str(cards),
            "STUB_STATE": str(state / "contexts"),
            "STUB_ALLOCATOR": str(self.folder / "allocator.so"),
            "PLACEMENT_CHECKS_LOCKS": str(state / "locks"),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])),
            "LD_PRELOAD": str(self.folder / "runtime.so"),
        }

    def _write_cublas(self):
        """Writes a source file in which every function of cuBLAS that torch calls computes nothing, and succeeds."""
        library = _package_folder("torch") / "lib/libtorch_cuda.so"
        undefined = subprocess.run(["nm", "-Du", library], capture_output=True, text=True, check=True).stdout
        source = self.folder / "cublas.c"
        functions = [
            f"int {name}() {{ {'stub_launch();' if _PRODUCT.search(name) else ''} return 0; }}"
            for name in re.findall(r" (cublas\w+)", undefined)
        ]
        source.write_text("\n".join(["void stub_launch(void);", *functions]))
        return source


def _compile(library, *inputs):
    options = ["-w", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library.name}"]
    subprocess.run(["gcc", *options, "-o", library, *inputs, "-ldl"], check=True)
    return library


def _package_folder(name):
    spec = importlib.util.find_spec(name)
    return Path(next(iter(spec.submodule_search_locations))) if spec else None


def _header_folders():
    """The wheels that come with torch are enough: NVIDIA's has the runtime's headers, and Triton's has `crt/`."""
    packages = _package_folder("torch").parent
    return [
        packages / f"nvidia/cu{CUDA_MAJOR}/include",
        packages / "triton/backends/nvidia/include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
    ]
