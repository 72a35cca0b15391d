"""Which releases of Ray can be observed, and the few differences between them that only a version number shows.

`--ray`, `bisect` and the planner ask before a run. The probe asks as a watched job turns to Ray Train or RLlib.
"""

import sys
from collections.abc import Callable

from placement_checks.errors import HarnessError
from placement_checks.ray_internals import names
from placement_checks.startup.import_hooks import when_imported, when_sought
from placement_checks.startup.wrapping import before, observe

OLDEST = "2.31.0"
OLDEST_WITH_LIBRARIES = "2.44.0"
"""The oldest release whose Train and RLlib can be judged."""
_NEWEST_KNOWN = [2, 61]


def has_libraries(version: str) -> bool:
    """Whether the Train and RLlib of this release can be judged."""
    return _minor(version) >= _minor(OLDEST_WITH_LIBRARIES)


def splits_bundles() -> bool:
    """Whether the imported Ray places a bundle such as 1.5 GPUs. The rule is in native code, where no name shows it."""
    return _minor(sys.modules["ray"].__version__) < [2, 61]


def is_known() -> bool:
    """Whether the imported Ray is no newer than the newest that this package has been tested with."""
    return _minor(sys.modules["ray"].__version__) <= _NEWEST_KNOWN


def require_library(library: str) -> None:
    """Raise `HarnessError` if the Ray that has been imported is too old for the library, Train or RLlib."""
    refusal = _refusal(library)
    if refusal:
        raise HarnessError(refusal)


def on_old_library(callback: Callable[[str], None]) -> None:
    """Report, in a sentence, that this process turns to a Train or an RLlib that cannot be judged."""

    def refuse(library: str) -> None:
        callback(_refusal(library) or "")

    def watch_for_them(_: object) -> None:
        if not has_libraries(sys.modules["ray"].__version__):
            # Tune imports Train, so there it takes a trainer. An old RLlib may well fail to import.
            when_sought("ray.rllib", lambda: observe("RLlib", refuse, "RLlib"))
            for name in names.TRAINERS:
                name.hook(before, lambda: refuse("Ray Train"))

    when_imported("ray", watch_for_them)


def _refusal(library: str) -> str | None:
    version = sys.modules["ray"].__version__
    if has_libraries(version):
        return None
    return (
        f"{library} can be judged only on Ray {OLDEST_WITH_LIBRARIES} or later, and this is Ray {version}."
        f" Upgrade Ray, or run with --ray {OLDEST_WITH_LIBRARIES}."
    )


def _minor(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]
