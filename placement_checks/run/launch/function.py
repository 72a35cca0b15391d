"""Carries a function to a process of its own, and its value back."""

import contextlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from placement_checks.errors import UsageError

_CALL, _VALUE = "call.pickle", "value.pickle"


def pack(function: Callable[[], Any], folder: Path) -> None:
    from ray import cloudpickle

    with contextlib.ExitStack() as undo:
        module = sys.modules.get(getattr(function, "__module__", ""))
        # A test's module can seldom be imported by its name.
        if module and module.__name__ not in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            (folder / _CALL).write_bytes(cloudpickle.dumps(function))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(f"The function cannot be sent to the observed process: {error}") from error


def value(folder: Path) -> Any:
    """None if the function did not return."""
    return pickle.loads((folder / _VALUE).read_bytes()) if (folder / _VALUE).exists() else None


def main() -> None:
    from ray import cloudpickle

    folder = Path(sys.argv.pop())
    returned = pickle.loads((folder / _CALL).read_bytes())()
    (folder / _VALUE).write_bytes(cloudpickle.dumps(returned))
