"""Checks that hold what was used against what was reserved."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, HolderAttempt, Piece, Relation, Work
from placement_checks.checks import doubts, harmless, ongoing, wording
from placement_checks.checks.catalogue import declare
from placement_checks.checks.explain import diagnosis
from placement_checks.checks.explain.causes import DISPLACED
from placement_checks.checks.findings import Judgement, assigned_places, finding, findings
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Assignment, PlacementGroup


@declare(
    by_default=True,
    sketch="stray_use",
    title="A worker uses a GPU that it was not assigned",
    promise="A process with a reservation uses only the devices that it was assigned.",
    fails="a process with a reservation has a context on a device that it was not assigned",
    detail="A subprocess is held to its worker's assignment, and a graphics context counts. A wide mask is no fault so"
    " long as the code picks its own card. A card that Ray does not have cannot be assigned, whatever a mask makes of"
    " Ray's ids.",
    no_subject="No process with a reservation was seen using a GPU.",
    causes=(*DISPLACED, "mask_in_runtime_env"),
)
def uses_assigned_device(attribution: Attribution) -> Judgement:
    def describe(strays: tuple[Work, list[Piece]]) -> Finding:
        work, pieces = strays
        given, used = wording.devices(attribution, work.assignment.assigned), wording.used(attribution, pieces)
        message = f"{wording.who(attribution, work)} was assigned {given}, but used {used}."
        causes = diagnosis.of_displacement(attribution, work, pieces[0].context.device)
        return finding(attribution, message, causes, pieces=pieces)

    reserving = (assignment for assignment in attribution.assignments.values() if assignment.reserved > 0)
    unsure = (piece.work for piece in attribution.related[Relation.DOUBTFUL] if piece.work)
    users = len({piece.context.process for piece in attribution.related[Relation.ASSIGNED]})
    return Judgement(
        failures=findings(_by_assignment(attribution.related[Relation.STRAY]), describe),
        doubts=doubts.during(attribution, reserving)
        + doubts.unresolved_among(attribution, dict.fromkeys([*attribution.workers, *unsure])),
        proven=f"{wording.counted(users, 'process', 'processes')} used only what Ray had assigned." if users else None,
    )


def _by_assignment(pieces: Iterable[Piece]) -> list[tuple[Work, list[Piece]]]:
    """Each under the work of its first piece."""
    found: dict[Hashable, tuple[Work, list[Piece]]] = {}
    for piece in pieces:
        if piece.work:
            found.setdefault(piece.work.assignment.id, (piece.work, []))[1].append(piece)
    return list(found.values())


@declare(
    by_default=True,
    needs_whole_run=True,
    needs=("endings", "whole_run"),
    sketch="idle_card",
    title="A reserved GPU stays idle",
    promise="Every reserved GPU is used.",
    fails="a holder that ended well left a reserved GPU idle, or nothing used a bundle with a GPU",
    detail="Each completed or paused attempt is judged, except one without a result where another has one, and so is"
    " each placement group, whoever made it. The failure rests on absence, so evidence that could hide the use makes it"
    " inconclusive instead. So does a holder that was stopped before its first result, and one that only inherited a"
    " context from the holder before it. A context is not use if torch opened it, its allocator served nothing there,"
    " and its memory never grew. Where that cannot be told it counts: under `cudaMallocAsync`, a pluggable allocator or"
    " CUDA IPC, and in a process that has loaded another CUDA library or a renderer. A scout is a note: work in a"
    " placement group of the user's that opens no context, and ends before other work uses the same bundle, however"
    " long it ran.",
    no_subject="No holder that reserved a GPU ended well.",
    causes=("never_used", "partly_used", "empty_bundle", "mask_in_runtime_env", "mask_overwritten"),
)
def reserved_gpus_used(attribution: Attribution) -> Judgement:
    def describe(attempt: HolderAttempt) -> Finding:
        name, work = attempt.holder.name, [it for it in attempt.work if it.assignment.reserved or it.pieces]
        given, used = wording.devices(attribution, attempt.assigned), wording.devices(attribution, attempt.held)
        empty = _empty_bundles(attempt.holder.bundles, _in_own_group(attribution, attempt))
        message = f"{name} reserved room on {wording.counted(needs[attempt], 'GPU')}, was assigned {given}"
        message += f" and used {used}."
        if opened := {piece.context.device for piece in attempt.pieces} - attempt.held:
            message += f" Its context on {wording.devices(attribution, opened)} stayed empty."
        if len(attempt.held) >= needs[attempt]:
            message = f"{name} left {_bundles(empty, attempt.holder.bundles)} without a worker."
        causes = diagnosis.of_disuse(attribution, attempt, has_empty_bundle=empty > 0)
        places = assigned_places(attribution, filter(_has_put_nothing, attempt.workers))
        return finding(attribution, message, causes, work or attempt.work, holders=[attempt.holder], places=places)

    def describe_unproven(attempt: HolderAttempt) -> Finding:
        why, cause = "was stopped before its first result, and had not yet used its GPUs", "ended_too_soon"
        if attempt.attempt.progressed:
            where = wording.devices(attribution, attempt.held - attempt.used)
            why, cause = f"inherited a context on {where}, and was not seen using it", "inherited_context"
            if any(piece.contents == "unknown" for piece in attempt.pieces):
                why, cause = f"opened a context on {where}, which may have stayed empty", "contents_unknown"
        return finding(attribution, f"{attempt.holder.name} {why}.", cause, attempt.workers, holders=[attempt.holder])

    judged = (it for attempts in attribution.attempts_of.values() for it in _ended_well(attribution, attempts))
    scouts = set(harmless.scouts(attribution))
    if ongoing.is_ongoing(attribution):  # the work that they scouted for may be yet to come
        scouts.update(filter(harmless.may_be_scout, attribution.attempts))
    needs = {attempt: needed for attempt in judged if attempt not in scouts and (needed := _devices_needed(attempt))}
    may_hide_use = doubts.hiding_use(attribution)
    blamed, unproven = [], []
    for attempt, needed in needs.items():
        bundles = attempt.holder.bundles
        is_empty = len(bundles) > 1 and _empty_bundles(bundles, _in_own_group(attribution, attempt))
        if not is_empty and len(attempt.used) >= needed:
            continue
        if not attempt.attempt.progressed or (not is_empty and len(attempt.held) >= needed):
            unproven.append(attempt)
        elif not may_hide_use(attempt):
            blamed.append(attempt)
    groups = _groups(attribution)
    holders = wording.counted(len({attempt.holder.id for attempt in needs}), "holder")
    return Judgement(
        failures=findings(blamed, describe) + groups.failures,
        doubts=doubts.during(attribution, needs)
        + doubts.unresolved_among(attribution, (work for attempt in needs for work in attempt.workers))
        + findings(unproven, describe_unproven)
        + groups.doubts,
        proven=f"{holders} used every reserved GPU." if needs else None,
    )


def _has_put_nothing(work: Work) -> bool:
    return all(piece.contents == "nothing" for piece in work.pieces)


def _ended_well(attribution: Attribution, attempts: list[HolderAttempt]) -> list[HolderAttempt]:
    if not attempts or not attribution.ended_well(attempts[0].holder) or not ongoing.is_over(attribution, attempts[-1]):
        return []
    # A resume that is stopped at once has had no chance to use anything.
    progressed = len(attempts) > 1 and any(it.attempt.progressed for it in attempts)
    return [
        it
        for it in attempts
        if it.attempt.ending in ("completed", "paused") and (it.attempt.progressed or not progressed)
    ]


def _groups(attribution: Attribution) -> Judgement:
    """Whether their bundles had workers. Whether those used their GPUs is asked of the workers' own holders."""

    def describe(group: PlacementGroup, cause: str = "empty_bundle") -> Finding:
        workers = [work.assignment for work in inside[group.id]]
        if empty := _empty_bundles(group.bundles, workers):
            message = f"No worker reserved {_bundles(empty, group.bundles)} in {wording.group(group)}."
        else:
            given = wording.devices(attribution, (device for worker in workers for device in worker.assigned))
            needed = wording.counted(_fewest_devices(*_amounts(group.bundles)), "GPU")
            message = f"There is room on {needed} in {wording.group(group)}, and its workers had only {given}."
        maker = _maker(attribution, group)
        found = finding(attribution, message, cause, inside[group.id], holders=[maker.holder] if maker else [])
        asker = attribution.assignments.get(group.maker or "")
        # The reservation is its maker's, so a waiver for the workers inside does not cover it.
        names = [maker.holder.group] if maker else [asker.role] if asker else []
        return replace(found, parties=frozenset([frozenset(names)]), groups=frozenset([group.id]))

    evidence = attribution.evidence
    if not evidence.groups or evidence.outcome.kind != "finished" or evidence.outcome.script_status:
        return Judgement()
    inside: dict[str | None, list[Work]] = defaultdict(list)
    for work in attribution.workers:
        inside[work.assignment.group].append(work)
    blamed: list[PlacementGroup] = []
    cut_off: list[PlacementGroup] = []
    for group in evidence.groups:
        workers, maker = [work.assignment for work in inside[group.id]], _maker(attribution, group)
        # Whole bundles on one card are Ray's fault, which `bundles_honoured` tells, and not a bundle left empty.
        whole = {index for index, bundle in enumerate(group.bundles) if bundle.get("GPU", 0) >= 1}
        slots = {(it.node, slot, it.bundle if it.bundle in whole else None) for it in workers for slot in it.slots}
        is_full = not _empty_bundles(group.bundles, workers) and len(slots) >= _fewest_devices(*_amounts(group.bundles))
        holders = [maker.holder if maker else None, *(work.holder for work in inside[group.id])]
        if is_full or group.status != "placed" or any(it and it.status == "failed" for it in holders):
            continue
        if maker is None or maker.attempt.ending != "failed":
            (cut_off if group.awaited or (maker and not maker.attempt.progressed) else blamed).append(group)
    if blamed and (missing := doubts.of_missing_work(attribution)):
        return Judgement(doubts=missing)
    too_soon = findings(cut_off, lambda group: describe(group, "ended_too_soon"))
    return Judgement(failures=findings(blamed, describe), doubts=too_soon)


def _maker(attribution: Attribution, group: PlacementGroup) -> HolderAttempt | None:
    assignment = attribution.assignments.get(group.maker or "")
    return attribution.attempt_at(assignment, group.start) if assignment else None


def _in_own_group(attribution: Attribution, attempt: HolderAttempt) -> list[Assignment]:
    """Its workers, less those that have a placement group of their own or none, as Ray Train's do."""
    root = attribution.assignments.get(attempt.attempt.root)
    return [work.assignment for work in attempt.workers if root is None or work.assignment.group == root.group]


def _empty_bundles(bundles: Sequence[dict[str, float]], workers: Sequence[Assignment]) -> int:
    """How many bundles with a GPU had no worker, at the least: one whose bundle Ray does not name may have had any."""
    filled = len({it.bundle for it in workers} - {None}) + sum(it.bundle is None for it in workers)
    return max(len(_amounts(bundles)) - filled, 0)


def _bundles(count: int, bundles: Sequence[dict[str, float]]) -> str:
    total = len(_amounts(bundles))
    return f"{count} of the {total} bundles with a GPU" if total > 1 else "the bundle with a GPU"


def _amounts(bundles: Sequence[dict[str, float]]) -> list[float]:
    return [amount for bundle in bundles if (amount := bundle.get("GPU"))]


def _devices_needed(attempt: HolderAttempt) -> int:
    reserved = [math.ceil(work.assignment.reserved) for work in attempt.work]
    return max(len(attempt.assigned), _fewest_devices(*_amounts(attempt.holder.bundles)), *reserved)


@functools.lru_cache
def _fewest_devices(*amounts: float) -> int:
    shares = [math.floor(amount * WHOLE + 1e-6) for amount in amounts]
    unshareable = sum(units // WHOLE + (units % WHOLE > WHOLE // 2) for units in shares)
    return max(math.ceil(sum(shares) / WHOLE), unshareable)


@declare(
    by_default=True,
    passes_on_absence=True,
    is_about="process",
    title="A process uses a GPU without reserving one",
    promise="No process uses a GPU without reserving one.",
    fails="a process of the run holds a context without a reservation",
    detail="A Ray worker has only its own reservation, not its trial's, and only while its task or actor runs. The"
    " driver has none, though its graphics context is only a note. On a private Ray, so is its use of a card after the"
    " last reservation of that card has ended. Name this check under `expect` to fail that too, or to prove that a run"
    " stays off the GPUs altogether.",
    no_subject="No process of the run was observed.",
    causes=(
        "zero_gpu_worker_sees_all",
        "driver_uses_gpu",
        "entrypoint_gpu",
        "use_outside_work",
        "reused_worker",
        "mask_overwritten",
        "graphics_ignores_mask",
    ),
)
def no_unreserved_use(attribution: Attribution) -> Judgement:
    def describe(user: tuple[Work, list[Piece]]) -> Finding:
        work, pieces = user
        who, used = wording.who(attribution, work), wording.used(attribution, pieces)
        if pieces[0].context.start > work.assignment.end:
            message = f"{who} opened a context on {used} after its {work.assignment.kind} had ended."
            return finding(attribution, message, "use_outside_work", pieces=pieces)
        causes = {"driver_uses_gpu"}
        if attribution.worker_of(work.assignment).kind != "driver":
            causes = diagnosis.of_displacement(attribution, work, pieces[0].context.device)
        return finding(attribution, f"{who} reserved no GPU, but used {used}.", causes, pieces=pieces)

    def describe_bare(piece: Piece) -> Finding:
        who, used = wording.process(attribution, piece.context.process), wording.used(attribution, [piece])
        message = f"{who} used {used} before it had any task or actor."
        return finding(attribution, message, "use_outside_work", pieces=[piece])

    def describe_entrypoint(user: tuple[Work, list[Piece]]) -> Finding:
        work, pieces = user
        who, used = wording.who(attribution, work), wording.used(attribution, pieces)
        return finding(attribution, f"{who} used {used}, which may be its job's own.", "entrypoint_gpu", pieces=pieces)

    def may_be_entrypoints(piece: Piece) -> bool:
        worker = attribution.worker_of(piece.work.assignment) if piece.work else None
        return worker is not None and worker.kind == "driver" and piece.context.device in worker.assigned

    afterwards = set(harmless.driver_afterwards(attribution))
    unreserved = [piece for piece in attribution.related[Relation.UNRESERVED] if not attribution.is_display(piece)]
    unreserved = [piece for piece in unreserved if piece not in afterwards]
    entrypoints = findings(_by_assignment(list(filter(may_be_entrypoints, unreserved))), describe_entrypoint)
    unreserved = [piece for piece in unreserved if not may_be_entrypoints(piece)]
    if doubts.of_missing_work(attribution, ["unrecorded"]):  # the word of the work that it was in may be lost
        unreserved = [piece for piece in unreserved if piece.is_at_work]
    bare = [piece for piece in unreserved if piece.work is None]
    proven = f"No {'worker' if afterwards else 'process'} used a GPU without a reservation."
    return Judgement(
        failures=findings(_by_assignment(unreserved), describe) + findings(bare, describe_bare),
        doubts=entrypoints + doubts.at_any_time(attribution),
        proven=proven if attribution.assignments else None,
    )
