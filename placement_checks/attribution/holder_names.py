"""Numbers the holders that have no name of their own, so that every view of a run spells them alike.

Assembly, `inspect`, the findings during a run and attribution itself each name holders through this. A holder is a Tune
trial, or an actor or task with a GPU.
"""

import re
from collections import Counter

from placement_checks.evidence.model import Holder

_TRIAL_ID = re.compile(r"_(?:[0-9a-f]{5}_\d{5,}|[0-9a-f]{8}|[0-9a-f]{5})$")
"""The end of a trial's name, where a look from outside does not know its id."""


def name_of_kind(holder: Holder) -> str:
    """The name of the actor, task or trainable. Tune names a trial after its trainable and its id."""
    if holder.kind != "trial":
        return holder.group
    trainable = holder.name.rpartition(f"_{holder.id}")[0]
    ending = None if trainable else _TRIAL_ID.search(holder.name)
    return holder.name[: ending.start()] if ending else trainable


class HolderNames:
    """Names the actors and tasks outside Tune, as `Model[0]` and `Model[1]`, in the order in which it is asked."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()
        self._own: set[str] = set()

    def next(self, role: str, own_name: str | None = None) -> str:
        """An actor with a name of its own keeps it. If an earlier one has had that name, it is numbered too."""
        number = self._taken[role]
        self._taken[role] += 1
        if own_name:
            is_taken = own_name in self._own
            self._own.add(own_name)
            return self.next(own_name) if is_taken else own_name
        return f"{role}[{number}]"
