"""Keeps the processes of a run in the same mode of authentication as their Ray.

If `RAY_AUTH_MODE` is unset, Ray 2.59 and 2.60 choose the mode in each process. They turn tokens on for a new cluster,
and for one that `ray.init` has found by itself, but not for an address that they were given. This package often gives
an address where the user gave none, and would then be refused. On other releases, nothing here has an effect.
"""

import os

from placement_checks.ray_internals import names
from placement_checks.ray_internals.conventions import AUTH_MODE_VARIABLE


def authenticate_as_if_found() -> None:
    """Choose this process's mode as `ray.init("auto")` would. Call it before joining an address found that way."""
    is_address_given = os.environ.get("RAY_ADDRESS", "") not in ("", "auto")
    if not is_address_given and names.USE_AVAILABLE_TOKEN.exists():
        names.USE_AVAILABLE_TOKEN.get()(warn_if_disabled=False)


def authentication_variables() -> dict[str, str]:
    """What another process needs in its environment to join, by address, the Ray that this process has joined."""
    mode = os.environ.get(AUTH_MODE_VARIABLE)  # where Ray keeps its choice
    return {} if mode is None else {AUTH_MODE_VARIABLE: mode}
