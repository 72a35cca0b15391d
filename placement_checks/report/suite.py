"""Several scenarios as one job: each one's entry, their tally, and whether the job is green."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placement_checks import statuses
from placement_checks.checks.result import Result
from placement_checks.checks.wording import counted

_WORST_FIRST = ("error", "fail", "inconclusive", "skipped", "reproduced", "pass")


@dataclass(frozen=True, kw_only=True)
class SuiteEntry:
    """One scenario's line. Only printable strings and numbers, so that xdist can send it and XML can hold it."""

    name: str
    path: str
    word: str
    """`pass`, `reproduced`, `fail`, `inconclusive`, `error` or `skipped`."""
    status: int
    """The exit status that it gives when nothing is allowed."""
    finding: str
    gpus: str | None = None
    """None if it never ran."""
    evidence: str | None = None
    advice: str = ""
    """Which fractions to ask for."""
    text: str = ""
    """The whole report."""


def worst_first(entries: Iterable[SuiteEntry]) -> list[SuiteEntry]:
    return sorted(entries, key=lambda entry: (_WORST_FIRST.index(entry.word), entry.path, entry.name))


def verdict_word(result: Result) -> str:
    return "reproduced" if result.reproduced else result.verdict


def tally(entries: Iterable[SuiteEntry]) -> str:
    words_by_place: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        words_by_place[f"on {entry.gpus} GPUs" if entry.gpus else "without a run"][entry.word] += 1
    return "; ".join(
        f"{place}: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(words.items()))
        for place, words in sorted(words_by_place.items())
    )


class Conclusion(NamedTuple):
    status: int
    reason: str

    def __str__(self) -> str:
        return f"{'Not green' if self.status else 'Green'}: {self.reason}"


def conclude(
    entries: Sequence[SuiteEntry], *, allow_skips: bool = False, allow_inconclusive: bool = False, prefix: str = "--"
) -> Conclusion:
    """Both fronts ask here, so that they cannot disagree. `prefix` is how the front's options begin."""

    def count(*words: str) -> int:
        return sum(entry.word in words for entry in entries)

    def scenarios(*words: str) -> str:
        return counted(count(*words), "scenario")

    proven = count("pass", "reproduced")
    if count("error"):
        status = max(entry.status for entry in entries if entry.word == "error")
        return Conclusion(status, f"{scenarios('error')} ended in an error.")
    if count("fail"):
        return Conclusion(statuses.FAIL, f"{scenarios('fail')} failed.")
    if not entries:
        return Conclusion(statuses.INCONCLUSIVE, "no scenario was selected, so nothing was proved.")
    if count("skipped") == len(entries):
        return Conclusion(statuses.INCONCLUSIVE, f"every scenario was skipped. {entries[0].name}: {entries[0].finding}")
    if not proven:
        return Conclusion(statuses.INCONCLUSIVE, "no scenario passed or reproduced, so nothing was proved.")
    excused = []
    for word, is_allowed, option in (
        ("inconclusive", allow_inconclusive, "allow-inconclusive"),
        ("skipped", allow_skips, "allow-skips"),
    ):
        if count(word) and not is_allowed:
            return Conclusion(
                statuses.INCONCLUSIVE, f"{scenarios(word)} {word}. To accept that, give {prefix}{option}."
            )
        if count(word):
            excused.append(f"; {count(word)} {word}, as allowed")
    return Conclusion(statuses.PASS, f"{scenarios('pass', 'reproduced')} passed or reproduced{''.join(excused)}.")
