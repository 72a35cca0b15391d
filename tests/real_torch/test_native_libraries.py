"""What the probe makes of shared libraries: torch's and NVIDIA's real ones, and small ones that gcc builds."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from placement_checks.observe.probe.native_libraries import NativeTraits, traits_of

KERNELS = '__attribute__((section(".nv_fatbin"))) const char kernels[] = "code";'
CALLS = "void {0}(void); void use(void) {{ {0}(); }}"


def build(folder, name, code, *linked):
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name},--no-as-needed", "-o", folder / name, *linked]
    subprocess.run([*command, "-xc", "-"], input=code, text=True, check=True)
    return str(folder / name)


@pytest.mark.parametrize(
    ("code", "linked", "wanted"),
    [
        ("", None, NativeTraits()),
        ("", "libcurl.so.4", NativeTraits()),
        (KERNELS, None, NativeTraits(uses_cuda_alone=True)),
        ("", "libcudart.so.13", NativeTraits(uses_cuda_alone=True)),
        (KERNELS, "libc10_cuda.so", NativeTraits()),
        (CALLS.format("attachAllocatorTraceTracker"), "libc10_cuda.so", NativeTraits(hooks_allocator=True)),
    ],
    ids=["plain", "like-named", "own kernels", "calls CUDA", "extension of torch", "trace tracker"],
)
def test_a_librarys_tables_tell_what_it_can_do(tmp_path, code, linked, wanted):
    others = [build(tmp_path, linked, "")] if linked else []
    assert traits_of(build(tmp_path, "libown.so", code, *others)) == wanted


def test_nvidias_own_compiler_leaves_the_sign_that_is_looked_for():
    packages = Path(find_spec("torch").origin).parents[1]
    assert traits_of(str(next(packages.glob("nvidia/**/libcurand.so*")))).uses_cuda_alone


@pytest.mark.parametrize("content", [b"", b"not a library", b"\x7fELF\x02\x01" + b"\xff" * 100])
def test_a_file_that_is_no_library_has_no_traits(tmp_path, content):
    (tmp_path / "lib.so").write_bytes(content)
    assert traits_of(str(tmp_path / "lib.so")) == NativeTraits()


def test_torch_and_all_that_it_loads_are_no_other_user_until_one_is_loaded(tmp_path):
    script = f"""
import ctypes, torch
from placement_checks.observe.probe import native_libraries
torch.cuda.set_device(0)
ctypes.CDLL({build(tmp_path, "libnvjpeg.36e11081.so.13", KERNELS)!r})  # as torchvision's wheel has it
assert not any(native_libraries.loaded())
ctypes.CDLL({build(tmp_path, "libown.so", KERNELS)!r})
assert native_libraries.loaded().uses_cuda_alone
assert not native_libraries.has_other_driver()
ctypes.CDLL({build(tmp_path, "libGLX_nvidia.so.0", "")!r})
assert native_libraries.has_other_driver()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
