"""The course of a hunt: which scenario runs next, and what becomes of its failures. It starts no Ray itself.

A new failure is first replayed, to confirm it. A confirmed fault is then shrunk, one cut at a time, in turns with new
scenarios, and is replayed once more when it is as small as it gets. A cut is a scenario with something taken away.
"""

import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from placement_checks.errors import HarnessError
from placement_checks.hunt import faults
from placement_checks.hunt.faults import Discovery, Kind
from placement_checks.hunt.generation import generate
from placement_checks.hunt.occupancy import always_fits
from placement_checks.report.text import shorten
from placement_checks.repro.shrink import shrink
from placement_checks.run.signals import other_signals
from placement_checks.scenario import Scenario, ScenarioError, from_mapping
from placement_checks.scenario.documents import Document
from placement_checks.workloads.actor_cuts import up_to_step
from placement_checks.workloads.cuts import Cut

SHORTEST_RUN = 5.0
"""No run is begun with fewer seconds of the budget left."""
_MOST_REPLAYS = 3
"""How often a failure that does not come back is run again before the hunt stops trying to confirm it."""
_MOST_ERRORS_IN_A_ROW = 3
"""The hunt ends with an error once this many runs in a row have broken."""
_LAST_PART = 0.25
"""The last part of the budget, in which shrinking goes before new scenarios. Until then the two share the time."""
_ONE_LIKELY_REPEAT_IN = 16
"""Of the scenarios that have all the traits of a known fault, one in so many still runs: others may hide there."""


@dataclass(frozen=True, kw_only=True)
class HuntedRun:
    """What came of one scenario on a fresh Ray."""

    verdict: str
    message: str
    failures: dict[Kind, str]
    folder: Path
    was_cut_short: bool = False
    """Whether the hunt's budget ran out before the run had ended."""
    placements: Counter[str] = field(default_factory=Counter)
    """How often Ray placed an `actor` and a `task`."""
    steps_reached: int | None = None
    """How many of the scenario's steps it can have got through at most, if not all."""


Runner = Callable[[Scenario, float], HuntedRun]
"""Runs a scenario for at most so many seconds."""


@dataclass
class Tally:
    """The count of a hunt's generated scenarios. Replays and cuts are not counted."""

    verdicts: Counter[str] = field(default_factory=Counter)
    placements: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    passed_over: int = 0
    """How many scenarios were likely to repeat a known fault. Most of them did not run."""
    undecided: list[Path] = field(default_factory=list)
    """The folders of runs that neither passed nor failed."""


class _CutShortError(Exception):
    """The budget ran out during a run that had shown nothing yet."""


class Hunt:
    """One hunt, with the faults that it and earlier hunts into the same folder have found.

    The command calls `run` once, and `summary` then reads `faults` and `tally`, even if that call was interrupted.
    """

    def __init__(
        self,
        runner: Runner,
        *,
        ray: str,
        seed: int,
        budget: float,
        out: Path,
        say: Callable[[str], None] = lambda _: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ray, self.seed, self.out = ray, seed, out
        self.faults = faults.load(out, ray)
        self.tally = Tally()
        self._runner, self._budget, self._say, self._clock = runner, budget, say, clock
        self._end = clock() + budget
        self._number = self._errors_in_a_row = 0
        self._seconds_shrinking = 0.0

    @other_signals.as_termination()
    def run(self) -> None:
        """Hunt until the budget is spent. All that it has found is on the disk at any moment."""
        while True:
            left = self._end - self._clock()
            if left < SHORTEST_RUN:
                return
            to_replay = [fault for fault in self.faults if _needs_replay(fault)]
            to_shrink = [fault for fault in self.faults if fault.is_confirmed and not fault.is_minimal]
            may_shrink = self._seconds_shrinking < self.tally.seconds or left < self._budget * _LAST_PART
            try:
                if to_replay:
                    self._replay(to_replay[0])
                elif to_shrink and may_shrink:
                    self._shrink(to_shrink[0])
                else:
                    self._explore()
            except _CutShortError:
                return

    def _explore(self) -> None:
        """Run the next generated scenario."""
        document, scenario = self._next_scenario()
        began = self._clock()
        run = self._run(scenario)
        self.tally.seconds += self._clock() - began
        self.tally.placements += run.placements
        self.tally.verdicts[run.verdict] += 1
        self._say(f"Scenario {self._number}: {run.verdict}, {run.placements.total()} placements.")
        if run.failures:
            if run.steps_reached is not None:
                reached = up_to_step(document, run.steps_reached)
                document = reached if self._is_valid_and_fits(reached) else document
            self._record_failures(document, run, f"from scenario {self._number} of seed {self.seed}")
        elif run.verdict != "pass":
            self.tally.undecided.append(run.folder)
            self._say(f"  {run.message} See {run.folder}.")
        self._remove_unless_needed(run.folder)

    def _next_scenario(self) -> tuple[Document, Scenario]:
        """Generate the next scenario, passing over most of those that are likely to repeat a known fault."""
        while True:
            self._number += 1
            document = generate(self.seed, self._number)
            scenario = self._build(document, f"seed-{self.seed}-scenario-{self._number}")
            traits = faults.traits_of(scenario)
            if not any(fault.is_confirmed and fault.traits <= traits for fault in self.faults):
                return document, scenario
            self.tally.passed_over += 1
            if self.tally.passed_over % _ONE_LIKELY_REPEAT_IN == 0:
                return document, scenario

    def _record_failures(self, document: Document, run: HuntedRun, origin: str) -> None:
        """Count a generated scenario's failures as sightings of the known faults, and take up a new one."""
        traits = faults.traits_of(self._build(document))
        for fault in self.faults:
            if fault.kind in run.failures:
                fault.sightings += 1
                fault.traits &= traits
                self._say(f"  It is {fault.name} again.")
                if not fault.is_confirmed:  # this scenario may show it more readily
                    fault.origin = origin
                    self._adopt(fault, document, run)
                fault.save(self.out)
        self._add_if_new(document, run, origin)

    def _add_if_new(self, document: Document, run: HuntedRun, origin: str) -> None:
        """Add a fault for the most telling failure, if any, that no known fault in the run accounts for."""
        known = {kind for fault in self.faults if fault.kind in run.failures for kind in fault.failed}
        kind = next((kind for kind in run.failures if kind not in known), None)
        if kind:
            traits = faults.traits_of(self._build(document))
            name = faults.new_name(self.out, kind, self.ray)
            fault = Discovery(name=name, ray=self.ray, kind=kind, origin=origin, traits=traits)
            self.faults.append(fault)
            self._adopt(fault, document, run)
            self._say(f"  {kind.check} failed: {fault.message}")

    def _replay(self, fault: Discovery) -> None:
        """Run the fault's scenario again. If it fails in the same way, the fault is confirmed."""
        run = self._run(self._build(fault.document, fault.name))
        fault.runs += 1
        if fault.kind in run.failures:
            news = "Replayed" if fault.is_confirmed else "Confirmed"
            fault.failures += 1
            fault.is_confirmed = True
            fault.failed = [kind for kind in fault.failed if kind in run.failures]
            fault.save(self.out)
            self._say(f"{news} on a fresh Ray: {fault.scenario_file(self.out)}")
        else:
            fault.save(self.out)
            self._say(f"Replay {fault.runs - 1} of {fault.name}: it did not fail in the same way.")
        self._remove_unless_needed(run.folder)

    def _shrink(self, fault: Discovery) -> None:
        """Try one cut of the fault's scenario. The cut may show another fault too."""

        def still_fails(cut: Cut) -> bool:
            run = self._run(self._build(cut.document, fault.name))
            is_same = fault.kind in run.failures
            if is_same:
                fault.traits &= faults.traits_of(self._build(cut.document))
                self._adopt(fault, cut.document, run)
            self._say(f"Shrinking {fault.name}, {shorten(cut.label, 70)}: {'still fails' if is_same else 'no'}.")
            self._add_if_new(cut.document, run, fault.origin)
            self._remove_unless_needed(run.folder)
            return is_same

        began = self._clock()
        shrunk = shrink(
            fault.document, still_fails, budget=1, is_valid=self._is_valid_and_fits, refused=fault.refused_cuts
        )
        self._seconds_shrinking += self._clock() - began
        fault.is_minimal = shrunk.is_minimal
        fault.save(self.out)

    def _adopt(self, fault: Discovery, document: Document, run: HuntedRun) -> None:
        """Make this scenario and its run the fault's own, in place of the earlier ones."""
        earlier = fault.evidence
        fault.document, fault.message = document, run.failures[fault.kind]
        fault.failed = [kind for kind in run.failures if kind in fault.failed or not fault.is_confirmed]
        fault.evidence = str(run.folder.relative_to(self.out))
        fault.runs = fault.failures = 1
        fault.save(self.out)
        if earlier:
            self._remove_unless_needed(self.out / earlier)

    def _run(self, scenario: Scenario) -> HuntedRun:
        """Run a scenario within the budget. Raises `_CutShortError`, or `HarnessError` if runs keep breaking."""
        run = self._runner(scenario, max(self._end - self._clock(), 1))
        if run.was_cut_short and not run.failures:
            self._remove_unless_needed(run.folder)
            raise _CutShortError
        self._errors_in_a_row = self._errors_in_a_row + 1 if run.verdict == "error" else 0
        if self._errors_in_a_row == _MOST_ERRORS_IN_A_ROW:
            raise HarnessError(f"{_MOST_ERRORS_IN_A_ROW} runs in a row broke. The last, in {run.folder}: {run.message}")
        return run

    def _remove_unless_needed(self, folder: Path) -> None:
        """Remove a run's folder unless a report points to it. No other folder is removed, whatever a record says."""
        is_needed = folder in self.tally.undecided or any(self.out / fault.evidence == folder for fault in self.faults)
        if not is_needed and folder.resolve().parent == (self.out / faults.RUNS).resolve():
            shutil.rmtree(folder, ignore_errors=True)

    def _is_valid_and_fits(self, document: Document) -> bool:
        """Whether the document is a valid scenario in which all work is sure to fit, so that a wait is Ray's fault."""
        try:
            return always_fits(self._build(document))
        except ScenarioError:
            return False

    def _build(self, document: Document, name: str = "scenario") -> Scenario:
        return from_mapping(document, folder=self.out, name=name)


def _needs_replay(fault: Discovery) -> bool:
    """Whether a fault is due a replay: before it is reported, and again once it is as small as it gets."""
    return fault.failures < 2 and fault.runs <= _MOST_REPLAYS and (fault.is_minimal or not fault.is_confirmed)
