"""What a finding adds in the user's own terms: hyperparameters, ranks and replicas, and whose GPU was taken."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation, Work
from placement_checks.checks import wording
from placement_checks.checks.explain import blame, causes, exhaustion
from placement_checks.checks.findings import Findings
from placement_checks.checks.result import About, Finding
from placement_checks.evidence.model import DeviceId, Holder

_MOST_HOLDERS, _MOST_PARAMETERS, _MOST_WORK = 3, 6, 64
_MOST_COMPARED = 1000
"""The most findings of one check whose trials are compared with the others."""

_OF_ALL_TRIALS = ("too_few_at_once", "too_many_at_once")

_EMPTY_CONTEXT = (
    "No tensor was ever put in that context. torch can open one without any: for set_device, which Ray Train calls for"
    " every rank, and for an optimiser's step or torch.compile on the CPU."
)

_Config = dict[str, str]


def told_in_full(attribution: Attribution, found: Findings, *, are_failures: bool) -> tuple[Finding, ...]:
    """The findings that are shown, with their lines and details. Each takes a pass over the run."""
    details, shared = _Details(attribution), None
    is_whole = attribution.evidence.outcome.kind != "ongoing" and found.total <= _MOST_COMPARED
    if are_failures and is_whole and details.has_configs and found.shown[0].cause not in _OF_ALL_TRIALS:
        every = list(found.every())
        if len(every) == found.total:
            culprits = [it for each in every if each.about for it in _culprits(attribution, each.about)]
            shared = details.shared_values(culprits)
            if shared and found.shown[0].cause in causes.DISPLACED:
                shared += details.luck_of_the_card(culprits)
    told = []
    for each in found.shown:
        if about := each.about:
            lines = blame.lines(attribution, about.causes, about.work, about.pieces) if are_failures else ()
            more = (*each.details, *([shared] if shared and about.holders else []), *details.of(each, about))
            lines = tuple(dict.fromkeys(each.lines + lines))
            message = each.message + (blame.pointer(attribution, lines[0]) if lines else "")
            each = replace(each, message=message, lines=lines, details=more, about=None)
        told.append(each)
    return tuple(told)


def _culprits(attribution: Attribution, about: About) -> Sequence[Holder]:
    """Where some were on devices that are not theirs, the others are only the victims."""

    def has_strayed(work: Work) -> bool:
        is_misplaced = any(piece.relation in (Relation.STRAY, Relation.UNRESERVED) for piece in work.pieces)
        return is_misplaced or (work.reserves and any(attribution.masked_elsewhere(work)))

    strays = [work.holder for work in about.work if work.holder and has_strayed(work)] if about.is_collision else []
    return strays or about.holders


class _Details:
    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        trials = (it for it in attribution.evidence.holders if it.config)
        self._configs: dict[str, _Config] = {
            it.name: dict(pair.partition("=")[::2] for pair in it.config) for it in trials
        }
        self._have_run = {it.name for it in attribution.evidence.holders if it.config and it.attempts}
        values = defaultdict(set)
        for config in self._configs.values():
            for name, value in config.items():
                values[name].add(value)
        self._varied = [name for name, seen in values.items() if len(seen) > 1 or len(self._configs) == 1]
        self.has_configs = bool(self._varied)

    def of(self, found: Finding, about: About) -> Iterator[str]:
        attribution, some_work = self._attribution, about.work[:_MOST_WORK]
        for holder in _culprits(attribution, about)[:_MOST_HOLDERS]:
            config = self._configs.get(holder.name, {})
            if varied := [name for name in self._varied if name in config]:
                yield f"{holder.name} has {_pairs(config, varied)}."
        titled = {it.holder.name: it.assignment.title for it in some_work if it.holder and _is_root(it)}
        untold = ((name, title) for name, title in titled.items() if title and title not in found.message)
        yield from (f"{name} is the {title}." for name, title in islice(untold, _MOST_HOLDERS))
        if not about.is_collision:  # whose message names both sides
            yield from islice(self._taken(some_work), _MOST_HOLDERS)
        unused = (piece for work in some_work for piece in work.pieces if found.cause == "never_used")
        if any(piece.contents == "nothing" for piece in chain(about.pieces, unused)):
            yield _EMPTY_CONTEXT
        if found.cause == "out_of_memory":
            every = [it for work in some_work for it in exhaustion.shortages(attribution, work)]
            yield from exhaustion.details(attribution, ([it for it in every if it.call] or every)[:1])

    def shared_values(self, culprits: Iterable[Holder]) -> str | None:
        """What sets the trials that fail apart from the others that ran."""
        names = {holder.name for holder in culprits if holder.config}
        failing = [self._configs[name] for name in sorted(names)]
        others = [self._configs[name] for name in self._have_run - names]
        if not failing or not others:
            return None
        first = failing[0]
        shared = [name for name in self._varied if name in first and all(it.get(name) == first[name] for it in failing)]
        shared = [name for name in shared if any(it.get(name) != first[name] for it in others)]
        tally = f"{len(failing):,} of {len(failing) + len(others):,} trials"

        def alike(keys: Collection[str]) -> int:
            return sum(all(it.get(key) == first[key] for key in keys) for it in others)

        telling = [name for name in shared if not alike([name])]
        if len(failing) == 1 and len(self._varied) > 1:  # any value of a random search sets one trial apart
            return None
        if telling or (shared and not alike(shared)):
            return f"Only the trials with {_pairs(first, telling or shared)} fail this check ({tally})."
        if bound := next(filter(None, (_bound(name, failing, others) for name in self._varied)), None):
            return f"Only the trials with {bound} fail this check ({tally})."
        if shared and len(failing) > 1:
            rest = f"as {'does' if alike(shared) == 1 else 'do'} {alike(shared):,} of the others"
            return f"Those that fail this check ({tally}) all have {_pairs(first, shared)}, {rest}."
        return None

    def luck_of_the_card(self, culprits: Iterable[Holder]) -> str:
        """Code that takes GPU 0 in every trial fails only those that Ray assigned another, whatever their config."""
        names = {holder.name for holder in culprits}
        theirs: set[DeviceId] = set()
        others: set[DeviceId] = set()
        for work in self._attribution.workers:
            if work.holder and work.holder.config:
                (theirs if work.holder.name in names else others).update(work.assignment.assigned)
        if not theirs or theirs & others:
            return ""
        return f" No other trial was assigned {wording.devices(self._attribution, theirs)}, so that may be the reason."

    def _taken(self, some_work: Iterable[Work]) -> Iterator[str]:
        """Whose the devices were on which the work had no right."""
        attribution = self._attribution
        spans: dict[DeviceId, list[tuple[float, float]]] = defaultdict(list)
        intruders = set()
        for piece in chain.from_iterable(work.pieces for work in some_work):
            if piece.relation in (Relation.STRAY, Relation.UNRESERVED):
                spans[piece.context.device].append((piece.start, piece.end))
                intruders.add(piece.work)
        for device, times in spans.items():
            owners = [
                work
                for work in attribution.workers
                if device in work.assignment.assigned
                and work not in intruders
                and any(start < work.end and work.start < end for start, end in times)
            ]
            where = wording.devices(attribution, [device])
            if owners:
                names = wording.some((wording.who(attribution, it) for it in islice(owners, _MOST_WORK)), most=2)
                yield f"Ray had assigned {where} to {names} at that time."


def _is_root(work: Work) -> bool:
    return work.assignment.root == work.assignment.id


def _pairs(config: _Config, names: Sequence[str]) -> str:
    return wording.some((f"{name}={config[name]}" for name in names), most=_MOST_PARAMETERS)


def _bound(name: str, failing: Sequence[_Config], others: Sequence[_Config]) -> str | None:
    """Where a number divides them, as a batch size does for memory. Two on each side keep chance out of it."""
    try:
        bad, good = ([float(config[name]) for config in configs] for configs in (failing, others))
    except (KeyError, ValueError):
        return None
    if min(len(bad), len(good)) < 2 or any(map(math.isnan, bad + good)):
        return None
    if min(bad) > max(good):
        return f"{name}={failing[bad.index(min(bad))][name]} or more"
    return f"{name}={failing[bad.index(max(bad))][name]} or less" if max(bad) < min(good) else None
