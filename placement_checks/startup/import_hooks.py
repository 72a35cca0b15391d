"""Runs a callback once a module has been imported, without importing it.

The probe and the simulator hook Ray, torch and others in this way, so that a process which never imports those pays
nothing. The probe's callbacks are hooks like those of `wrapping`: a failure is recorded, and the job's import goes on.
"""

import _thread
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from placement_checks.startup import wrapping

Callback = Callable[[ModuleType], None]


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, and runs the callbacks after that."""

    def __init__(self, loader: Any, name: str, callbacks: list[Callback]) -> None:
        self._loader = loader
        self._name = name
        self._callbacks = callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)  # a copy is asked before it has attributes

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader  # so that no trace of this stand-in stays in the module
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            wrapping.hide_own_frames(error)
            raise
        for callback in self._callbacks:
            _notify(self._name, callback, module)


class _HookingFinder:
    """The first finder on `sys.meta_path`. It lets the others find a module, and wraps the loader that they give."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callback]] = {}
        """The callbacks that were given to `when_imported`, by module."""
        self.notices: dict[str, list[Callable[[], None]]] = {}
        """The callbacks that were given to `when_sought`, by module."""
        self._searches: set[tuple[int, str]] = set()
        """The searches under way, by thread and module. This finder asks every finder, itself among them, and another
        tool's finder may do the same."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for notice in self.notices.pop(name, ()):
            _notify(name, notice)
        search = _thread.get_ident(), name
        if name not in self.callbacks or search in self._searches:
            return None
        try:
            self._searches.add(search)
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searches.discard(search)
        # A plain folder of that name has no loader.
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec.loader, name, self.callbacks[name])  # type: ignore[assignment]
        return spec


_finder = _HookingFinder()


def when_imported(name: str, callback: Callback) -> None:
    """Calls `callback(module)` as the import of `name` ends, or at once if it has been imported."""
    if name in sys.modules:
        _notify(name, callback, sys.modules[name])
        return
    _finder.callbacks.setdefault(name, []).append(callback)
    _listen()


def when_sought(name: str, notice: Callable[[], None]) -> None:
    """Calls `notice()` as the import of `name` begins, and so even if that fails."""
    _finder.notices.setdefault(name, []).append(notice)
    _listen()


def _notify(name: str, callback: Callable[..., None], *arguments: ModuleType) -> None:
    """Runs a callback, under a guard if it is the probe's."""
    # The simulator is the job's driver, not its observer: if it fails, the job must not go on to real cards. And
    # without a probe nobody would hear of a failure.
    is_simulators = str(getattr(callback, "__module__", "")).startswith(wrapping.SIMULATOR_MODULES)
    if is_simulators or not wrapping.are_faults_recorded():
        callback(*arguments)
    else:
        wrapping.observe(f"the import of {name}", callback, *arguments)


def _listen() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
