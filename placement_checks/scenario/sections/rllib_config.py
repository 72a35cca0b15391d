"""Reads the parts of an RLlib config that are more than data: amounts of resources, and the user's classes.

The `tune:` section uses it when `run` is an RLlib algorithm.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from placement_checks.scenario.reading.problems import KeyPath, Problem
from placement_checks.scenario.sections.search import leaves, parameter_of
from placement_checks.scenario.values.data import unquote
from placement_checks.scenario.values.scalars import read_amount
from placement_checks.scenario.values.targets import MODULE_TARGET, Target, read_target

_ENV_PARAMETERS = (("env",), ("evaluation_config", "env"))
_AMOUNT_PREFIXES = ("num_gpus", "num_cpus")


def with_settings_read(value: Any, problems: list[Problem], path: KeyPath = ()) -> Any:
    """Returns a copy of a config as written, in which RLlib's own settings are read by what they are.

    Those are the keys of the config and of its `evaluation_config`. None of them wants a number as text, and RLlib
    would take `"false"` for true, so such quotes come off. Amounts may be fractions such as `1/8`.
    """
    if isinstance(value, Mapping):
        return {key: with_settings_read(item, problems, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_settings_read(item, problems, (*path, index)) for index, item in enumerate(value)]
    *parents, name = parameter_of(path) or ("",)
    if parents not in ([], ["evaluation_config"]):
        return value
    if not str(name).startswith(_AMOUNT_PREFIXES) or value is None or value == "auto":
        return unquote(value)
    try:
        amount = read_amount(value)
    except ValueError as error:
        problems.append(Problem(path, str(error)))
        return None
    return int(amount) if amount.is_integer() else amount


def find_targets(config: dict[str, Any], folder: Path, problems: list[Problem]) -> dict[KeyPath, Target]:
    """Returns the strings of a config that name the user's code, as targets by their paths."""
    targets = {}
    for path, value in leaves(config):
        if isinstance(value, str) and _names_code(value, is_env=parameter_of(path) in _ENV_PARAMETERS):
            try:
                targets[path] = read_target(value, folder)
            except ValueError as error:
                problems.append(Problem(path, str(error)))
    return targets


def _names_code(text: str, *, is_env: bool) -> bool:
    if ".py:" in text and "://" not in text:
        return True
    # Gymnasium's `module:Name-v0` and `module:Namespace/Name` do not end in a Python name.
    return is_env and (text.endswith(".py") or MODULE_TARGET.fullmatch(text) is not None)
