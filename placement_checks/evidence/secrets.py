"""Keeps a scenario's secrets out of its evidence, which people attach to bug reports."""

import re
from typing import Any

MASKED = "<masked>"

_PLACEMENT_VARIABLE = re.compile(r"(CUDA|NVIDIA|PYTORCH|RAY)_\w+")
_SECRET_KEY = re.compile(r"secret|passw|credential|(^|[_.-])(token|auth|(api|access|private)_?key)($|[_.-])", re.I)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def without_secrets(value: Any, key: str = "") -> Any:
    """A scenario's document, with the values of secret-looking keys and of unrelated variables masked."""
    if _SECRET_KEY.search(key) and isinstance(value, str | dict | list):
        return MASKED
    if isinstance(value, dict):
        holds_variables = key in ("env", "env_vars") and all(isinstance(item, str) for item in value.values())
        return {
            name: MASKED if holds_variables and not _PLACEMENT_VARIABLE.fullmatch(name) else without_secrets(item, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return _PASSWORD_IN_URL.sub(MASKED, value) if isinstance(value, str) else value
