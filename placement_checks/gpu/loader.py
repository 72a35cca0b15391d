"""Asks the dynamic loader, for the probe, whether this process has a shared library, without loading it."""

import ctypes
import os

# CDLL lets go of the GIL, which `ctypes.CDLL(name)` itself would keep while it waits for the loader's lock. A thread of
# the job may hold that lock, and want the GIL for a library's constructor.
_dlopen = ctypes.CDLL(None).dlopen
_dlopen.argtypes, _dlopen.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p

# The `resource` module would do, but a file of that name beside the user's script would be imported in its place.
_getrusage = ctypes.PyDLL(None).getrusage
_usage = (ctypes.c_long * 32)()
_OWN_PROCESS, _MINOR_FAULTS = 0, 8
"""`RUSAGE_SELF`, and the place of `ru_minflt` among the fields of `struct rusage`."""

_faults_when_missed: dict[str, int] = {}
"""By library, the process's count of page faults just before it was last looked for in vain."""
os.register_at_fork(after_in_child=_faults_when_missed.clear)


def is_loaded(name: str) -> bool:
    """Whether the library is loaded in this process.

    The loader searches the disk before it says no, which is too slow to repeat for every task. Native code can load a
    library at any time, with no sign in Python. But it cannot do so without touching new pages, so the search is only
    repeated after a page fault. Some sandboxes count none, and there it always is.
    """
    faults = 0 if _getrusage(_OWN_PROCESS, _usage) else _usage[_MINOR_FAULTS]
    if faults and faults == _faults_when_missed.get(name):
        return False
    if _dlopen(name.encode(), os.RTLD_NOLOAD | os.RTLD_LAZY):
        return True
    _faults_when_missed[name] = faults
    return False
