"""The closing line of several runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from placement_checks.checks.result import Result
from placement_checks.report.entry import Entry


def word(result: Result) -> str:
    return "reproduced" if result.reproduced else result.verdict


def render(entries: Iterable[Entry]) -> str:
    words_by_place: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        words_by_place[f"on {entry.gpus} GPUs" if entry.gpus else "without a run"][entry.word] += 1
    return "; ".join(
        f"{place}: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(words.items()))
        for place, words in sorted(words_by_place.items())
    )
