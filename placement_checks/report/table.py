"""Rows as a table, or as a list where the terminal is too narrow for one."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from placement_checks.checks.result import Row
from placement_checks.report.text import plain, shorten, wrap
from placement_checks.units import format_size

_HEADINGS = ("trial", "role", "PID", "reserved", "assigned", "mask", "NVML device", "memory")
_ELASTIC = (0, 1, 4, 5, 6)
_NARROWEST_CUT = 11
_GUTTER = "  "


class Table(NamedTuple):
    heading: str | None
    """None where it had to become a list."""
    rows: list[list[str]]
    """The lines of each."""


def table(rows: Sequence[Row], width: int, *, most: int, complete: bool = True) -> list[str]:
    """`complete`: the rows are all that there are, so that those left out can be counted."""
    more = [f"  and {'' if complete else 'at least '}{len(rows) - most:,} more"] if len(rows) > most else []
    heading, body = fitted(_HEADINGS, [_cells(row) for row in rows[:most]], width, _ELASTIC)
    return [*filter(None, [heading]), *(line for lines in body for line in lines), *more]


def fitted(headings: Sequence[str], body: Sequence[Sequence[str]], width: int, elastic: Sequence[int]) -> Table:
    """The `elastic` columns may be cut. The first two say who a row is about."""
    widths = [max(map(cell_len, column)) for column in zip(headings, *body, strict=True)]
    while sum(widths) + len(_GUTTER) * len(widths) > width:
        widest = max(elastic, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_CUT:
            return Table(None, [_listed(headings, cells, width) for cells in body])
        widths[widest] -= 1
    return Table(_line(headings, widths) if body else None, [[_line(cells, widths)] for cells in body])


def _cells(row: Row) -> tuple[str, ...]:
    memory = "-" if row.memory is None else format_size(row.memory)
    cells = (
        row.holder or "-",
        row.role,
        "-" if row.pid is None else str(row.pid),
        f"{row.reserved:.4g}",
        ",".join(row.assigned) or "-",
        "unset" if row.mask is None else "unknown" if row.mask == "?" else row.mask.strip() or "empty",
        (row.device or "none") + " (graphics)" * row.graphics,
        memory if row.overhead is None else f"{memory} ({format_size(row.overhead)} overhead)",
    )
    return tuple(plain(cell[:1000]) for cell in cells)


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = (set_cell_size(shorten(cell, width), width) for cell, width in zip(cells, widths, strict=True))
    return (_GUTTER + _GUTTER.join(padded)).rstrip()


def _listed(headings: Sequence[str], cells: Sequence[str], width: int) -> list[str]:
    facts = ", ".join(f"{heading} {cell}" for heading, cell in zip(headings[2:], cells[2:], strict=True))
    return wrap(f"{cells[0]} ({cells[1]}): {facts}", width)
