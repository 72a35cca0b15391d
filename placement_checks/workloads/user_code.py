"""Imports the user's functions and classes that a scenario names, for the workloads that run them."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from placement_checks.errors import UsageError
from placement_checks.scenario import Target


def load(target: Target) -> Any:
    """Returns the user's function or class. Raises `UsageError` if its module fails or lacks it."""
    try:
        module = _from_file(target.file) if target.file else importlib.import_module(str(target.module))
        return getattr(module, target.name)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{target.text} cannot be loaded: {type(error).__name__}: {error}") from error


def _from_file(file: Path) -> ModuleType:
    """Imports a file by its name if that finds it, so that each worker imports it afresh, as under a script.

    Any other file is loaded under a made-up name, and its code reaches the workers in pickles.
    """
    by_name = None if "." in file.stem or file.stem == "__main__" else importlib.util.find_spec(file.stem)
    if by_name and by_name.origin and Path(by_name.origin).resolve() == file.resolve():
        return importlib.import_module(file.stem)

    import ray.cloudpickle

    name = f"scenario_code_{abs(hash(file))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])  # workers could not import that name
    return sys.modules[name]
