"""Workloads that open their contexts through libcuda, which spares each worker the import of torch."""

import _ctypes
import contextlib
import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path


def open_context(config=None):
    """On a side thread that lives on, as under a function trainable."""
    opened = threading.Event()

    def hold():
        cuda = ctypes.CDLL("libcuda.so.1")
        statuses.extend([cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)])
        opened.set()
        threading.Event().wait()

    statuses = []
    threading.Thread(target=hold, daemon=True).start()
    opened.wait()
    assert statuses == [0, 0]


def hold_until_told(config):
    """Starts a daemon, writes a file named after its PID into `config["signals"]`, and waits there for `go`."""
    open_context()
    code = "import os, time; os.fork() or time.sleep(300)"
    subprocess.run([sys.executable, "-c", code], start_new_session=True, check=True)
    signals = Path(config["signals"])
    (signals / f"{os.getpid()}.pid").touch()
    while not (signals / "go").exists():
        time.sleep(0.05)


def look_natively():
    """As XGBoost does, it asks the dynamic loader for the driver and goes on without one."""
    with contextlib.suppress(OSError):
        _ctypes.dlopen("libcuda.so.1")
