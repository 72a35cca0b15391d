"""Speeds up work on all the evidence of a run at once, such as loading, judging or comparing it."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turns the garbage collector off for a block or, as a decorator, for a function.

    Large evidence has millions of objects and no garbage, and the collector would walk it again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
