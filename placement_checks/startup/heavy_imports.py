"""Speeds up the import of a large library, in a process that runs this package's code rather than the user's.

Ray Tune and torch each make hundreds of thousands of objects as they are imported, and all of those stay. Python's
garbage collector walks them again and again meanwhile, which takes a third of torch's time to import. A scenario's
driver and the built-in trainable use this module, since a short run consists mostly of those imports.
"""

import gc
import importlib
import sys


def load(module: str) -> None:
    """Import a module with the collector paused, and keep what then exists out of later collections."""
    if module in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()
