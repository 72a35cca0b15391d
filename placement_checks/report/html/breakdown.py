"""Arranges the account of GPU time for the page: lists of who reserved it, each with the largest waste first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from placement_checks.accounting.model import GpuTime, Part, Times, total
from placement_checks.checks.result import Account, Result, Subtotal
from placement_checks.report.account import shares

MEANINGS: dict[Part, str] = {
    "busy": "ran kernels",
    "idle": "had opened a context, and ran none",
    "starting": "had not opened a context yet",
    "empty": "was in a placement group, with no worker",
    "unknown": "may have been busy or not",
}
"""The parts, in the order in which a bar has them. A part is also the name of a class in style.css."""
MOST_HOLDERS = 100
"""The most holders that are listed one by one. One more line adds up the rest."""
_MOST_REMARKS = 4


class Line(NamedTuple):
    """One line of a list. `holder` is the name that gives it a colour, if it is about one holder."""

    name: str
    remark: str
    times: Times
    holder: str | None = None

    @property
    def shares(self) -> str:
        return shares(self.times) if self.times.reserved else ""

    @property
    def main_shares(self) -> str:
        """The busy part, and the largest of the others."""
        return ", ".join(self.shares.split(", ")[:2])


class Listing(NamedTuple):
    """The account, divided in one way. Its bars have one scale, on which the `longest` fills the width."""

    title: str
    lines: list[Line]
    rest: Line | None = None

    @property
    def longest(self) -> float:
        return max(line.times.reserved for line in self.lines)


def listings(result: Result) -> list[Listing]:
    """By holder, and then by kind, config and job where those differ."""
    if result.account is None:
        return []
    return [_by_holder(result.gpu_time, result.account), *_by_likeness(result.account)]


def segments(times: Times, longest: float) -> Iterator[tuple[Part, float, float]]:
    """Each part of a bar, with its left edge and its width in percent."""
    left = 0.0
    for part in MEANINGS:
        if getattr(times, part) > 0:
            width = 100 * getattr(times, part) / longest
            yield part, round(left, 2), round(width, 2)
            left += width


def _by_holder(entries: Sequence[GpuTime], account: Account) -> Listing:
    lines = []
    for entry in entries[:MOST_HOLDERS]:
        is_group = entry.kind == "group"
        remarks = [f"job {entry.job}"] if entry.job and len(account.by_job) > 1 else []
        remarks += ["placement group"] if is_group else entry.config
        lines.append(
            Line(entry.holder, ", ".join(remarks[:_MOST_REMARKS]), entry.times, None if is_group else entry.holder)
        )
    others = [entry.times for entry in entries[MOST_HOLDERS:]]
    return Listing("By holder", lines, Line(f"{len(others):,} others", "", total(others)) if others else None)


def _by_likeness(account: Account) -> Iterator[Listing]:
    if len(account.by_kind) > 1:
        yield Listing("By kind", list(map(_line, account.by_kind)))
    # A value that only one trial had says no more than that trial's own line.
    configs = [_line(config) for config in account.by_config if config.owners > 1]
    if configs:
        yield Listing("By config", configs)
    if len(account.by_job) > 1:
        yield Listing("By job", list(map(_line, account.by_job)))


def _line(subtotal: Subtotal) -> Line:
    return Line(subtotal.name or "not known", f"\N{MULTIPLICATION SIGN} {subtotal.owners:,}", subtotal.times)
