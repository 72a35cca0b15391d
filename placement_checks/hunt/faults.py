"""Keeps what a hunt has found in its folder, where a later hunt takes it up. `search` decides what goes into it.

Each kind of fault has a record, `NAME.fault.json`. Once it is confirmed, by failing again on a fresh Ray, it also has a
scenario, `NAME.yaml`, which a user can run.
"""

import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from placement_checks.checks import catalogue
from placement_checks.checks.result import Result
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import writing
from placement_checks.scenario import Scenario, ScenarioError
from placement_checks.scenario.documents import Document
from placement_checks.scenario.reading.files import read_file
from placement_checks.scenario.reading.problems import UnreadableError
from placement_checks.scenario.sections.actors import WorkSpec
from placement_checks.scenario.writing import dump

RUNS = "runs"
"""The folder of the runs' results, within the hunt's."""
_RECORD_SUFFIX = ".fault.json"
_SIGNATURE = "Found by `hunt`"
"""It stands in each scenario that a hunt writes, which tells such a file from one of the user's."""


class Kind(NamedTuple):
    """One way of failing. Failures that agree in all three fields are taken to be one fault.

    A remedy is fitted to the setting, so it tells the forms of one cause apart.
    """

    check: str
    cause: str
    remedy: str


@dataclass(kw_only=True)
class Discovery:
    """A fault that a hunt has found: the smallest scenario so far that fails in one way, on one release of Ray.

    `Hunt` changes its fields as it replays and shrinks the scenario, and calls `save` after each change. The fields are
    the keys of its record.
    """

    name: str
    ray: str
    kind: Kind
    origin: str
    """The seed and the number of the scenario that it was cut from."""
    document: Document = field(default_factory=dict)
    message: str = ""
    failed: list[Kind] = field(default_factory=list)
    """All that the scenario fails, as one fault can show in several checks."""
    evidence: str = ""
    """The folder of its last failing run, within the hunt's."""
    runs: int = 0
    failures: int = 0
    """How often the present `document` has run, each time on a fresh Ray, and how often it failed in this way."""
    is_confirmed: bool = False
    is_minimal: bool = False
    refused_cuts: set[str] = field(default_factory=set)
    """The labels of the cuts that lost the fault, which are not tried again."""
    sightings: int = 1
    """How many generated scenarios have shown it."""
    traits: set[str] = field(default_factory=set)
    """The features, as `traits_of` names them, that all the scenarios which showed it have in common."""

    def scenario_file(self, out: Path) -> Path:
        return out / f"{self.name}.yaml"

    def save(self, out: Path) -> None:
        """Write the record, and the scenario too if the fault is confirmed. Raises `HarnessError`."""
        if self.is_confirmed:
            self._make_way_for_others_file(out)
            description = (
                f"{self.message} {_SIGNATURE} on Ray {self.ray}, {self.origin}"
                f"{'' if self.is_minimal else ', and not yet as small as it can be'}. "
                f"It failed in {self.failures} of {self.runs} runs."
            )
            checks = list(dict.fromkeys(kind.check for kind in self.failed))
            document = {"description": description, **self.document}
            _replace(
                self.scenario_file(out), dump(document | {"reproduces": {"checks": checks, "ray": f"=={self.ray}"}})
            )
        _replace(
            out / f"{self.name}{_RECORD_SUFFIX}",
            msgspec.json.format(msgspec.json.encode(self, order="deterministic").decode()),
        )

    def _make_way_for_others_file(self, out: Path) -> None:
        """Takes a new name if, since it was named, someone else's file has come to be where its scenario goes."""
        if os.path.lexists(self.scenario_file(out)) and not _is_hunts_scenario(self.scenario_file(out)):
            record, self.name = out / f"{self.name}{_RECORD_SUFFIX}", new_name(out, self.kind, self.ray)
            with contextlib.suppress(OSError):  # saving then says what is wrong with the folder
                record.rename(out / f"{self.name}{_RECORD_SUFFIX}")


def load(out: Path, ray: str) -> list[Discovery]:
    """What earlier hunts on this release have left in the folder."""
    faults = []
    for path in sorted(out.glob(f"*{_RECORD_SUFFIX}")):
        try:
            faults.append(msgspec.json.decode(path.read_bytes(), type=Discovery))
        except (OSError, msgspec.DecodeError) as error:
            raise UsageError(
                f"{path}: cannot be read as a hunt's record ({error}); delete it, or give another --out"
            ) from None
    return [fault for fault in faults if fault.ray == ray]


def new_name(out: Path, kind: Kind, ray: str) -> str:
    """A name for a new fault, which no record or scenario in the folder has."""
    stem = f"{kind.cause.replace('_', '-')}-ray-{ray}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(
        name for name in names if not any(os.path.lexists(out / f"{name}{end}") for end in (_RECORD_SUFFIX, ".yaml"))
    )


def failures_of(result: Result, *, was_cut_short: bool = False) -> dict[Kind, str]:
    """Each kind of failure in the result with its first message, the most telling first.

    That a run did not end counts only if nothing else failed, and never if the hunt's budget cut it short.
    """
    messages: dict[Kind, str] = {}
    for check in sorted(result.failed, key=lambda check: catalogue.check_traits(check.name).is_symptom):
        for finding in check.findings:
            messages.setdefault(Kind(check.name, finding.cause, finding.remedy), finding.message)
    telling = {kind: message for kind, message in messages.items() if not catalogue.cause(kind.cause).is_unfinished}
    return telling if telling or was_cut_short else messages


def traits_of(scenario: Scenario) -> set[str]:
    """The features of Ray's scheduler that a scenario uses. A cut-down version of it has no others."""
    timeline = scenario.timeline
    work = [*timeline.actors.values(), *(move.tasks for move in timeline.moves if move.tasks)]
    traits = {f"{_size(spec.num_gpus or 0)} {_place(spec)}" for spec in work} | {_place(spec) for spec in work}
    for group in timeline.groups.values():
        traits |= {"groups", *(f"{_size(bundle.get('GPU', 0))} bundles" for bundle in group.bundles)}
        traits |= {group.strategy} - {"PACK"}
    traits |= {step.verb for step in scenario.steps} - {"create", "start"}
    traits |= {"no waiting" for step in scenario.steps if not step.wait}
    return traits | ({"several nodes"} if len(scenario.nodes or ()) > 1 else set())


def _size(gpus: float) -> str:
    return "fractional" if gpus < 1 else "whole"


def _place(spec: WorkSpec) -> str:
    if spec.group is None:
        return f"work by {spec.scheduling_strategy or 'DEFAULT'}"
    return "work in any bundle" if spec.bundle_index is None else "work in its bundle"


def _is_hunts_scenario(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        return _SIGNATURE.encode() in b" ".join(read_file(path).split())  # YAML folds long lines
    except (ScenarioError, UnreadableError):
        return False


def _replace(path: Path, text: str) -> None:
    try:
        writing.write_text(path, text)
    except OSError as error:
        raise HarnessError(f"{path}: cannot be written: {error.strerror}") from None
