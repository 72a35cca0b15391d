"""Numbers the holders that have no name of their own, so that every view of a run spells them alike.

Assembly, `inspect`, the findings during a run and attribution itself each name holders through this. A holder is a Tune
trial, or an actor or task with a GPU.
"""

from collections import Counter


class HolderNames:
    """Names the actors and tasks outside Tune, as `Model[0]` and `Model[1]`, in the order in which it is asked."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def next(self, role: str) -> str:
        number = self._taken[role]
        self._taken[role] += 1
        return f"{role}[{number}]"
