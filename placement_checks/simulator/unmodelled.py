"""Notices code that looks for the driver in a way that the simulator cannot answer, as XGBoost and JAX do.

Such code goes on without a GPU, so the run could pass for the wrong reason. The probe asks the `lookout` for news, and
records a gap in the evidence, which makes the run inconclusive.

Native code asks the dynamic loader for libcuda. First on the loader's path is a link to one of the asking process's own
descriptors, a *marker* that is no library. The loader reads it and gives up, and the marker's access time shows it.
A program that is not Python has no marker, so the next link on the path leads to that of the Python that started it.

A gap is a span of time in which the use of a GPU was not observed.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

FOLDER = "markers"
_DESCRIPTOR = 1000  # the same in every process, out of the way, and below the usual limit
_NAMES = ("libcuda.so", "libcuda.so.1")
# These mention CUDA, but are simulated or ask on behalf of others.
_INNOCENT_PACKAGES = ("torch", "triton", "nvidia")
_INNOCENT_FILES = ("libcu", "libnv", "libnccl")


def link(folder: str, process: int | str = "self") -> None:
    """Makes `folder` lead the loader to a process's marker; by default to that of whichever process asks."""
    if not os.path.isdir(folder):
        os.mkdir(folder)
    for name in _NAMES:
        path = os.path.join(folder, name)
        if not os.path.islink(path):
            os.symlink(f"/proc/{process}/fd/{_DESCRIPTOR}", path)


class Lookout:
    """Keeps the first look for a driver in this process that the simulator could not answer.

    One is enough: a library asks only once, and then does without a GPU for good. `install` calls `watch` as the
    process starts, has `forked` called in each child, and routes the loading of libraries through `aside`. The
    simulated libcuda calls `note` for a function that it lacks. The probe polls `news`.
    """

    def __init__(self) -> None:
        self._marker: os.stat_result | None = None
        self._loading = 0
        self._look: tuple[float, str | None] | None = None
        self._is_reported = False

    @property
    def is_watching(self) -> bool:
        return self._marker is not None

    def watch(self, machine_folder: str) -> None:
        """Makes this process's marker, and adds its link to the loader's path for the programs that it starts."""
        shared = os.path.join(machine_folder, FOLDER)
        path = [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.dirname(entry) != shared]
        if shared not in path or not os.path.isdir(shared) or os.path.lexists(f"/proc/self/fd/{_DESCRIPTOR}"):
            return
        own = os.path.join(shared, str(os.getpid()))
        try:
            self._make_marker()
            link(own, os.getpid())
        except OSError:  # the limit on descriptors is very low, or the folder is another user's
            return
        path.insert(path.index(shared) + 1, own)
        os.environ["LD_LIBRARY_PATH"] = ":".join(path)

    def forked(self) -> None:
        """Starts afresh in a forked child, with a marker of its own."""
        self._loading, self._look, self._is_reported = 0, None, False
        if self._read_marker() is not None:
            try:  # noqa: SIM105 - contextlib is slow to import
                self._make_marker()
            except OSError:  # out of descriptors, so it shares its parent's marker
                pass

    def note(self, library: str | None, at: float | None = None) -> None:
        """Records a look, unless there has been one. `library` is None if it is not known who looked."""
        self._look = self._look or (at or time.monotonic(), library)

    def aside(self, file: str | None, load: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Calls `load`, which loads the library in `file`, and does not count a look that is made meanwhile.

        Some libraries look as they load. That is no use of a GPU, unless they then fail to load.
        """
        self._check()
        self._loading += 1
        try:
            return load(*arguments, **keywords)
        except (ImportError, OSError):
            if file and self._read_marker():
                self.note(_package_of(file))
            raise
        finally:
            if self._read_marker():
                os.utime(_DESCRIPTOR, (0, 0))
            self._loading -= 1

    def news(self) -> tuple[float, str] | None:
        """Returns the look, once: its time by the monotonic clock, and a reason that names the library."""
        if self._is_reported:
            return None
        self._check()
        if self._look is None:
            return None
        at, library = self._look
        who = library or " or ".join(_libraries_that_know_cuda()) or "native code"
        # Naming takes long, and the worker may be ended before a polling thread is through with it. So the look goes to
        # whichever thread has the name first, and a task that ends meanwhile cannot leave without it.
        if self._is_reported:
            return None
        self._is_reported = True
        return at, f"{who} looked for a GPU in a way that the simulator does not model"

    def _check(self) -> None:
        """Notes a look if the marker has been read, other than by a library that is being loaded."""
        read_at = self._read_marker() if self._loading <= 0 else None
        if read_at:
            self.note(None, time.monotonic() - max(0, time.time() - read_at))

    def _make_marker(self) -> None:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("not-a-driver")
        else:  # conda builds its Pythons for a C library that lacks it
            descriptor = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
        try:
            os.write(descriptor, b"\0")
            os.utime(descriptor, (0, 0))
            os.dup2(descriptor, _DESCRIPTOR, inheritable=False)
            self._marker = os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def _read_marker(self) -> float | None:
        """Returns the marker's access time, which is 0 until it is read.

        Returns None if there is no marker, as after code that daemonises has closed it.
        """
        try:
            status = os.fstat(_DESCRIPTOR)
        except OSError:
            return None
        return status.st_atime if self._marker and os.path.samestat(status, self._marker) else None


lookout = Lookout()


def _libraries_that_know_cuda() -> Iterator[str]:
    """Yields the loaded packages that could have looked, since the loader does not say who asked."""
    import mmap

    with open("/proc/self/maps", "rb") as maps:
        files = {os.fsdecode(line.split(None, 5)[-1].strip()) for line in maps if b".so" in line}
    passed_over = set(_INNOCENT_PACKAGES)
    for file in sorted(filter(os.path.isfile, files), key=os.path.getsize):
        package = _package_of(file)
        if package not in passed_over and not package.startswith(_INNOCENT_FILES) and os.access(file, os.R_OK):
            with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
                if content.find(b"cuInit\0") >= 0 or content.find(b"libcudart") >= 0:
                    passed_over.add(package)
                    yield package


def _package_of(file: str) -> str:
    """Returns the name of the package that holds a file, or else the file's own name."""
    file = os.path.realpath(file)
    _, is_installed, inside = file.rpartition("-packages/")  # it may be linked to from the import path
    if not is_installed:
        roots = (os.path.realpath(entry) + os.sep for entry in sys.path)
        root = max(filter(file.startswith, roots), key=len, default=None)
        inside = file.removeprefix(root) if root else os.path.basename(file)
    return inside.partition(os.sep)[0].removesuffix(".libs")
