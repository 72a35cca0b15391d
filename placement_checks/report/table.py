"""Rows as a table, or as a list where the terminal is too narrow for one."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from placement_checks.checks.result import Row
from placement_checks.report.text import plain, shorten, wrap
from placement_checks.units import format_size

_HEADINGS = ("trial", "role", "PID", "reserved", "assigned", "mask", "NVML device", "memory")
_ELASTIC = (0, 1, 4, 5, 6)
_NARROWEST_CUT = 11
_GUTTER = "  "


def table(rows: Sequence[Row], width: int, *, most: int, complete: bool = True) -> list[str]:
    """`complete`: the rows are all that there are, so that those left out can be counted."""
    if not rows:
        return []
    body = [_cells(row) for row in rows[:most]]
    more = [f"  and {'' if complete else 'at least '}{len(rows) - most:,} more"] if len(rows) > most else []
    widths = [max(map(cell_len, column)) for column in zip(_HEADINGS, *body, strict=True)]
    while sum(widths) + len(_GUTTER) * len(widths) > width:
        widest = max(_ELASTIC, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_CUT:
            return [line for cells in body for line in _listed(cells, width)] + more
        widths[widest] -= 1
    return [_line(cells, widths) for cells in (_HEADINGS, *body)] + more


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


def _listed(cells: Sequence[str], width: int) -> list[str]:
    facts = ", ".join(f"{heading} {cell}" for heading, cell in zip(_HEADINGS[2:], cells[2:], strict=True))
    return wrap(f"{cells[0]} ({cells[1]}): {facts}", width)
