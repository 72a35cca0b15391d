"""Carries a function to a process of its own, and its value back, for `watching.observe_function`.

Both travel in one file, the parcel, whose first byte says which of the two it holds. The harness (the process that the
user started) calls `pack` before the run and `value` after it. `main` is the run's script.
"""

import contextlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from placement_checks.errors import UsageError

_CALL, _VALUE = b"C", b"V"


def pack(function: Callable[[], Any], parcel: Path) -> None:
    """Write the function into the parcel. Raises `UsageError` if it cannot be pickled."""
    from ray import cloudpickle

    with contextlib.ExitStack() as undo:
        module = sys.modules.get(getattr(function, "__module__", ""))
        # A test's module can seldom be imported by its name.
        if module and module.__name__ not in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            parcel.write_bytes(_CALL + cloudpickle.dumps(function))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(f"The function cannot be sent to the observed process: {error}") from error


def value(parcel: Path) -> Any:
    """What the function returned, or None if it did not return."""
    content = parcel.read_bytes()
    return pickle.loads(content[1:]) if content.startswith(_VALUE) else None


def main() -> None:
    """Call the function in the parcel that the argument names, and put the value in its place."""
    from ray import cloudpickle

    parcel = Path(sys.argv.pop())
    returned = pickle.loads(parcel.read_bytes()[1:])()
    parcel.write_bytes(_VALUE + cloudpickle.dumps(returned))
