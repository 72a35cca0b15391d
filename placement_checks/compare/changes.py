"""What changed between two runs, or two folders of results."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import statuses
from placement_checks.checks import wording
from placement_checks.compare.traits import TOPICS, RunTraits, Trait, traits_of
from placement_checks.errors import UsageError
from placement_checks.evidence import files, writing
from placement_checks.evidence.redaction import Redactor
from placement_checks.report.text import plain, wrap
from placement_checks.units import MIB, format_size

_TRACES_OF_A_RUN = ("ray.log", writing.drafts_of(files.FILE_NAME), f".{files.FILE_NAME}.part")
"""What a run's folder may hold even if its evidence could not be written. The last is an earlier release's draft."""
_ABSENT = "not there"
_CUT_SHORT = "A run was cut short, so what it had not yet shown is not compared."


@dataclass(frozen=True)
class Tolerance:
    """A peak of memory has changed if it differs by more than both."""

    fraction: float = 0.1
    size: int = 64 * MIB

    def allows(self, old: int, new: int) -> bool:
        return abs(new - old) <= max(self.size, self.fraction * old)


@dataclass(frozen=True)
class Change:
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
    """Of one scenario."""

    name: str
    changes: tuple[Change, ...]
    versions: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """Those that differ, which is no change in itself."""
    notes: tuple[str, ...] = ()

    def text(self, width: int) -> str:
        versions = ", ".join(f"{name} {old} -> {new}" for name, (old, new) in self.versions.items())
        heading = f"{'CHANGED' if self.changes else 'SAME'} {self.name}" + (f" ({versions})" if versions else "")
        lines = (line for each in (*self.changes, *self.notes) for line in wrap(str(each), width))
        return "\n".join([plain(heading), *lines])

    def as_json(self) -> dict[str, Any]:
        versions = {name: {"old": old, "new": new} for name, (old, new) in self.versions.items()}
        return dataclasses.asdict(self) | {"changed": bool(self.changes), "versions": versions}


def exit_status(comparisons: Iterable[Comparison]) -> int:
    return statuses.FAIL if any(it.changes for it in comparisons) else statuses.PASS


def between(old: Path, new: Path, tolerance: Tolerance) -> list[Comparison]:
    """Each is an evidence file, a run's folder, or a folder of results. Raises `UsageError`."""
    runs_before, runs_after = _runs(old, but=new), _runs(new, but=old)
    if _is_one_run(old) and _is_one_run(new):
        return [compared(runs_before, runs_after, tolerance)]
    # Scenarios in different folders may have one name, and the folders above them differ from one checkout to another.
    depth = max(_depth_that_tells_apart(runs_before), _depth_that_tells_apart(runs_after))
    before, after = _by_scenario(runs_before, depth), _by_scenario(runs_after, depth)
    keys = before if _is_one_run(old) else after if _is_one_run(new) else before | after
    return [compared(before.get(key, ()), after.get(key, ()), tolerance) for key in sorted(keys)]


def compared(old: Sequence[RunTraits], new: Sequence[RunTraits], tolerance: Tolerance) -> Comparison:
    """The runs of one scenario on each side. What any of a side's runs showed counts as that side's."""
    name = (new or old)[0].name
    if not (old and new):
        return Comparison(name, (Change("verdict", "", _verdicts(old), _verdicts(new)),))
    is_partial = any(run.is_cut_short for run in (*old, *new))
    changes = [*_changes(old, new, is_partial), *_of_memory(old, new, tolerance)]
    changes.sort(key=lambda change: list(TOPICS).index(change.topic))
    versions = {
        package: pair
        for package in {**old[0].versions, **new[0].versions}
        if len(set(pair := (_versions(old, package), _versions(new, package)))) > 1
    }
    redactor = Redactor.of({})
    safe = tuple(Change(it.topic, *map(redactor.text, (it.name, it.old, it.new))) for it in changes)
    return Comparison(name, safe, versions, (_CUT_SHORT,) if is_partial else ())


def _changes(old: Sequence[RunTraits], new: Sequence[RunTraits], is_partial: bool) -> Iterator[Change]:
    for trait in dict.fromkeys(trait for run in (*old, *new) for trait in run.seen):
        before, after = _values(old, trait), _values(new, trait)
        if trait.topic == "check" and is_partial:
            is_same = _failures(before) == _failures(after)
        elif before and after:
            is_same = before.keys() == after.keys()
        else:  # Ray's own helpers come and go; a worker that had a GPU shows as a reservation or a use
            is_same = is_partial or not any(trait in run.telling for run in (*old, *new))
        if not is_same:
            yield Change(*trait, _listed(before, len(old)), _listed(after, len(new)))


def _of_memory(old: Sequence[RunTraits], new: Sequence[RunTraits], tolerance: Tolerance) -> Iterator[Change]:
    for name in dict.fromkeys(name for run in old for name in run.memory):
        before, after = (max(run.memory.get(name, 0) for run in side) for side in (old, new))
        if after and not tolerance.allows(before, after):
            yield Change("memory", name, format_size(before), f"{format_size(after)} ({after / before - 1:+.0%})")


def _values(runs: Sequence[RunTraits], trait: Trait) -> Counter[str]:
    """With the number of runs that showed each."""
    return Counter(value for run in runs for value in run.seen.get(trait, ()))


def _failures(verdicts: Iterable[str]) -> set[str]:
    return {verdict for verdict in verdicts if verdict.startswith("fail")}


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
    """A baseline may be kept inside the folder that it is compared with."""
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
    return run.name, *(Path(run.path).parts[-depth:] if depth else ())


def _depth_that_tells_apart(runs: Sequence[RunTraits]) -> int:
    scenarios = {(run.name, run.path): run for run in runs}.values()
    deepest = max(len(Path(run.path).parts) for run in runs)
    return next((it for it in range(deepest) if len({_key(run, it) for run in scenarios}) == len(scenarios)), deepest)


def _by_scenario(runs: Sequence[RunTraits], depth: int) -> dict[tuple[str, ...], list[RunTraits]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[_key(run, depth)].append(run)
    return grouped
