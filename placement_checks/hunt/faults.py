"""What a hunt has found, as it is kept in its folder: a record of each kind of fault, and a scenario if confirmed."""

import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from placement_checks.checks.result import Result
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import writing
from placement_checks.repro.case import SYMPTOMS
from placement_checks.scenario import Scenario, ScenarioError
from placement_checks.scenario.documents import Document
from placement_checks.scenario.reading.files import read_file
from placement_checks.scenario.reading.problems import UnreadableError
from placement_checks.scenario.reading.yaml_parser import dump
from placement_checks.scenario.sections.actors import WorkSpec

RUNS = "runs"
_RECORD = ".fault.json"
_SIGNATURE = "Found by `hunt`"
_OF_AN_UNFINISHED_RUN = ("timed_out", "never_placed")


class Kind(NamedTuple):
    """Failures are merged if they agree in this. A remedy fits the setting, so it tells one cause's forms apart."""

    check: str
    cause: str
    remedy: str


@dataclass(kw_only=True)
class Discovery:
    """The smallest scenario so far that fails in one way, on one release of Ray."""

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
    """Of the scenario as it is now, each on a fresh Ray."""
    is_confirmed: bool = False
    is_minimal: bool = False
    refused_cuts: set[str] = field(default_factory=set)
    sightings: int = 1
    traits: set[str] = field(default_factory=set)
    """What all the scenarios that showed it have in common."""

    def scenario_file(self, out: Path) -> Path:
        return out / f"{self.name}.yaml"

    def save(self, out: Path) -> None:
        if self.is_confirmed:
            self._make_way_for_others_file(out)
            description = (
                f"{self.message} {_SIGNATURE} on Ray {self.ray}, {self.origin}"
                f"{'' if self.is_minimal else ', and not yet as small as it can be'}. "
                f"It failed in {self.failures} of {self.runs} runs."
            )
            checks = list(dict.fromkeys(it.check for it in self.failed))
            document = {"description": description, **self.document}
            _replace(
                self.scenario_file(out), dump(document | {"reproduces": {"checks": checks, "ray": f"=={self.ray}"}})
            )
        _replace(
            out / f"{self.name}{_RECORD}",
            msgspec.json.format(msgspec.json.encode(self, order="deterministic").decode()),
        )

    def _make_way_for_others_file(self, out: Path) -> None:
        """Takes a new name if, since it was named, someone else's file has come to be where its scenario goes."""
        if os.path.lexists(self.scenario_file(out)) and not _is_hunts_scenario(self.scenario_file(out)):
            record, self.name = out / f"{self.name}{_RECORD}", new_name(out, self.kind, self.ray)
            with contextlib.suppress(OSError):  # saving then says what is wrong with the folder
                record.rename(out / f"{self.name}{_RECORD}")


def load(out: Path, ray: str) -> list[Discovery]:
    """What earlier hunts on this release have left in the folder."""
    faults = []
    for path in sorted(out.glob(f"*{_RECORD}")):
        try:
            faults.append(msgspec.json.decode(path.read_bytes(), type=Discovery))
        except (OSError, msgspec.DecodeError) as error:
            raise UsageError(
                f"{path}: cannot be read as a hunt's record ({error}); delete it, or give another --out"
            ) from None
    return [fault for fault in faults if fault.ray == ray]


def new_name(out: Path, kind: Kind, ray: str) -> str:
    stem = f"{kind.cause.replace('_', '-')}-ray-{ray}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if not any(os.path.lexists(out / f"{name}{end}") for end in (_RECORD, ".yaml")))


def failures_of(result: Result, *, was_cut_short: bool = False) -> dict[Kind, str]:
    """Each kind with its first message, the most telling first. That a run did not end counts only by itself."""
    found: dict[Kind, str] = {}
    for check in sorted(result.failed, key=lambda check: check.name in SYMPTOMS):
        for finding in check.findings:
            found.setdefault(Kind(check.name, finding.cause, finding.remedy), finding.message)
    telling = {kind: message for kind, message in found.items() if kind.cause not in _OF_AN_UNFINISHED_RUN}
    return telling if telling or was_cut_short else found


def traits_of(scenario: Scenario) -> set[str]:
    """The features that it uses. A smaller scenario has no others."""
    history = scenario.history
    work = [*history.actors.values(), *(move.tasks for move in history.moves if move.tasks)]
    traits = {f"{_size(spec.num_gpus or 0)} {_place(spec)}" for spec in work} | {_place(spec) for spec in work}
    for group in history.groups.values():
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
