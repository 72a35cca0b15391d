"""The exit statuses of a scenario and of the command, and which of several is the worst."""

from collections.abc import Iterable

from placement_checks.errors import UsageError

PASS, FAIL, BAD_USAGE, INCONCLUSIVE, HARNESS_ERROR = range(5)

_WORST_LAST = (PASS, INCONCLUSIVE, FAIL, BAD_USAGE, HARNESS_ERROR)


def worst(statuses: Iterable[int]) -> int:
    """Returns the status of a command that ran several scenarios. One that ran none is inconclusive."""
    return max(statuses, key=_WORST_LAST.index, default=INCONCLUSIVE)


def of_error(error: BaseException | None) -> int:
    """Returns the status of a scenario or a command that an error stopped."""
    return BAD_USAGE if isinstance(error, UsageError) else HARNESS_ERROR
