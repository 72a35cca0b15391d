"""Tells what changed between two runs, or two folders of results, for the commands `diff` and `bisect`.

Each run is first reduced to its `RunTraits`, which hold nothing that differs by chance. A scenario may have run several
times on each side, and what any of a side's runs showed counts as that side's.
"""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import statuses
from placement_checks.checks import wording
from placement_checks.compare import times
from placement_checks.compare.traits import TOPICS, RunTraits, Trait, traits_of
from placement_checks.errors import UsageError
from placement_checks.evidence import files, writing
from placement_checks.evidence.redaction import Redactor
from placement_checks.report.text import plain, wrap
from placement_checks.units import MIB, format_size

_TRACES_OF_A_RUN = ("ray.log", writing.drafts_of(files.FILE_NAME))
"""What a run's folder may hold even if its evidence could not be written."""
_ABSENT = "not there"
_CUT_SHORT = "A run was cut short, so what it had not yet shown is not compared."


@dataclass(frozen=True)
class Tolerance:
    """How much a peak of memory may differ. It has changed only if it differs by more than both of these."""

    fraction: float = 0.1
    size: int = 64 * MIB
    time: times.TimeTolerance = dataclasses.field(default_factory=times.TimeTolerance)
    """The same for the account of GPU time."""

    def allows(self, old: int, new: int) -> bool:
        return abs(new - old) <= max(self.size, self.fraction * old)


@dataclass(frozen=True)
class Change:
    """One thing that differs between the two sides, with its value on each in words."""

    topic: str
    """One of `traits.TOPICS`."""
    name: str
    """The check, or the workers or holders, that it is about; empty for the whole run."""
    old: str
    new: str

    def __str__(self) -> str:
        return f"{TOPICS[self.topic].format(self.name)}: {self.old} -> {self.new}"


@dataclass(frozen=True)
class Comparison:
    """All that differs between the old and the new runs of one scenario."""

    name: str
    changes: tuple[Change, ...]
    versions: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """The old and the new version of each package that differs, which is no change in itself."""
    notes: tuple[str, ...] = ()

    def text(self, width: int) -> str:
        versions = ", ".join(f"{name} {old} -> {new}" for name, (old, new) in self.versions.items())
        heading = f"{'CHANGED' if self.changes else 'SAME'} {self.name}" + (f" ({versions})" if versions else "")
        lines = (line for entry in (*self.changes, *self.notes) for line in wrap(str(entry), width))
        return "\n".join([plain(heading), *lines])

    def as_json(self) -> dict[str, Any]:
        versions = {name: {"old": old, "new": new} for name, (old, new) in self.versions.items()}
        return dataclasses.asdict(self) | {"changed": bool(self.changes), "versions": versions}


def exit_status(comparisons: Iterable[Comparison]) -> int:
    return statuses.FAIL if any(comparison.changes for comparison in comparisons) else statuses.PASS


def between(old: Path, new: Path, tolerance: Tolerance) -> list[Comparison]:
    """Compare each scenario. `old` and `new` are each an evidence file, a run's folder, or a folder of results.

    If only one of them is a single run, only that run's scenario is compared. Raises `UsageError`.
    """
    runs_before, runs_after = _runs(old, but=new), _runs(new, but=old)
    if _is_one_run(old) and _is_one_run(new):
        return [compared(runs_before, runs_after, tolerance)]
    # Scenarios in different folders may have one name, and the folders above them differ from one checkout to another.
    depth = max(_depth_that_tells_apart(runs_before), _depth_that_tells_apart(runs_after))
    before, after = _by_scenario(runs_before, depth), _by_scenario(runs_after, depth)
    keys = before if _is_one_run(old) else after if _is_one_run(new) else before | after
    return [compared(before.get(key, ()), after.get(key, ()), tolerance) for key in sorted(keys)]


def compared(old: Sequence[RunTraits], new: Sequence[RunTraits], tolerance: Tolerance) -> Comparison:
    """Compare the runs of one scenario on each side. One side may have none."""
    name = (new or old)[0].name
    if not (old and new):
        return Comparison(name, (Change("verdict", "", _verdicts(old), _verdicts(new)),))
    is_partial = any(run.is_cut_short for run in (*old, *new))
    changes = [*_changes(old, new, is_partial), *_memory_changes(old, new, tolerance)]
    of_time = times.differences([run.gpu_time for run in old], [run.gpu_time for run in new], tolerance.time)
    changes += (Change("gpu_time", *difference) for difference in of_time)
    changes.sort(key=lambda change: list(TOPICS).index(change.topic))
    versions = {}
    for package in old[0].versions | new[0].versions:
        before, after = _versions(old, package), _versions(new, package)
        if before != after:
            versions[package] = before, after
    redactor = Redactor.of({})
    masked = tuple(
        Change(change.topic, *map(redactor.text, (change.name, change.old, change.new))) for change in changes
    )
    return Comparison(name, masked, versions, (_CUT_SHORT,) if is_partial else ())


def _changes(old: Sequence[RunTraits], new: Sequence[RunTraits], is_partial: bool) -> Iterator[Change]:
    """The changes in all but memory and time. With `is_partial`, a run was cut short, so an absence shows nothing."""
    for trait in dict.fromkeys(trait for run in (*old, *new) for trait in run.seen):
        before, after = _values(old, trait), _values(new, trait)
        if trait.topic == "check" and is_partial:
            is_same = _failures(old, trait) == _failures(new, trait)
        elif before and after:
            is_same = before.keys() == after.keys()
        else:  # Ray's own helpers come and go; a worker that had a GPU shows as a reservation or a use
            is_same = is_partial or not any(trait in run.telling for run in (*old, *new))
        if not is_same:
            yield Change(*trait, _listed(before, len(old)), _listed(after, len(new)))


def _memory_changes(old: Sequence[RunTraits], new: Sequence[RunTraits], tolerance: Tolerance) -> Iterator[Change]:
    for name in dict.fromkeys(name for run in old for name in run.memory):
        before, after = (max(run.memory.get(name, 0) for run in side) for side in (old, new))
        if after and not tolerance.allows(before, after):
            yield Change("memory", name, format_size(before), f"{format_size(after)} ({after / before - 1:+.0%})")


def _values(runs: Sequence[RunTraits], trait: Trait) -> Counter[str]:
    """The values that a trait had, each with the number of runs that showed it."""
    return Counter(value for run in runs for value in run.seen.get(trait, ()))


def _failures(runs: Sequence[RunTraits], check: Trait) -> set[str]:
    """The values of a check's trait in those runs in which it failed."""
    return {value for run in runs if check.name in run.failed for value in run.seen[check]}


def _listed(values: Counter[str], runs: int) -> str:
    counted = (value if count == runs else f"{value} in {count} of {runs} runs" for value, count in values.items())
    return " or ".join(sorted(counted)) or _ABSENT


def _verdicts(runs: Sequence[RunTraits]) -> str:
    return _listed(_values(runs, Trait("verdict", "")), len(runs)) if runs else "not run"


def _versions(runs: Sequence[RunTraits], package: str) -> str:
    return wording.some(sorted(run.versions.get(package, "none") for run in runs))


def _is_one_run(path: Path) -> bool:
    return not os.path.isdir(path) or os.path.exists(path / files.FILE_NAME)


def _runs(path: Path, *, but: Path) -> list[RunTraits]:
    """The traits of each run at or under `path`, leaving out those in `but`.

    A baseline may be kept inside the folder that it is compared with.
    """
    if _is_one_run(path):
        return [traits_of(files.load(path))]
    other = Path(os.path.realpath(but))
    is_inside = path.resolve() in other.parents
    traces = (file for name in (files.FILE_NAME, *_TRACES_OF_A_RUN) for file in path.rglob(name))
    folders = sorted({file.parent for file in traces if not (is_inside and file.resolve().is_relative_to(other))})
    lost = [str(folder) for folder in folders if not (folder / files.FILE_NAME).exists()]
    if len(lost) == len(folders):
        raise UsageError(f"{path}: has no results: there is no {files.FILE_NAME} in it or in a folder under it")
    if lost:
        raise UsageError(
            f"{wording.some(lost)}: a run left no {files.FILE_NAME}, so what it showed cannot be compared."
            " Run it again, and remove that folder."
        )
    return [traits_of(files.load(folder)) for folder in folders]


def _key(run: RunTraits, depth: int) -> tuple[str, ...]:
    """What tells a run's scenario from others: its name, and the last `depth` parts of its file's path."""
    return run.name, *(Path(run.path).parts[-depth:] if depth else ())


def _depth_that_tells_apart(runs: Sequence[RunTraits]) -> int:
    scenarios = {(run.name, run.path): run for run in runs}.values()
    deepest = max(len(Path(run.path).parts) for run in runs)
    for depth in range(deepest):
        if len({_key(run, depth) for run in scenarios}) == len(scenarios):
            return depth
    return deepest


def _by_scenario(runs: Sequence[RunTraits], depth: int) -> dict[tuple[str, ...], list[RunTraits]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[_key(run, depth)].append(run)
    return grouped
