"""Lives in an unedited script's processes. It keeps the Ray that they start local, and notes what trials ask for."""

import os
import sys
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.observe.events import Finished, Misfit
from placement_checks.observe.probe import Probe

_HEAD_MARKER = "has_head"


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
        if arguments.get("address") not in (None, "local") and os.path.exists(marker):
            return arguments  # it joins a Ray that it started itself, where the probe already is
        return _kept_local(arguments, json.loads(given))

    ray_internals.before_init(before_init)
    ray_internals.skip_api_server(instead=lambda: os.close(os.open(marker, os.O_CREAT)))
    ray_internals.on_trial_change(lambda change, trial, _: _note_request(probe, trial) if change == "added" else None)


def _kept_local(arguments: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if arguments.get("address") not in (None, "local"):
        print(f"placement-checks: a private Ray stands in for {arguments['address']!r}", file=sys.stderr)
    own, scenarios = dict(arguments.get("runtime_env") or {}), given.pop("runtime_env")
    if scenarios:
        variables = {**scenarios.get("env_vars", {}), **own.get("env_vars", {})}
        given["runtime_env"] = {**scenarios, **own, "env_vars": variables}
    return {**arguments, **given, "address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}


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
