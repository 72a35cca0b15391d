"""The rows of reserved, assigned, visible and used."""

from typing import NamedTuple

from placement_checks.checks.result import Result, Row, Verdict
from placement_checks.report.html.blame import Blame, Worker


class Fact(NamedTuple):
    row: Row
    named_by: dict[str, Verdict]

    @property
    def strays(self) -> bool:
        """Not said of a stranger or of an unknown assignment, about which the judge has only doubts."""
        only_doubted = set(self.named_by.values()) == {"inconclusive"}
        return self.row.device is not None and self.row.device not in self.row.assigned and not only_doubted


def facts(result: Result, blame: Blame) -> list[Fact]:
    """Those that findings name come first, then those whose use and assignment differ."""
    rows = list(result.placements)
    listed = {(Worker.of_row(row), row.device) for row in rows}
    for row in (row for check in blame.checks for finding in check.findings for row in finding.rows):
        if (key := (Worker.of_row(row), row.device)) not in listed:
            listed.add(key)
            rows.append(row)
    found = (Fact(row, blame.named.get(Worker.of_row(row), {})) for row in rows)
    return sorted(found, key=lambda it: ("fail" not in it.named_by.values(), not it.named_by, not it.strays))
