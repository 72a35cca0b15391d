"""Presents Python functions as a shared library that `ctypes` has loaded. The simulated libcuda and NVML are built so.

Calls really pass through C, so a caller's `argtypes`, `restype` and pointers work as they do on the real library.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

_UNKNOWN_ERROR = 999  # the same in NVML and in CUDA


class Export(NamedTuple):
    """One function of a library, with its C signature."""

    function: Callable[..., int]
    argument_types: tuple[Any, ...] = ()
    result_type: Any = ctypes.c_int


class _CallOutcome(threading.local):
    """How the callback that this thread last called has ended. The callback writes it, and `_Function` reads it."""

    finished = False
    interruption: BaseException | None = None


_outcome = _CallOutcome()


class _Function(ctypes._CFuncPtr):  # type: ignore[name-defined,misc]
    """A symbol of a library, as its caller holds it. Calling it goes through C to the callback."""

    _flags_ = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]
    _restype_ = ctypes.c_int

    def __call__(self, *arguments: Any) -> Any:
        # ctypes drops an exception that leaves a callback and returns junk, which could read as success.
        _outcome.finished = False
        result = super().__call__(*arguments)
        interruption, _outcome.interruption = _outcome.interruption, None
        if interruption is not None:
            raise interruption
        return result if _outcome.finished else _UNKNOWN_ERROR


def _callback(export: Export) -> Any:
    """Returns a C function pointer for an export. An exception cannot cross C, so it is left in `_outcome`."""

    def call(*arguments: Any) -> int:
        try:
            result = export.function(*arguments)
        except OSError:  # the machine's folder is gone or unwritable
            result = _UNKNOWN_ERROR
        except BaseException as interruption:  # what a signal handler raises, say
            _outcome.interruption = interruption
            return 0
        _outcome.finished = True
        return result

    return ctypes.CFUNCTYPE(export.result_type, *export.argument_types)(call)


class Library(ctypes.CDLL):
    """A simulated shared library. It looks symbols up with `find`, which gives None for one that does not exist."""

    def __init__(self, name: str, find: Callable[[str], Export | None]) -> None:
        self._name = name
        self._find = find

    @property
    def _handle(self) -> int:  # type: ignore[override]
        """A null handle. Native code wants it in order to look symbols up itself, and will find none.

        So asking for it counts as a look-up of a missing symbol.
        """
        self._find("")
        return 0

    def __getitem__(self, name: str) -> Any:
        export = self._find(name)
        if export is None:
            raise AttributeError(f"{self._name}: undefined symbol: {name} (the simulated driver does not model it)")
        callback = _callback(export)
        function = _Function(ctypes.cast(callback, ctypes.c_void_p).value)
        function.__name__ = name
        function.keep_alive = callback
        return function


def write_string(address: int, capacity: int, text: str) -> None:
    """Copies `text` into a C buffer, cut to fit."""
    content = text.encode()[: capacity - 1] + b"\0"
    ctypes.memmove(address, content, len(content))
