"""Advises which fraction of a GPU to ask for, from the peaks of memory that were measured.

`judge` puts the advice into every result, and no verdict rests on it. Holders (trials, actors and tasks) of one name
that reserve the same are one kind. Each role in a kind, such as a trial's learner or its env runners, is sized by its
fullest worker, plus a margin, on the smallest card that can hold it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.holder_names import name_of_kind
from placement_checks.attribution.model import WHOLE, HolderAttempt, Relation, Work
from placement_checks.attribution.spans import peak, within
from placement_checks.checks import wording
from placement_checks.checks.explain import errors, exhaustion
from placement_checks.checks.explain.setting import TRAIN_WORKER, Circumstances
from placement_checks.checks.facts import by_device, collect, gpus_in, once_per_run, size_of
from placement_checks.checks.result import Advice
from placement_checks.evidence.model import Device, DeviceId, ProcessId
from placement_checks.units import format_size

MARGIN = 0.2
"""The fraction of a measured peak of memory that is added to it before a share is advised."""
_ALIKE = 1.1
"""Peaks within this ratio count as the same."""


class _Measured(NamedTuple):
    """The workers of one role in one attempt."""

    attempt: HolderAttempt
    work: Work
    """That of the fullest worker."""
    peak: int
    """The bytes that it held on its fullest device; 0 without a figure."""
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
    """The share to ask for, in units of which a GPU has `WHOLE`; None where the need is not known."""
    caveats: list[str]
    """Where the need is not known, the one reason for that."""


def advise(attribution: Attribution) -> tuple[Advice, ...]:
    """Advice for each role in each kind of trial, actor or task that used a GPU."""
    kinds: dict[tuple[str, str, float], dict[str, list[_Measured]]] = defaultdict(lambda: defaultdict(list))
    for attempt in attribution.attempts:
        if attempt.pieces:
            holder = attempt.holder
            roles = kinds[holder.kind, name_of_kind(holder), gpus_in(holder.bundles)]
            for role, measured in _measure(attribution, attempt):
                roles[role].append(measured)
    advice = []
    for (_, name, _), roles in kinds.items():
        sizes = [_size(attribution, role, measured) for role, measured in roles.items()]
        at_once = _at_once(sizes)
        advice += [_advice(attribution, name, sized, at_once, has_roles=len(sizes) > 1) for sized in sizes]
    return tuple(advice)


def sentences(all_advice: Sequence[Advice]) -> list[str]:
    """Each message with its caveats, for a report. The caveats that hold for all of them come last, once."""
    if not all_advice:
        return []
    common = [caveat for caveat in all_advice[0].caveats if all(caveat in advice.caveats for advice in all_advice)]
    texts = [[advice.message, *(caveat for caveat in advice.caveats if caveat not in common)] for advice in all_advice]
    texts[-1] += common
    return list(map(" ".join, texts))


def _measure(attribution: Attribution, attempt: HolderAttempt) -> Iterator[tuple[str, _Measured]]:
    """Each role that had a context in the attempt, with what its workers took."""
    pieces = attempt.pieces
    work = pieces[0].work
    if len(pieces) == 1 and work:  # a short cut for nearly every trial of a large sweep
        role = attribution.worker_of(work.assignment).role
        yield role, _Measured(attempt, work, memory.highest(attribution, pieces) or 0)
        return
    by_role = defaultdict(list)
    # A subprocess lives on its worker's share.
    for own in collect((piece.work.assignment.worker, piece) for piece in pieces if piece.work).values():
        work = min((piece.work for piece in own if piece.work), key=lambda work: work.assignment.kind == "subprocess")
        devices = by_device(own)
        most = max(memory.of_attempt(attribution, replace(attempt, work=[], pieces=own), device) for device in devices)
        gpus = max(min(len(devices), math.ceil(work.assignment.reserved)), 1)
        by_role[attribution.worker_of(work.assignment).role].append(_Measured(attempt, work, most, gpus))
    for role, workers in by_role.items():
        together = peak((*within(worker.work.start, worker.work.end, worker.work), 1) for worker in workers)
        yield role, _fullest(workers)._replace(gpus=max(worker.gpus for worker in workers), together=max(together, 1))


def _fullest(measured: Iterable[_Measured]) -> _Measured:
    return max(measured, key=lambda workers: workers.peak)


def _size(attribution: Attribution, role: str, measured: list[_Measured]) -> _Sized:
    fullest = _fullest(measured)
    setting = Circumstances(attribution, [fullest.work])
    possible = sorted(setting.wanted_and_shown_cards or setting.shown_cards, key=lambda card: card.memory or 0)
    cards = [card for card in possible if (card.memory or 0) >= fullest.peak]
    if _ran_out_of_memory(attribution, measured):
        return _Sized(role, measured, cards, None, ["It ran out of memory, so it needs more than it was seen to take."])
    if not (fullest.peak and cards):
        return _Sized(role, measured, [], None, ["The driver gave no figure for its memory, or for the card's."])
    caveats = []
    too_small = [card.id for card in possible if card.memory and card.memory < fullest.peak]
    if too_small:
        caveats.append(f"It does not fit on {wording.devices(attribution, too_small)} at all.")
    taken = _taken_by_tenants(attribution) & {card.id for card in cards}
    if taken:
        caveats.append(f"Other tenants hold part of {wording.devices(attribution, taken)}, so fewer may fit there.")
    units, reasons = _share(role, measured, cards)
    return _Sized(role, measured, cards, units, caveats + reasons)


def _share(role: str, measured: list[_Measured], cards: list[Device]) -> tuple[int, list[str]]:
    """The units of a GPU that a role should ask for, and the caveats about that number."""
    need = _fullest(measured).peak * (1 + MARGIN) / (cards[0].memory or 1)
    gpus = max(workers.gpus for workers in measured)
    units = WHOLE * gpus if gpus > 1 else _packing_share(need)
    caveats = []
    if need > 1:
        caveats.append("Even a whole card leaves less than that margin.")
    if units < WHOLE and any(card.exclusive_process for card in cards):
        units = WHOLE
        caveats.append("A card in exclusive-process mode admits one process, whatever its size.")
    is_rank = role == TRAIN_WORKER or (role == "learner" and any(workers.together > 1 for workers in measured))
    if is_rank and units <= WHOLE // 2:
        caveats.append("NCCL refuses two ranks on one card, so under NCCL ask for a whole GPU for each rank.")
    return units, caveats


def _ran_out_of_memory(attribution: Attribution, measured: list[_Measured]) -> bool:
    # An error in an actor's method is no holder's, and only its process tells of it.
    starved = _starved_processes(attribution)
    if starved and any(workers.work.assignment.process in starved for workers in measured):
        return True
    texts = {error for workers in measured for error in (workers.attempt.attempt.error, workers.attempt.holder.error)}
    return any(errors.of_error_text(error) == "out_of_memory" for error in texts if error)


@once_per_run
def _starved_processes(attribution: Attribution) -> set[ProcessId]:
    processes = attribution.evidence.processes
    return {process.id for process in processes for call in process.calls if call.act == "out_of_memory"}


def _taken_by_tenants(attribution: Attribution) -> set[DeviceId]:
    """The cards of which another tenant held a good part. A display's few megabytes are within the margin."""
    taken = set()
    for piece in attribution.related[Relation.TENANT]:
        held = memory.highest(attribution, [piece]) or 0
        if held > exhaustion.TELLING_SHARE * size_of(attribution, piece.context.device):
            taken.add(piece.context.device)
    return taken


def _packing_share(need: float) -> int:
    """The smallest of 1, 1/2, 1/3 and so on that is at least `need`, as Ray rounds it. Any other wastes the rest."""
    least = max(math.ceil(need * WHOLE), 1)
    return WHOLE // max(WHOLE // least, 1)


def _at_once(roles: Sequence[_Sized]) -> int | None:
    """How many holders the cards have room for, if each takes its shares from the first cards that have them."""
    requests = []
    for role in roles:
        if role.units is None:
            return None
        requests += [(role.units, role.cards)] * max(workers.together for workers in role.measured)
    requests.sort(key=lambda request: -request[0])
    units, cards = requests[0]
    if len(requests) == 1 and units <= WHOLE:
        return len(cards) * (WHOLE // units)
    free: dict[DeviceId, int] = defaultdict(lambda: WHOLE)
    count = 0
    while all(_take(free, cards, units) for units, cards in requests):
        count += 1
    return count


def _take(free: dict[DeviceId, int], cards: Iterable[Device], units: int) -> bool:
    """Takes the units out of `free`, and says whether that was possible. Several GPUs must be on one host."""
    share, by_host = min(units, WHOLE), defaultdict(list)
    for card in cards:
        if free[card.id] >= share:
            by_host[card.host].append(card.id)
            if len(by_host[card.host]) * share >= units:
                for device in by_host[card.host]:
                    free[device] -= share
                return True
    return False


def _advice(attribution: Attribution, name: str, sized: _Sized, at_once: int | None, *, has_roles: bool) -> Advice:
    measured, units = sized.measured, sized.units
    fullest = _fullest(measured)
    kind, is_simulated = fullest.attempt.holder.kind, attribution.evidence.gpus == "simulated"
    who = f"{kind} of {name}" if name and kind == "trial" else f"{kind} {name}".strip()
    if has_roles or (kind == "trial" and sized.role != "trainable"):
        who = f"{sized.role} in {'an' if kind == 'actor' else 'a'} {who}"
    caveats, card = list(sized.caveats), sized.cards[0].memory if sized.cards else None
    depends_on = _deciding_config(measured)
    if units is None:
        message = f"No share can be advised for each {who}. {caveats.pop()}"
    else:
        share = wording.gpus(units / WHOLE) if units >= WHOLE else f"1/{WHOLE // units} GPU"
        message = (
            f"{share} would hold each {who}: a peak of {format_size(fullest.peak)}, context included,"
            f" plus {MARGIN:.0%}, on a card of {format_size(card or 0)}."
        )
        if at_once is not None:
            message += f" {wording.counted(at_once, kind)} would then run at once, if CPUs allow."
        if depends_on:
            lowest = format_size(min(workers.peak for workers in measured if workers.peak))
            caveats.append(
                f"The peak depends on the config: it is {format_size(fullest.peak)} with {', '.join(depends_on)}, and"
                f" as low as {lowest} with others. Values that were not tried may need more."
            )
        if _may_be_higher(attribution, measured):
            caveats.append("Not all of the work was seen to its end, so the true peak may be higher.")
        if is_simulated:
            caveats.append(
                "Simulated peaks are too low, as they lack torch's cache and workspaces: measure on a real GPU."
            )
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
    """Whether the true peak may have been missed, because the work broke off or was not seen throughout."""
    outcome = attribution.evidence.outcome
    if not attribution.shows("allocations") or outcome.kind != "finished" or outcome.script_status or attribution.gaps:
        return True
    return any(not workers.peak or workers.attempt.attempt.ending == "failed" for workers in measured)


def _deciding_config(measured: Sequence[_Measured]) -> tuple[str, ...]:
    """The fullest trial's hyperparameters, if peaks differ between configs; where some explain that, only those."""
    peaks: dict[tuple[str, ...], int] = {}
    for workers in measured:
        config = workers.attempt.holder.config
        if workers.peak > peaks.get(config, 0):
            peaks[config] = workers.peak
    if len(peaks) < 2 or _are_alike(list(peaks.values())):
        return ()
    fullest = max(peaks, key=peaks.__getitem__)
    explaining = []
    for chosen in fullest:
        prefix = chosen.partition("=")[0] + "="
        by_value = collect(
            (next((pair for pair in config if pair.startswith(prefix)), ""), most) for config, most in peaks.items()
        )
        # A value that is new in every trial, as a sampled one is, would explain anything.
        if len(by_value) < len(peaks) and all(map(_are_alike, by_value.values())):
            explaining.append(chosen)
    return tuple(explaining) or fullest


def _are_alike(peaks: list[int]) -> bool:
    return max(peaks) <= _ALIKE * min(peaks)
