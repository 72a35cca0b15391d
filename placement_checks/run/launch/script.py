"""Lives in an unedited script's processes. It keeps the Ray that they start local, and notes what trials ask for."""

import os
import sys
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.observe.events import Finished, Misfit
from placement_checks.observe.probe import Probe

_HEAD_MARKER = "has_head"
_ON_LOOPBACK = ray_internals.local_arguments()


def install(probe: Probe, run_folder: str, given: str) -> None:
    """`given` is JSON: the arguments of `ray.init` that the scenario supplies."""
    marker = os.path.join(run_folder, _HEAD_MARKER)

    def before_init(arguments: dict[str, Any]) -> dict[str, Any]:
        import json

        if not probe.is_driver_side:
            return arguments
        try:
            ray_internals.self_test(tune="ray.tune" in sys.modules)
        except HarnessError as error:
            probe.journal.write(Misfit(message=str(error)))
        probe.become_driver()
        supplied = json.loads(given)
        arguments = _with_runtime_env(arguments, supplied.pop("runtime_env"))
        if os.path.exists(marker) and (address := _own_head(arguments.get("address"), run_folder)):
            return {**arguments, "address": address}  # the probe is there already
        if arguments.get("address") not in (None, "local"):
            print(f"placement-checks: a private Ray stands in for {arguments['address']!r}", file=sys.stderr)
        return {**arguments, **supplied, **_ON_LOOPBACK}

    ray_internals.before_init(before_init)
    ray_internals.skip_api_server(instead=lambda: os.close(os.open(marker, os.O_CREAT)))
    ray_internals.on_trial_change(lambda change, trial, _: _note_request(probe, trial) if change == "added" else None)


def _own_head(address: str | None, run_folder: str) -> str | None:
    """Where `ray.init` would connect, in a run that has started a head. None for a new Ray."""
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address  # the caller's is not inherited
    # `ray start` leaves its address under RAY_TMPDIR, which is the run's folder.
    if address in (None, "auto") and os.path.exists(latest := os.path.join(run_folder, "ray", "ray_current_cluster")):
        with open(latest) as file:
            return file.read().strip()
    return None if address == "local" else address


def _with_runtime_env(arguments: dict[str, Any], scenarios: dict[str, Any]) -> dict[str, Any]:
    if not scenarios:
        return arguments
    own = dict(arguments.get("runtime_env") or {})
    variables = {**scenarios.get("env_vars", {}), **own.get("env_vars", {})}
    return {**arguments, "runtime_env": {**scenarios, **own, "env_vars": variables}}


def _note_request(probe: Probe, trial: Any) -> None:
    """Tune would wait for ever for a trial that cannot be placed, so that ends the run."""
    import dataclasses

    import ray

    from placement_checks.observe import holder_events
    from placement_checks.plan import rllib
    from placement_checks.plan.model import Demand, Node
    from placement_checks.plan.planner import plan

    if rllib.is_algorithm(trainable := trial.get_trainable_cls()):
        holder_events.asked(probe.journal, trial.trial_id, rllib.asks(trainable, trial.config))
    nodes = [
        Node(int(has.get("GPU", 0)), {name: has[name] for name in has.keys() - {"GPU"}})
        for has in (node["Resources"] for node in ray.nodes() if node["Alive"])
    ]
    bundles = tuple(filter(None, holder_events.bundles_of(trial)))
    if outcome := plan([Demand(str(trial), bundles, 1)], nodes).refusal:
        probe.journal.write(Finished(outcome=dataclasses.asdict(outcome)))
