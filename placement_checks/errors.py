"""The errors that this package raises on purpose. Their messages are written for the user.

The command and the pytest plugin print them without a traceback.
"""

import re


class PlacementChecksError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(PlacementChecksError):
    """The user's input is wrong: a scenario, an evidence file or an option."""


class HarnessError(PlacementChecksError):
    """The machine or the harness cannot do its job, so nothing can be said about placement."""


class UnmetError(PlacementChecksError):
    """The GPUs work, but are not the ones that the scenario needs. The scenario is skipped, with this reason."""


def without_colours(text: str) -> str:
    """Removes a terminal's escape sequences, with which Ray colours its errors.

    The probe uses this too, and may import no library into the user's process.
    """
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", text)
