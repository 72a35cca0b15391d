"""Tells from the shared libraries that a process has loaded whether code other than torch's can reach its GPUs.

`allocator` asks, because such code can use a context without a trace in torch's figures, or can make those unsafe to
read. A list of package names would miss the next library, so each file's ELF tables are read instead: whether it
carries kernels, what it links against, and which of torch's functions it calls. That takes a few small reads a file.
"""

import errno
import functools
import os
import re
import struct
from typing import BinaryIO, NamedTuple

from placement_checks.gpu import loader
from placement_checks.startup import wrapping

NVIDIA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas\w*|cudnn\w*|cufft\w*|cufile\w*|cupti|curand|cusolver\w*|cusparse\w*|nccl)[.-]"
    r"|libnv(idia|rtc|JitLink|shmem|perf|ToolsExt|jpeg|fatbin|comp|blas)|lib(npp\w*|cutensor\w*)[.-]"
)
"""The file names of the driver and of CUDA's toolkit. They do nothing until some other library calls them."""

_OTHER_DRIVERS = ("libEGL_nvidia.so.0", "libGLX_nvidia.so.0", "libnvcuvid.so.1", "libnvidia-opencl.so.1")
"""NVIDIA's drivers for OpenGL, Vulkan, video and OpenCL."""
_TORCHS_OWN = re.compile(r"/(torch/lib|triton|cuda/bindings)/|/lib(torch|c10)\w*\.so")
_LINKS_TO_CUDA = re.compile(rb"\0lib(cuda|cudart|cublas|cudnn|nvrtc)[-.\w]*\.so[.\d]*\0")
_HOOKS_ALLOCATOR = re.compile(rb"CUDAPluggableAllocator|attachAllocatorTraceTracker")
_LIBRARY_NAME = re.compile(r"\.so(\.[^/]*)?$")
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_FILE_HEADER = struct.Struct("<40xQ12xHH")
"""Where the section headers begin, how many there are, and which of them holds the sections' names."""
_SECTION_HEADER = struct.Struct("<I20xQQ24x")
"""Where its name begins among the names, and its own offset and size."""


class NativeTraits(NamedTuple):
    """What some native code can do."""

    uses_cuda_alone: bool = False
    """It can put things on a GPU without torch's allocator."""
    hooks_allocator: bool = False
    """It can have torch's allocator call it back."""


def loaded() -> NativeTraits:
    """Returns the traits of all libraries in this process together, torch's own and NVIDIA's aside."""
    # What is preloaded stands between other code and the driver, as a profiler or a memory limiter does.
    preloaded = {os.path.basename(os.path.realpath(path)) for path in re.split("[: ]", os.getenv("LD_PRELOAD", ""))}
    libraries = []
    for path in _mapped_libraries():
        name = os.path.basename(path)
        if not (name in preloaded or NVIDIA_LIBRARY.match(name) or _TORCHS_OWN.search(path)):
            libraries.append(traits_of(path))
    return NativeTraits(
        uses_cuda_alone=any(traits.uses_cuda_alone for traits in libraries),
        hooks_allocator=any(traits.hooks_allocator for traits in libraries),
    )


def has_other_driver() -> bool:
    """Whether NVIDIA's driver for OpenGL, Vulkan, video or OpenCL is loaded in this process. This loads none."""
    return any(map(loader.is_loaded, _OTHER_DRIVERS))


@functools.cache
def traits_of(path: str) -> NativeTraits:
    """Returns the traits of one library. A file that is gone, or is no library, has none.

    Raises `OSError` if no descriptor is free.
    """
    try:
        with open(path, "rb") as file:
            sections = _sections(file)
            linked_names = _read(file, *sections[b".dynstr"])
    except (OSError, LookupError, ValueError, OverflowError, struct.error) as error:
        wrapping.pass_on_if_the_jobs(error)
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # or the answer would be kept
        return NativeTraits()
    if b"\0libc10" in linked_names:  # an extension of torch, which works on torch's tensors
        return NativeTraits(hooks_allocator=bool(_HOOKS_ALLOCATOR.search(linked_names)))
    return NativeTraits(uses_cuda_alone=b".nv_fatbin" in sections or bool(_LINKS_TO_CUDA.search(linked_names)))


def _sections(file: BinaryIO) -> dict[bytes, tuple[int, int]]:
    """Returns the offset and size of each section of an ELF file, by name."""
    header = file.read(_FILE_HEADER.size)
    if not header.startswith(_ELF_64_LITTLE_ENDIAN):
        return {}
    start, count, names_index = _FILE_HEADER.unpack(header)
    headers = list(_SECTION_HEADER.iter_unpack(_read(file, start, count * _SECTION_HEADER.size)))
    names = _read(file, *headers[names_index][1:])
    return {names[name : names.index(0, name)]: (offset, size) for name, offset, size in headers}


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _mapped_libraries() -> set[str]:
    """Returns the paths of the libraries whose code is mapped.

    Files of data are left out, since to open and close one would drop the job's own locks on it.
    """
    with open("/proc/self/maps", errors="replace") as maps:
        mappings = (line.rstrip("\n").split(maxsplit=5) for line in maps if ".so" in line)
        return {fields[-1] for fields in mappings if "x" in fields[1] and _LIBRARY_NAME.search(fields[-1])}
