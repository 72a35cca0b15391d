"""Remembers which findings the user has been told of while the looks go on, for `inspect` and the Tune callback."""

from placement_checks.checks import catalogue
from placement_checks.checks.result import Sign


class Told:
    """The findings that have been told. No message is part of a key, as a time or a size in it can grow."""

    def __init__(self) -> None:
        self._last_found: dict[object, float] = {}

    def is_news(self, sign: Sign, at: float = 0) -> bool:
        """Says whether the finding has yet to be told, and notes that it was found at this moment."""
        check, finding = sign
        keys: set[object]
        if catalogue.check_traits(check).has_grace and (finding.subjects or finding.groups):
            # While such a fault lasts, its cause may change, a trial may get its name, and a group its first worker.
            keys = {(check, subject) for subject in finding.subjects or finding.groups}
            alike = keys | {(check, group) for group in finding.groups}
        else:
            alike = keys = {(check, finding.cause, finding.holders or tuple(str(row.pid) for row in finding.rows))}
        is_news = self._last_found.keys().isdisjoint(alike)
        self._last_found |= dict.fromkeys(keys, at)
        return is_news

    def forget(self, before: float) -> None:
        """Drops the findings that have not been found since a moment."""
        self._last_found = {key: at for key, at in self._last_found.items() if at >= before}
