"""Fits rows into a table of a given width, or into a list where the terminal is too narrow for a table.

`table` is the table of reserved, assigned, visible and used that reports and bug reports show. `inspect` has columns of
its own, and uses `fitted`.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from placement_checks.checks.findings import MOST_ROWS
from placement_checks.checks.result import CheckResult, Row
from placement_checks.report.text import plain, shorten, wrap
from placement_checks.units import format_size

_HEADINGS = ("trial", "role", "PID", "reserved", "assigned", "mask", "NVML device", "memory")
_ELASTIC = (0, 1, 4, 5, 6)
"""The columns that may be cut. Numbers never are."""
_NARROWEST_CUT = 11
"""No column is cut to fewer characters than this. A table that would need that becomes a list."""
_GUTTER = "  "


class Table(NamedTuple):
    """A table that has been fitted to a width."""

    heading: str | None
    """None where it had to become a list."""
    rows: list[list[str]]
    """The lines of each row: one in a table, and perhaps several in a list."""


def table(rows: Sequence[Row], width: int, *, most: int, complete: bool = True) -> list[str]:
    """The lines of a table of the first `most` rows. `complete` says that `rows` are all that there are."""
    heading, body = fitted(_HEADINGS, [_cells(row) for row in rows[:most]], width, _ELASTIC)
    lines = [heading] if heading else []
    lines += chain.from_iterable(body)
    if len(rows) > most:
        lines.append(f"  and {'' if complete else 'at least '}{len(rows) - most:,} more")
    return lines


def is_cut_short(check: CheckResult) -> bool:
    """Whether the judge may have left out some of the check's findings, or some of a finding's rows."""
    return check.omitted > 0 or any(len(finding.rows) >= MOST_ROWS for finding in check.findings)


def fitted(headings: Sequence[str], body: Sequence[Sequence[str]], width: int, elastic: Sequence[int]) -> Table:
    """Cuts the widest of the `elastic` columns until the table fits, and makes a list if that would cut too much.

    The first two columns must say who a row is about, since they head its entry in a list.
    """
    widths = [max(map(cell_len, column)) for column in zip(headings, *body, strict=True)]
    while sum(widths) + len(_GUTTER) * len(widths) > width:
        widest = max(elastic, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_CUT:
            return Table(None, [_listed(headings, cells, width) for cells in body])
        widths[widest] -= 1
    return Table(_line(headings, widths) if body else None, [[_line(cells, widths)] for cells in body])


def _cells(row: Row) -> tuple[str, ...]:
    memory = "-" if row.memory is None else format_size(row.memory)
    mask = "unset" if row.mask is None else row.mask.strip() or "empty"
    device = row.device or "none"
    cells = (
        row.holder or "-",
        row.role,
        "-" if row.pid is None else str(row.pid),
        f"{row.reserved:.4g}",
        ",".join(row.assigned) or "-",
        mask if row.mask_is_known else "unknown",
        f"{device} (graphics)" if row.graphics else device,
        memory if row.overhead is None else f"{memory} ({format_size(row.overhead)} overhead)",
    )
    return tuple(plain(cell[:1000]) for cell in cells)


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = (set_cell_size(shorten(cell, width), width) for cell, width in zip(cells, widths, strict=True))
    return (_GUTTER + _GUTTER.join(padded)).rstrip()


def _listed(headings: Sequence[str], cells: Sequence[str], width: int) -> list[str]:
    facts = ", ".join(f"{heading} {cell}" for heading, cell in zip(headings[2:], cells[2:], strict=True))
    return wrap(f"{cells[0]} ({cells[1]}): {facts}", width)
