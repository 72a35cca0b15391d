"""The closing line of several runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from placement_checks.checks.result import Result


def word(result: Result) -> str:
    return "reproduced" if result.reproduced else result.verdict


def render(runs: Iterable[tuple[str, str]]) -> str:
    """From each run's `word` and kind of GPUs."""
    words_by_gpus: dict[str, Counter[str]] = defaultdict(Counter)
    for verdict, gpus in runs:
        words_by_gpus[gpus][verdict] += 1
    return "; ".join(
        f"on {gpus} GPUs: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(words.items()))
        for gpus, words in sorted(words_by_gpus.items())
    )
