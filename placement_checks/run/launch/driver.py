"""The process that starts the private Ray and runs the workload on it."""

import contextlib
import dataclasses
import functools
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psutil

from placement_checks import ray_internals
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence.model import Obstacle, Outcome
from placement_checks.observe import holder_events, probe, procfs
from placement_checks.plan.demands import RenamedKeysError, demands_of
from placement_checks.plan.planner import Demand, Plan
from placement_checks.plan.preflight import Preflight, preflight
from placement_checks.run import local_ray
from placement_checks.run.job import SCENARIO_FILE, Job
from placement_checks.run.launch.actors import ActorLauncher
from placement_checks.run.launch.tune import TuneLauncher
from placement_checks.scenario import Scenario


class Driver:
    def __init__(self, job: Job, scenario: Scenario, own_probe: probe.Probe) -> None:
        self._job = job
        self._scenario = scenario
        self._probe = own_probe
        self._journal = own_probe.journal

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
            checked = self._preflight()
            actors = ActorLauncher(scenario.actors or {}, self._journal)
            self._start_ray(checked)
            actors.run()
            return
        trials = TuneLauncher(scenario.tune, self._journal, self._job.folder / "trials")
        checked = self._preflight(trials.trainable if scenario.tune.bundles is None else None)
        _ = trials.trainable  # as in a script, the user's module is imported before Ray starts

        @functools.cache
        def refuse_if_unplaceable(bundles: tuple[tuple[tuple[str, float], ...], ...]) -> None:
            self._refuse_obstacles(checked.plan_for(Demand("trials", tuple(map(dict, bundles)), 1)))

        def on_request(bundles: Sequence[Mapping[str, float]]) -> None:
            if checked.plan is None:
                refuse_if_unplaceable(tuple(tuple(bundle.items()) for bundle in bundles if bundle))

        self._start_ray(checked)
        trials.run(on_request)

    def _preflight(self, trainable: Any = None) -> Preflight:
        cards = self._job.host.inventory.cards
        demands = demands_of(self._scenario, trainable)
        checked = preflight(self._scenario, demands, len(self._scenario.gpus), cards[0].name if cards else None)
        if checked.plan:
            self._refuse_obstacles(checked.plan)
        return checked

    def _refuse_obstacles(self, plan: Plan) -> None:
        if obstacles := tuple(Obstacle(**dataclasses.asdict(obstacle)) for obstacle in plan.obstacles):
            self._finish(Outcome(kind="refused", message=obstacles[0].message, obstacles=obstacles))

    def _start_ray(self, checked: Preflight) -> None:
        import ray

        if ray.is_initialized():
            raise UsageError("The scenario's code calls ray.init() as it is imported; put that under a __main__ guard")
        ray_internals.self_test(tune=self._scenario.tune is not None)
        # Ray finds its cards by itself, as it does for users, but it does not count MIG instances.
        has_instances = any(uuid.startswith("MIG-") for uuid in self._job.host.offered)
        told = checked.gpus if self._scenario.ray_gpus is not None or has_instances else None
        try:
            local_ray.start(self._job.folder, num_cpus=checked.cpus, num_gpus=told, runtime_env=self._runtime_env())
        except (ValueError, TypeError) as error:
            raise UsageError(f"Ray refuses the scenario: {holder_events.summary(error)}") from error
        if (found := ray.cluster_resources().get("GPU", 0)) != checked.gpus:
            raise HarnessError(f"Ray found {found:g} GPUs where the scenario has {checked.gpus}")
        daemons = {}
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if child.name() in ("raylet", "gcs_server"):
                    daemons[child.name()] = procfs.key(child.pid)
        self._journal.write("ray_started", daemons=daemons)

    def _runtime_env(self) -> dict[str, Any] | None:
        runtime_env = dict(self._scenario.runtime_env)
        variables = runtime_env.get("env_vars", {})
        if "PYTHONPATH" in variables:  # it replaces the node's, which has the scenario's folders
            runtime_env["env_vars"] = {
                **variables,
                "PYTHONPATH": f"{variables['PYTHONPATH']}:{os.environ['PYTHONPATH']}",
            }
        return runtime_env or None

    def _finish(self, outcome: Outcome) -> NoReturn:
        """Ray stays up, since stopping it would hide what lingers. The keeper ends this process."""
        self._probe.look()
        sys.stdout.flush()
        self._journal.write("finished", outcome=dataclasses.asdict(outcome))
        while True:
            signal.pause()


def main() -> None:
    job = Job.load(Path(sys.argv.pop()))
    if probe.current is None:
        sys.exit("The probe did not start: this Python ignores sitecustomize on PYTHONPATH.")
    Driver(job, pickle.loads((job.folder / SCENARIO_FILE).read_bytes()), probe.current).run()
