"""A run in words that another run of the same scenario would share: without PIDs, ids, times or cards' numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Work
from placement_checks.attribution.spans import merged, peak
from placement_checks.checks import wording
from placement_checks.checks.judge import judge
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import DeviceId, Evidence
from placement_checks.report.suite import verdict_word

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
}
"""What is compared, and how a line about it begins."""


class Trait(NamedTuple):
    topic: str
    name: str


@dataclass
class RunTraits:
    name: str
    path: str
    versions: dict[str, str]
    is_cut_short: bool
    seen: dict[Trait, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Workers of one name may differ, as two trials' masks can."""
    telling: set[Trait] = field(default_factory=set)
    """Those whose absence from another run is a change."""
    memory: dict[str, int] = field(default_factory=dict)

    def add(self, topic: str, name: str, value: str, *, is_telling: bool = True) -> None:
        self.seen[trait := Trait(topic, name)].add(value)
        if is_telling:
            self.telling.add(trait)


@collector_paused()
def traits_of(evidence: Evidence) -> RunTraits:
    attribution, result = Attribution(evidence), judge(evidence)
    is_whole = evidence.outcome.kind in ("finished", "refused") or not attribution.shows("whole_run")
    traits = RunTraits(evidence.scenario.name, evidence.scenario.path, evidence.versions, is_cut_short=not is_whole)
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
    return traits


def _add_work(traits: RunTraits, attribution: Attribution, work: Work) -> None:
    assignment, holder = work.assignment, work.holder
    name = f"{holder.group} ({assignment.role})" if holder and holder.group != assignment.role else assignment.role
    if work.reserves:
        traits.add("reserved", name, wording.gpus(assignment.reserved))
    if readings := attribution.readings_during(assignment, work.start, work.end):
        last = readings[-1]
        shown = _devices(attribution, last.visible, assignment.assigned) if last.mask else ""
        traits.add("mask", name, "unset" if last.mask is None else shown or "empty", is_telling=False)
    pieces = [piece for piece in work.pieces if piece.proves_use]
    if pieces or not traits.is_cut_short:
        used = _devices(attribution, {piece.context.device for piece in pieces}, assignment.assigned)
        traits.add("devices", name, used, is_telling=bool(pieces))
    if not traits.is_cut_short and (most := memory.highest(attribution, pieces)):
        traits.memory[name] = max(most, traits.memory.get(name, 0))


def _add_concurrency(traits: RunTraits, attribution: Attribution) -> None:
    """Not of plain tasks, whose overlap depends on how soon their workers start."""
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
    """A node's own resource has its address for a name."""

    def described(bundle: Mapping[str, float]) -> str:
        amounts = ((name.partition(":")[0] if name.startswith("node:") else name, it) for name, it in bundle.items())
        return "{" + ", ".join(f"{name}: {amount:.10g}" for name, amount in sorted(amounts) if amount) + "}"

    runs: list[tuple[str, int]] = []
    for text in map(described, bundles):
        runs.append((text, runs.pop()[1] + 1 if runs and runs[-1][0] == text else 1))
    return " + ".join(text if count == 1 else f"{count} x {text}" for text, count in runs)


def _devices(attribution: Attribution, devices: Iterable[DeviceId], assigned: Sequence[DeviceId]) -> str:
    """By model, and by whether Ray gave them to the worker."""
    kinds = Counter(
        (it not in assigned, known.name if (known := attribution.devices.get(it)) else "unknown GPU") for it in devices
    )
    parts = (
        f"{f'{count} x ' if count > 1 else ''}{model} ({'not assigned' if is_foreign else 'assigned'})"
        for (is_foreign, model), count in sorted(kinds.items())
    )
    return " + ".join(parts) or "no GPU"
