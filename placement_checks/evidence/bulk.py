"""Speeds up work on all the evidence of a run at once, such as loading, judging or comparing it."""

import contextlib
import gc
from collections.abc import Callable, Iterator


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


@contextlib.contextmanager
def kept_until_exit() -> Iterator[Callable[[object], None]]:
    """For a command that is about to exit. What is passed to the yielded function is never freed, nor looked at again.

    Freeing large evidence object by object takes a tenth as long as judging it, and the exit frees it all at once.
    """
    kept: list[object] = []
    kept.append(kept)  # a cycle, which only the collector could free
    with collector_paused():
        yield kept.append
        gc.freeze()
