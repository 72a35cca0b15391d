"""Makes the list that a result has under `waiting`, and the messages that tell of those waits."""

from collections.abc import Iterable, Sequence

from placement_checks.attribution import Attribution
from placement_checks.books import reasons
from placement_checks.checks import wording
from placement_checks.checks.explain.wait_words import Words
from placement_checks.checks.facts import collect, once_per_run
from placement_checks.checks.result import Waiting
from placement_checks.evidence.books import LONG_WAIT


@once_per_run
def waiting(attribution: Attribution) -> tuple[Waiting, ...]:
    """Every request that was seen to wait for long or at the end, as it was last seen. The longest wait comes first."""
    latest: dict[object, Waiting] = {}
    for books in attribution.evidence.books:
        if all(claim.state == "holding" for claim in books.claims):
            continue
        words = Words(attribution, books)
        for claim, why in reasons.waits_in(words.claimants.books):
            # The books are read again when a long and lasting wait ends, and not when any other does.
            until = books.until if why.is_lasting and claim.age >= LONG_WAIT else books.at
            if claim.age + until - books.at >= LONG_WAIT or (books.is_last and claim.state == "queued"):
                # Tasks that are alike are one claim, under the id of whichever is the oldest.
                key = (claim.role, claim.job, claim.asked_by, repr(claim.bundles)) if claim.kind == "task" else claim.id
                if claim.kind == "trial" and claim.holder:  # Tune may ask for several groups before one serves it
                    key = claim.holder
                if key not in latest or why.reason not in ("has_room", "worker_starting"):
                    latest[key] = words.of(claim, why, until)
    return tuple(sorted(latest.values(), key=lambda wait: -wait.waited))


def worth_telling(waits: Iterable[Waiting]) -> list[list[Waiting]]:
    """The waits that are news, in groups of those that are alike. One that only follows from another is left out."""
    news = [wait for wait in waits if wait.is_news]
    roots = [wait for wait in news if wait.reason != "held_by_waiting_work"]
    return in_groups(roots or news)


def in_groups(waits: Iterable[Waiting]) -> list[list[Waiting]]:
    return list(
        collect(((wait.role, wait.kind, wait.job, wait.wants, wait.reason, wait.why), wait) for wait in waits).values()
    )


def sentences(alike: Sequence[Waiting]) -> str:
    """Says who waited for what, and why, of waits that are alike."""
    first, count = alike[0], sum(wait.count for wait in alike)
    noun = "placement group" if first.kind == "group" else first.kind
    names = wording.some((wait.name for wait in alike if wait.name != first.kind), most=2)
    if count > 1:
        who = f"{wording.counted(count, noun)} ({names})" if names else wording.counted(count, noun)
    else:
        who = f"The {noun} {names}" if names else f"A {noun}"
    each = " each" if count > 1 and first.is_for_resources else ""
    return f"{who} waited {max(wait.waited for wait in alike):.0f} s for {first.wants}{each}. {first.why}".strip()


class Teller:
    """Words the waits of a job that goes on, each only once: a role is told of again only for another reason."""

    def __init__(self) -> None:
        self._told: set[object] = set()

    def untold(self, waits: Iterable[Waiting]) -> list[str]:
        messages = []
        for alike in worth_telling(wait for wait in waits if wait.is_at_end):
            first = alike[0]
            subject = first.role or first.wants, first.reason
            if subject not in self._told:
                self._told.add(subject)
                messages.append(" ".join(filter(None, [sentences(alike), first.remedy, f"[{first.reason}]"])))
        return messages
