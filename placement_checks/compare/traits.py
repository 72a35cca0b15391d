"""Describes a run in words that another run of the same scenario would share, for `changes` to compare.

The description has no PIDs, ids, moments or numbers of cards. Workers go by their role, and cards by their model and by
whether Ray assigned them.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Work
from placement_checks.attribution.spans import merged, peak
from placement_checks.checks import wording
from placement_checks.checks.judge import judge
from placement_checks.compare import times
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import DeviceId, Evidence
from placement_checks.standing import verdict_word

TOPICS = {
    "verdict": "verdict",
    "gpus": "GPUs",
    "check": "{}",
    "bundles": "bundles of {}",
    "reserved": "reserved by {}",
    "mask": "CUDA_VISIBLE_DEVICES of {}",
    "devices": "used by {}",
    "concurrency": "most {} at once",
    "memory": "peak memory of {}",
    "gpu_time": "GPU time of {}",
}
"""What is compared, and how a line about it begins."""


class Trait(NamedTuple):
    """One thing to compare: a key of `TOPICS`, and the check, workers or holders that it is about."""

    topic: str
    name: str


@dataclass
class RunTraits:
    """The description of one run, which `traits_of` builds. `name` and `path` are its scenario's."""

    name: str
    path: str
    versions: dict[str, str]
    is_cut_short: bool
    failed: set[str]
    """The names of the checks that failed."""
    seen: dict[Trait, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The values of each trait. Workers of one name may differ, as two trials' masks can."""
    telling: set[Trait] = field(default_factory=set)
    """The traits whose absence from another run is a change."""
    memory: dict[str, int] = field(default_factory=dict)
    """The highest peak of GPU memory among the workers of each name, in bytes."""
    gpu_time: dict[str, times.KindTime] = field(default_factory=dict)
    """The account of each kind of holder. It is empty if the run was cut short, or is of a format without one."""

    def add(self, topic: str, name: str, value: str, *, is_telling: bool = True) -> None:
        trait = Trait(topic, name)
        self.seen[trait].add(value)
        if is_telling:
            self.telling.add(trait)


@collector_paused()
def traits_of(evidence: Evidence) -> RunTraits:
    attribution, result = Attribution(evidence), judge(evidence)
    is_whole = evidence.outcome.kind in ("finished", "refused") or not attribution.shows("whole_run")
    scenario, failed = evidence.scenario, {check.name for check in result.failed}
    traits = RunTraits(scenario.name, scenario.path, evidence.versions, is_cut_short=not is_whole, failed=failed)
    traits.add("verdict", "", verdict_word(result))
    traits.add("gpus", "", evidence.gpus)
    for check in result.checks:
        causes = ", ".join(sorted({finding.cause for finding in check.findings}))
        traits.add("check", check.name, check.verdict.replace("_", " ") + (f" ({causes})" if causes else ""))
    for holder in evidence.holders:
        if holder.bundles:
            traits.add("bundles", holder.group, _bundles(holder.bundles), is_telling=holder.kind == "trial")
    for group in evidence.groups:
        traits.add("bundles", wording.group(group) if group.name else "placement groups", _bundles(group.bundles))
    for work in attribution.work:
        _add_work(traits, attribution, work)
    if is_whole:
        _add_concurrency(traits, attribution)
    if is_whole and not evidence.keeps_older_rules:
        traits.gpu_time = times.by_kind(result.gpu_time)
    return traits


def _add_work(traits: RunTraits, attribution: Attribution, work: Work) -> None:
    """Add what one worker reserved, which cards it could see and used, and its peak of memory."""
    assignment, holder = work.assignment, work.holder
    name = f"{holder.group} ({assignment.role})" if holder and holder.group != assignment.role else assignment.role
    if work.reserves:
        traits.add("reserved", name, wording.gpus(assignment.reserved))
    readings = attribution.readings_during(assignment, work.start, work.end)
    if readings:
        last = readings[-1]
        shown = _devices(attribution, last.visible, assignment.assigned) if last.mask else ""
        traits.add("mask", name, "unset" if last.mask is None else shown or "empty", is_telling=False)
    pieces = [piece for piece in work.pieces if piece.proves_use]
    if pieces or not traits.is_cut_short:
        used = _devices(attribution, {piece.context.device for piece in pieces}, assignment.assigned)
        traits.add("devices", name, used, is_telling=bool(pieces))
    most = memory.highest(attribution, pieces)
    if most and not traits.is_cut_short:
        traits.memory[name] = max(most, traits.memory.get(name, 0))


def _add_concurrency(traits: RunTraits, attribution: Attribution) -> None:
    """Add how many holders of each name ran at once, and on how many GPUs.

    Plain tasks are left out, since their overlap depends on how soon their workers start.
    """
    spans, on_device = defaultdict(list), defaultdict(list)
    for attempt in attribution.attempts:
        if attempt.holder.kind != "task":
            spans[attempt.holder.group].append((attempt.start, attempt.end, 1))
            for work in attempt.workers:
                for device in work.assignment.assigned:
                    on_device[device].append(work)
    for group, loads in spans.items():
        traits.add("concurrency", group, str(peak(loads)), is_telling=False)
    if on_device:
        most = peak((*span, 1) for workers in on_device.values() for span in merged(workers))
        traits.add("concurrency", "GPUs assigned", str(most), is_telling=False)


def _bundles(bundles: Sequence[Mapping[str, float]]) -> str:
    """The bundles in words, with like neighbours counted."""

    def described(bundle: Mapping[str, float]) -> str:
        # A node's own resource has the node's address in its name.
        amounts = (("node" if name.startswith("node:") else name, amount) for name, amount in bundle.items())
        return "{" + ", ".join(f"{name}: {amount:.10g}" for name, amount in sorted(amounts) if amount) + "}"

    counted = ((text, len(list(alike))) for text, alike in itertools.groupby(map(described, bundles)))
    return " + ".join(_times(count, text) for text, count in counted)


def _devices(attribution: Attribution, devices: Iterable[DeviceId], assigned: Sequence[DeviceId]) -> str:
    """The devices in words: counted by model, and by whether Ray gave them to the worker."""
    known = attribution.devices
    kinds = Counter(
        (device not in assigned, known[device].name if device in known else "unknown GPU") for device in devices
    )
    parts = (
        f"{_times(count, model)} ({'not assigned' if is_foreign else 'assigned'})"
        for (is_foreign, model), count in sorted(kinds.items())
    )
    return " + ".join(parts) or "no GPU"


def _times(count: int, text: str) -> str:
    return text if count == 1 else f"{count} x {text}"
