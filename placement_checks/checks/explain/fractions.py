"""Which fraction of a GPU to ask for, from the peaks that were measured. It is advice, and no verdict rests on it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import WHOLE, HolderAttempt, Piece, Relation, Work
from placement_checks.attribution.spans import peak, within
from placement_checks.checks import wording
from placement_checks.checks.explain import diagnosis, exhaustion
from placement_checks.checks.explain.setting import Circumstances
from placement_checks.checks.result import Advice
from placement_checks.evidence.model import Device, DeviceId, Holder, ProcessId
from placement_checks.units import format_size

MARGIN = 0.2
_ALIKE = 1.1
"""Peaks within this ratio count as the same."""
_RANKS = ("train worker", "learner")
_SIMULATED = "Simulated peaks are too low, as they lack torch's cache and workspaces: measure on a real GPU."
_CUT_SHORT = "Not all of the work was seen to its end, so the true peak may be higher."
_NCCL = "NCCL refuses two ranks on one card, so under NCCL ask for a whole GPU for each rank."


class _Measured(NamedTuple):
    """The workers of one role in one attempt."""

    attempt: HolderAttempt
    work: Work
    peak: int
    """Of the fullest, on its fullest device; 0 without a figure."""
    gpus: int = 1
    """How many cards one of them needs."""
    together: int = 1
    """How many of them ran at once."""


class _Sized(NamedTuple):
    """What one role needs."""

    role: str
    measured: list[_Measured]
    cards: list[Device]
    """Those that can hold it, the smallest first."""
    units: int | None
    """Of Ray's; None where the need is not known."""
    caveats: list[str]


def advise(attribution: Attribution) -> tuple[Advice, ...]:
    """One for each kind of trial, actor or task that used a GPU; in a trial with several GPU workers, for each role."""
    kinds: dict[tuple[str, str, float], dict[str, list[_Measured]]] = defaultdict(lambda: defaultdict(list))
    for attempt in attribution.attempts:
        if attempt.pieces:
            holder = attempt.holder
            booked = sum([bundle.get("GPU", 0) for bundle in holder.bundles])
            roles = kinds[holder.kind, _name(holder), booked]
            for role, measured in _measure(attribution, attempt):
                roles[role].append(measured)
    processes = attribution.evidence.processes
    starved = {process.id for process in processes for call in process.calls if call.act == "out_of_memory"}
    advice = []
    for (_, name, _), roles in kinds.items():
        sized = [_size(attribution, role, measured, starved) for role, measured in roles.items()]
        at_once = _at_once(sized)
        advice += [_advice(attribution, name, it, at_once, has_roles=len(sized) > 1) for it in sized]
    return tuple(advice)


def sentences(advice: Sequence[Advice]) -> list[str]:
    """Each message with its caveats. Those that hold for all come last, once."""
    common = [caveat for caveat in (advice[0].caveats if advice else ()) if all(caveat in it.caveats for it in advice)]
    own = [" ".join([it.message, *(caveat for caveat in it.caveats if caveat not in common)]) for it in advice]
    return [*own[:-1], " ".join([*own[-1:], *common])] if own else []


def _name(holder: Holder) -> str:
    """Tune names a trial after its trainable and its id."""
    if holder.kind != "trial":
        return holder.group
    trainable, found, _ = holder.name.rpartition(f"_{holder.id}")
    return trainable if found else ""


def _measure(attribution: Attribution, attempt: HolderAttempt) -> Iterator[tuple[str, _Measured]]:
    pieces = attempt.pieces
    if len(pieces) == 1 and (work := pieces[0].work):  # nearly every trial of a large sweep
        role = attribution.worker_of(work.assignment).role
        yield role, _Measured(attempt, work, memory.highest(attribution, pieces) or 0)
        return
    # A subprocess lives on its worker's share.
    by_worker: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.work:
            by_worker[piece.work.assignment.worker].append(piece)
    by_role: dict[str, list[_Measured]] = defaultdict(list)
    for own in by_worker.values():
        some_work = [piece.work for piece in own if piece.work]
        work = next((it for it in some_work if it.assignment.kind != "subprocess"), some_work[0])
        devices = {piece.context.device for piece in own}
        most = max(_peak(attribution, attempt, own, device) for device in devices)
        gpus = max(min(len(devices), math.ceil(work.assignment.reserved)), 1)
        by_role[attribution.worker_of(work.assignment).role].append(_Measured(attempt, work, most, gpus))
    for role, workers in by_role.items():
        together = peak((*within(it.work.start, it.work.end, it.work), 1) for it in workers)
        fullest = max(workers, key=lambda it: it.peak)
        yield role, fullest._replace(gpus=max(it.gpus for it in workers), together=max(together, 1))


def _peak(attribution: Attribution, attempt: HolderAttempt, pieces: list[Piece], device: DeviceId) -> int:
    part = HolderAttempt(attempt.holder, attempt.attempt, attempt.start, attempt.end, attempt.kept_until, pieces=pieces)
    return memory.of_attempt(attribution, part, device)


def _size(attribution: Attribution, role: str, measured: list[_Measured], starved: set[ProcessId]) -> _Sized:
    fullest = max(measured, key=lambda it: it.peak)
    possible = sorted(Circumstances(attribution, [fullest.work]).possible_cards, key=lambda card: card.memory or 0)
    cards = [card for card in possible if (card.memory or 0) >= fullest.peak]
    errors = {error for it in measured for error in (it.attempt.attempt.error, it.attempt.holder.error) if error}
    # An error in an actor's method is no holder's, and only its process tells of it.
    was_starved = starved and any(it.work.assignment.process in starved for it in measured)
    if was_starved or any(diagnosis.of_error_text(error) == "out_of_memory" for error in errors):
        return _Sized(role, measured, cards, None, ["It ran out of memory, so it needs more than it was seen to take."])
    if not (fullest.peak and cards):
        return _Sized(role, measured, [], None, ["The driver gave no figure for its memory, or for the card's."])
    caveats = []
    if small := [card for card in possible if card.memory and card.memory < fullest.peak]:
        caveats.append(f"It does not fit on {wording.devices(attribution, (card.id for card in small))} at all.")
    if taken := _taken_by_tenants(attribution) & {card.id for card in cards}:
        caveats.append(f"Other tenants hold part of {wording.devices(attribution, taken)}, so fewer may fit there.")
    need = fullest.peak * (1 + MARGIN) / (cards[0].memory or 1)
    gpus = max(it.gpus for it in measured)
    units = WHOLE * gpus if gpus > 1 else _packing_share(need)
    if need > 1:
        caveats.append("Even a whole card leaves less than that margin.")
    if units < WHOLE and any(card.exclusive_process for card in cards):
        units = WHOLE
        caveats.append("A card in exclusive-process mode admits one process, whatever its size.")
    if units <= WHOLE // 2 and role in _RANKS and (role != "learner" or any(it.together > 1 for it in measured)):
        caveats.append(_NCCL)
    return _Sized(role, measured, cards, units, caveats)


def _taken_by_tenants(attribution: Attribution) -> set[DeviceId]:
    """A display's few megabytes are within the margin."""
    return {
        card.id
        for piece in attribution.related[Relation.TENANT]
        if (card := attribution.devices.get(piece.context.device))
        and (memory.highest(attribution, [piece]) or 0) > exhaustion.TELLING_SHARE * (card.memory or 0)
    }


def _packing_share(need: float) -> int:
    """The smallest of 1, 1/2, 1/3 and so on that is at least `need`, as Ray rounds it. Any other wastes the rest."""
    least = max(math.ceil(need * WHOLE), 1)
    return WHOLE // max(WHOLE // least, 1)


def _at_once(roles: Sequence[_Sized]) -> int | None:
    """How many holders the cards have room for, if each takes its shares from the first cards that have them."""
    if any(role.units is None for role in roles):
        return None
    wanted = [(role.units or 0, role.cards) for role in roles for _ in range(max(it.together for it in role.measured))]
    if len(wanted) == 1 and wanted[0][0] <= WHOLE:
        return len(wanted[0][1]) * (WHOLE // wanted[0][0])
    free: dict[DeviceId, int] = defaultdict(lambda: WHOLE)
    wanted.sort(key=lambda it: -it[0])
    count = 0
    while all(_take(free, cards, units) for units, cards in wanted):
        count += 1
    return count


def _take(free: dict[DeviceId, int], cards: Iterable[Device], units: int) -> bool:
    """Several GPUs must be on one host."""
    each, found = min(units, WHOLE), defaultdict(list)
    for card in cards:
        if free[card.id] >= each:
            found[card.host].append(card.id)
            if len(found[card.host]) * each >= units:
                free.update({device: free[device] - each for device in found[card.host]})
                return True
    return False


def _advice(attribution: Attribution, name: str, sized: _Sized, at_once: int | None, *, has_roles: bool) -> Advice:
    measured, units = sized.measured, sized.units
    fullest = max(measured, key=lambda it: it.peak)
    kind, is_simulated = fullest.attempt.holder.kind, attribution.evidence.gpus == "simulated"
    holder = f"{kind} of {name}" if name and kind == "trial" else f"{kind} {name}".strip()
    who = f"each {holder}"
    if has_roles or (kind == "trial" and sized.role != "trainable"):
        who = f"each {sized.role} in {'an' if kind == 'actor' else 'a'} {holder}"
    caveats, card = list(sized.caveats), sized.cards[0].memory if sized.cards else None
    depends_on = _deciding_config(measured)
    if units is None:
        message = f"No share can be advised for {who}. {caveats.pop()}"
    else:
        share = wording.gpus(units / WHOLE) if units >= WHOLE else f"1/{WHOLE // units} GPU"
        message = (
            f"{share} would hold {who}: a peak of {format_size(fullest.peak)}, context included, plus {MARGIN:.0%},"
            f" on a card of {format_size(card or 0)}."
        )
        if at_once is not None:
            message += f" {wording.counted(at_once, kind)} would then run at once, if CPUs allow."
        if depends_on:
            lowest = format_size(min(it.peak for it in measured if it.peak))
            caveats.append(
                f"The peak depends on the config: it is {format_size(fullest.peak)} with {', '.join(depends_on)}, and"
                f" as low as {lowest} with others. Values that were not tried may need more."
            )
        caveats += [_CUT_SHORT] * _may_be_higher(attribution, measured) + [_SIMULATED] * is_simulated
    return Advice(
        name=name,
        kind=kind,
        role=sized.role,
        reserved=fullest.work.assignment.reserved,
        peak=fullest.peak or None,
        margin=MARGIN,
        card=card,
        share=None if units is None else units / WHOLE,
        at_once=at_once,
        depends_on=depends_on,
        simulated=is_simulated,
        message=message,
        caveats=tuple(caveats),
    )


def _may_be_higher(attribution: Attribution, measured: Sequence[_Measured]) -> bool:
    outcome = attribution.evidence.outcome
    is_whole = attribution.shows("allocations") and outcome.kind == "finished"
    is_partial = not is_whole or outcome.script_status or attribution.gaps
    return bool(is_partial) or any(not it.peak or it.attempt.attempt.ending == "failed" for it in measured)


def _deciding_config(measured: Sequence[_Measured]) -> tuple[str, ...]:
    """The fullest trial's hyperparameters, if peaks differ between configs; only one, if that explains them."""
    peaks: dict[tuple[str, ...], int] = defaultdict(int)
    for it in measured:
        if it.peak > peaks.get(config := it.attempt.holder.config, 0):
            peaks[config] = it.peak
    if len(peaks) < 2 or max(peaks.values()) <= _ALIKE * min(peaks.values()):
        return ()
    fullest = max(peaks, key=peaks.__getitem__)
    explaining = []
    for chosen in fullest:
        key = chosen.partition("=")[0] + "="
        by_value: dict[str, list[int]] = defaultdict(list)
        for config, most in peaks.items():
            by_value[next((it for it in config if it.startswith(key)), "")].append(most)
        # A value that is new in every trial, as a sampled one is, would explain anything.
        if len(by_value) < len(peaks) and all(max(it) <= _ALIKE * min(it) for it in by_value.values()):
            explaining.append(chosen)
    return tuple(explaining) or fullest
