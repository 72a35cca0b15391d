"""Groups the findings of failed checks into faults, for the reports and for `reproduces`.

One mistake often fails several checks. Findings show the same fault if one check gives them the same cause, or if two
checks give the same cause for the same holder or process. A finding is a consequence if one of the rules below ties it
to another. Where none does it is a fault of its own, since a wrong tie would let `reproduces` cover a new fault.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from placement_checks.checks.result import CheckResult, Fault, Finding, Sign

_OF_PLACEMENT = {
    "distinct_devices",
    "within_capacity",
    "uses_assigned_device",
    "no_unreserved_use",
    "released",
    "bundles_honoured",
    "apart",
}
"""The checks that find a process on a card where it should not be."""
_OF_MEMORY = {"memory_within_share", "max_memory", "max_context_overhead"}
_OF_A_WRONG_CARD = {"uses_assigned_device", "no_unreserved_use"}


def _share_a_card(effect: Finding, earlier: Finding) -> bool:
    """Whether they are about one card at one time. An error has no places, so it is where its workers were."""
    return any(
        one.device == other.device and one.start <= other.end and other.start <= one.end
        for one in effect.places or effect.whereabouts
        for other in earlier.places or earlier.whereabouts
    )


def _share_a_subject(effect: Finding, earlier: Finding) -> bool:
    return not effect.subjects.isdisjoint(earlier.subjects)


def _of_a_crowded_card(effect: Finding, earlier: Sign) -> bool:
    return earlier.check in _OF_PLACEMENT and _share_a_card(effect, earlier.finding)


def _of_a_full_card(effect: Finding, earlier: Sign) -> bool:
    took_memory = earlier.check in {*_OF_PLACEMENT, *_OF_MEMORY, "on_device"} or earlier.finding.cause == "idle_worker"
    return took_memory and _share_a_card(effect, earlier.finding)


def _of_its_own_wrong_card(effect: Finding, earlier: Sign) -> bool:
    return earlier.check in _OF_A_WRONG_CARD and _share_a_subject(effect, earlier.finding)


def _of_memory_on_a_wrong_card(effect: Finding, earlier: Sign) -> bool:
    return _of_its_own_wrong_card(effect, earlier) and _share_a_card(effect, earlier.finding)


def _of_work_that_did_not_ask(effect: Finding, earlier: Sign) -> bool:
    """A worker in the group took the card without asking for the bundle's GPU."""
    in_group = not effect.groups.isdisjoint(earlier.finding.groups)
    return earlier.check == "no_unreserved_use" and (in_group or _share_a_subject(effect, earlier.finding))


def _of_work_that_waited(_: Finding, earlier: Sign) -> bool:
    return earlier.check == "scheduled" and earlier.finding.cause != "never_placed"


def _of_a_run_held_up(effect: Finding, earlier: Sign) -> bool:
    return _of_work_that_waited(effect, earlier) or earlier.finding.cause in ("timed_out", "lingering_actor")


def _of_failed_work(_: Finding, earlier: Sign) -> bool:
    return earlier.check in ("scheduled", "completed") and earlier.finding.cause != "script_failed"


def _of_a_changed_request(_: Finding, earlier: Sign) -> bool:
    return earlier.check == "request_honoured"


def _of_its_lost_request(effect: Finding, earlier: Sign) -> bool:
    return earlier.check == "request_honoured" and _share_a_subject(effect, earlier.finding)


_FOLLOWS: dict[str, Callable[[Finding, Sign], bool]] = {
    "zero_gpu_worker_sees_all": _of_its_lost_request,
    "share_is_no_limit": _of_memory_on_a_wrong_card,
    "partly_used": _of_its_own_wrong_card,
    "empty_bundle": _of_work_that_did_not_ask,
    "ranks_share_card": _of_a_crowded_card,
    "exclusive_process_mode": _of_a_crowded_card,
    "out_of_memory": _of_a_full_card,
    "timed_out": _of_work_that_waited,
    "never_placed": _of_a_run_held_up,
    "too_many_at_once": _of_a_changed_request,
    "too_few_at_once": _of_failed_work,
    "script_failed": _of_failed_work,
}
"""For each cause that can be a consequence, whether a finding of it follows from another. They stand in the order in
which one can lead to the next."""
_RANK = {cause: rank for rank, cause in enumerate(_FOLLOWS, start=1)}


def signs_of(checks: Iterable[CheckResult]) -> list[Sign]:
    return [Sign(check.name, finding) for check in checks for finding in check.findings]


def behind(checks: Iterable[CheckResult]) -> tuple[Fault, ...]:
    """The faults that made some of these checks fail."""
    return grouped(signs_of(check for check in checks if check.verdict == "fail"))


def grouped(signs: Iterable[Sign]) -> tuple[Fault, ...]:
    """Each sign goes into just one fault. Faults that can only be a root come first."""
    roots: list[Sign] = []
    origin: list[tuple[Sign, Sign]] = []  # every sign so far, with the root that it goes back to
    for sign in sorted(signs, key=lambda sign: _RANK.get(sign.finding.cause, 0)):
        follows = _FOLLOWS.get(sign.finding.cause)
        root = next((root for earlier, root in origin if follows(sign.finding, earlier)), None) if follows else None
        if root is None:
            roots.append(root := sign)
        origin.append((sign, root))
    faults = []
    for same in _of_one_mistake(roots):
        own = set(map(id, same))
        consequences = (sign for sign, root in origin if id(root) in own and sign is not root)
        faults.append(Fault(tuple(same), tuple(consequences)))
    return tuple(faults)


def undeclared(faults: Iterable[Fault], listed: Collection[str]) -> list[Fault]:
    """The faults that a list of checks, as under `reproduces`, does not stand for.

    A fault that fails other checks too is the declared one only if no fault that fits the list better accounts for it.
    """
    unaccounted, others = set(listed), []
    for fault in sorted(faults, key=lambda fault: len(set(fault.checks).difference(listed))):
        if set(fault.checks).issubset(listed) or not unaccounted.isdisjoint(fault.checks):
            unaccounted.difference_update(fault.checks)
        else:
            others.append(fault)
    return others


def by_explanation(signs: Iterable[Sign]) -> list[list[Sign]]:
    """The signs that one text of a cause and one remedy explain, so that a report says those once."""
    alike: dict[tuple[str, str], list[Sign]] = {}
    for sign in signs:
        alike.setdefault((sign.finding.cause_text, sign.finding.remedy), []).append(sign)
    return list(alike.values())


def consequences_of(roots: Collection[Sign], faults: Iterable[Fault]) -> list[Sign]:
    """All that followed from those of the faults whose root cause is among `roots`."""
    return [sign for fault in faults if fault.signs[0] in roots for sign in fault.consequences]


def _of_one_mistake(roots: Sequence[Sign]) -> list[list[Sign]]:
    alike: dict[tuple[str, str, str], list[Sign]] = {}
    for sign in roots:
        alike.setdefault((sign.check, sign.finding.cause, sign.finding.cause_text), []).append(sign)
    mistakes: list[list[Sign]] = []
    for signs in alike.values():
        subjects = frozenset().union(*(sign.finding.subjects for sign in signs))
        same = [mistake for mistake in mistakes if any(_is_same(signs[0], subjects, other) for other in mistake)]
        if not same:
            mistakes.append(signs)
            continue
        for mistake in same[1:]:
            same[0] += mistake
            mistakes.remove(mistake)
        same[0] += signs
    return mistakes


def _is_same(sign: Sign, subjects: frozenset[str], other: Sign) -> bool:
    """Whether another check has given the same cause for one of these subjects."""
    is_alike = sign.check != other.check and sign.finding.cause == other.finding.cause
    return is_alike and not subjects.isdisjoint(other.finding.subjects)
