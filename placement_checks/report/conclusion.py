"""Whether a whole job is green. Both fronts ask here, so that they cannot disagree."""

from collections.abc import Sequence
from typing import NamedTuple

from placement_checks import statuses
from placement_checks.checks.wording import counted
from placement_checks.report.entry import Entry


class Conclusion(NamedTuple):
    status: int
    reason: str

    def __str__(self) -> str:
        return f"{'Not green' if self.status else 'Green'}: {self.reason}"


def conclude(
    entries: Sequence[Entry], *, allow_skips: bool = False, allow_inconclusive: bool = False, prefix: str = "--"
) -> Conclusion:
    """`prefix` is how the front's options begin."""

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
