"""The process that starts the private Ray and runs the workload on it."""

import dataclasses
import functools
import pickle
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from placement_checks import ray_internals
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence.model import Outcome
from placement_checks.observe import holder_events, probe
from placement_checks.observe.events import Finished, RayStarted
from placement_checks.plan.demands import RenamedKeysError, demands_of
from placement_checks.plan.model import Demand, Plan
from placement_checks.plan.preflight import Preflight
from placement_checks.plan.refusal import refusal
from placement_checks.run.cluster.existing_ray import ExistingRay
from placement_checks.run.cluster.own_ray import OwnRay
from placement_checks.run.job import SCENARIO_FILE, Job
from placement_checks.scenario import Scenario
from placement_checks.workloads.actors import ActorLauncher
from placement_checks.workloads.tune import TuneLauncher


class Driver:
    def __init__(self, job: Job, scenario: Scenario, own_probe: probe.Probe) -> None:
        self._job = job
        self._scenario = scenario
        self._probe = own_probe
        self._journal = own_probe.journal
        self._ray = ExistingRay(job, scenario, self._journal) if job.address else OwnRay(job, scenario)

    def run(self) -> NoReturn:
        self._probe.become_driver()
        try:
            self._launch()
        except RenamedKeysError as error:
            self._finish(Outcome(kind="refused", message=str(error), asks=error.asks))
        except UsageError as error:
            traceback.print_exc()
            self._finish(Outcome(kind="bad_scenario", message=str(error)))
        except Exception as error:
            traceback.print_exc()
            message = str(error) if isinstance(error, HarnessError) else f"Ray failed: {holder_events.summary(error)}"
            self._finish(Outcome(kind="broken", message=message))
        self._finish(Outcome(kind="finished"))

    def _launch(self) -> None:
        scenario = self._scenario
        if scenario.tune is None:
            actors = ActorLauncher(scenario.actors or {}, self._journal)
            self._start_ray(self._preflight(actors.demands()))
            actors.run()
            return
        trials = TuneLauncher(scenario.tune, self._journal, self._job.folder / "trials")
        checked = self._preflight(demands_of(scenario, trials.trainable if scenario.tune.bundles is None else None))
        _ = trials.trainable  # as in a script, the user's module is imported before Ray starts

        @functools.cache
        def refuse_if_unplaceable(bundles: tuple[tuple[tuple[str, float], ...], ...]) -> None:
            self._refuse_obstacles(checked.plan_for(Demand("trials", tuple(map(dict, bundles)), 1)))

        def on_request(bundles: Sequence[Mapping[str, float]]) -> None:
            if checked.plan is None:
                refuse_if_unplaceable(tuple(tuple(bundle.items()) for bundle in bundles if bundle))

        self._start_ray(checked)
        trials.run(on_request)

    def _preflight(self, demands: Sequence[Demand] | None) -> Preflight:
        checked = self._ray.preflight(demands)
        if checked.plan:
            self._refuse_obstacles(checked.plan)
        return checked

    def _refuse_obstacles(self, plan: Plan) -> None:
        if outcome := refusal(plan):
            self._finish(outcome)

    def _start_ray(self, checked: Preflight) -> None:
        ray_internals.self_test(tune=self._scenario.tune is not None)
        self._journal.write(RayStarted(daemons=self._ray.start(checked)))

    def _finish(self, outcome: Outcome) -> NoReturn:
        """Ray stays up, since stopping it would hide what lingers. The keeper ends this process."""
        self._probe.look()
        self._probe.sample()
        sys.stdout.flush()
        self._journal.write(Finished(outcome=dataclasses.asdict(outcome)))
        while True:
            signal.pause()


def main() -> None:
    job = Job.load(Path(sys.argv.pop()))
    if probe.current is None:
        sys.exit("The probe did not start: this Python ignores sitecustomize on PYTHONPATH.")
    Driver(job, pickle.loads((job.folder / SCENARIO_FILE).read_bytes()), probe.current).run()
