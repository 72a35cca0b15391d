"""Hooks on other people's functions."""

import functools
import os
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Call `replacement(original, *arguments)` in its place."""
    original = getattr(owner, name, None)
    if original is None:
        return  # not every build of torch has every function; for Ray's, `Name.hook` has made sure of it

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return replacement(original, *arguments, **keywords)

    setattr(owner, name, wrapper)


def around_os(**replacements: Callable[..., Any]) -> None:
    """The same for functions of `os`, which stay what pickle and `os.supports_fd` take them for."""
    for name, replacement in replacements.items():
        takes_descriptors = getattr(os, name) in os.supports_fd
        around(os, name, replacement)
        getattr(os, name).__module__ = "os"
        if takes_descriptors:
            os.supports_fd.add(getattr(os, name))


def before(owner: Any, name: str, observer: Callable[[], None]) -> None:
    def observed(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        observe(name, observer)
        return original(*arguments, **keywords)

    around(owner, name, observed)


def before_first(owner: Any, name: str, observer: Callable[[], None]) -> None:
    """The same for the first call alone, at which the original is put back."""

    def observed(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if getattr(getattr(owner, name), "__wrapped__", None) is original:
            setattr(owner, name, original)
        observe(name, observer)
        return original(*arguments, **keywords)

    around(owner, name, observed)


def after(owner: Any, name: str, observer: Callable[..., None]) -> None:
    """Call `observer(result, *arguments)` after each call."""

    def observed(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        observe(name, observer, result, *arguments, **keywords)
        return result

    around(owner, name, observed)


def observe(hook: str, observer: Callable[..., None], /, *arguments: Any, **keywords: Any) -> None:
    """An observer's failure is recorded, and never reaches the code that it observes."""
    try:
        observer(*arguments, **keywords)
    except Exception as error:
        pass_on_if_the_jobs(error)
        for report in _fault_reporters:
            report(f"the hook on {hook} failed: {error!r}")


def pass_on_if_the_jobs(error: Exception) -> None:
    """Raises an error again if a signal handler raised it. Python runs those anywhere, even in the midst of a hook."""
    import signal

    codes = set()
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        function: Any = getattr(handler, "func", handler)  # through a partial
        codes.add(getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None))
    traceback = error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code in codes:
            raise error
        traceback = traceback.tb_next


_fault_reporters: list[Callable[[str], None]] = []
on_fault = _fault_reporters.append
