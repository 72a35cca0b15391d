"""Decides whether a job of several scenarios is green. The command's `run` and a pytest session are such jobs.

Green needs proof: at least one scenario must have passed or reproduced its declared fault, whatever else is allowed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placement_checks import statuses
from placement_checks.checks.wording import counted
from placement_checks.standing import Word

_WORST_FIRST = ("error", "fail", "inconclusive", "skipped", "reproduced", "pass")


@dataclass(frozen=True, kw_only=True)
class SuiteEntry:
    """All that a job keeps of one scenario. `report.standing.as_entry` makes it from a `Standing`.

    It holds only printable strings and numbers, so that xdist can send it and JUnit's XML can hold it.
    """

    name: str
    path: str
    word: Word
    status: int
    """The exit status that it gives when nothing is allowed."""
    finding: str
    """Why it came out so, on one line."""
    gpus: str | None = None
    """`real` or `simulated`, or None if it never ran."""
    evidence: str | None = None
    account: str = ""
    """What came of its reserved GPU time."""
    advice: str = ""
    """What to ask for, if other requests would do better."""
    text: str = ""
    """The whole report."""


class Conclusion(NamedTuple):
    """A job's exit status, and the reason for it."""

    status: int
    reason: str

    def __str__(self) -> str:
        return f"{'Not green' if self.status else 'Green'}: {self.reason}"


def conclude(
    entries: Sequence[SuiteEntry], *, allow_skips: bool = False, allow_inconclusive: bool = False, prefix: str = "--"
) -> Conclusion:
    """Weighs a job's scenarios. `prefix` is how the caller's options begin, since the reason may suggest one."""
    count = Counter(entry.word for entry in entries)
    proven = count["pass"] + count["reproduced"]
    if count["error"]:
        status = max(entry.status for entry in entries if entry.word == "error")
        return Conclusion(status, f"{counted(count['error'], 'scenario')} ended in an error.")
    if count["fail"]:
        return Conclusion(statuses.FAIL, f"{counted(count['fail'], 'scenario')} failed.")
    if not entries:
        return Conclusion(statuses.INCONCLUSIVE, "no scenario was selected, so nothing was proved.")
    if count["skipped"] == len(entries):
        return Conclusion(statuses.INCONCLUSIVE, f"every scenario was skipped. {entries[0].name}: {entries[0].finding}")
    if not proven:
        return Conclusion(statuses.INCONCLUSIVE, "no scenario passed or reproduced, so nothing was proved.")
    excused = ""
    for word, number, is_allowed, option in (
        ("inconclusive", count["inconclusive"], allow_inconclusive, "allow-inconclusive"),
        ("skipped", count["skipped"], allow_skips, "allow-skips"),
    ):
        if number and not is_allowed:
            reason = f"{counted(number, 'scenario')} {word}. To accept that, give {prefix}{option}."
            return Conclusion(statuses.INCONCLUSIVE, reason)
        if number:
            excused += f"; {number} {word}, as allowed"
    return Conclusion(statuses.PASS, f"{counted(proven, 'scenario')} passed or reproduced{excused}.")


def worst_first(entries: Iterable[SuiteEntry]) -> list[SuiteEntry]:
    return sorted(entries, key=lambda entry: (_WORST_FIRST.index(entry.word), entry.path, entry.name))


def tally(entries: Iterable[SuiteEntry]) -> str:
    """Counts the outcomes, with real and simulated GPUs apart, as in `on real GPUs: 1 fail, 2 pass`."""
    words_by_place: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        words_by_place[f"on {entry.gpus} GPUs" if entry.gpus else "without a run"][entry.word] += 1
    return "; ".join(
        f"{place}: " + ", ".join(f"{count} {word}" for word, count in sorted(words.items()))
        for place, words in sorted(words_by_place.items())
    )
