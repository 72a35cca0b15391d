"""Speeds up the import of a large library in a scenario. A watched job never comes here.

Ray Tune and torch each make hundreds of thousands of objects as they are imported, and all of those stay. Python's
garbage collector walks them again and again meanwhile, which takes a third of torch's time to import. A scenario's
driver and the built-in trainable use this module, since a short run consists mostly of those imports.
"""

import gc
import importlib
import sys


def load(module: str) -> None:
    """Import a module with the collector paused. All garbage, the user's included, is still collected later."""
    if module in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module(module)
        # Together, these move every object to the oldest generation, which the collector seldom walks.
        gc.freeze()
        gc.unfreeze()
    finally:
        gc.enable()
