"""Lives in an unedited script's processes. It sends them to the run's Ray, and notes what trials ask for."""

import os
import sys
from typing import Any

from placement_checks import ray_internals
from placement_checks.masks import NO_MASKS
from placement_checks.observe.events import Finished
from placement_checks.observe.probe import Probe
from placement_checks.run.launch import lookout

NOTICES_FILE = "notices"
"""In the run's folder, for the harness to pass on where the script's own output goes to the log."""
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""Ray sets it for the entrypoint of a submitted job, to that job's `runtime_env` and metadata."""

_HEAD_MARKER = "has_head"
_ON_LOOPBACK = ray_internals.local_arguments()
_OF_A_NEW_RAY = ("num_cpus", "num_gpus", "resources", "labels", "object_store_memory", "_system_config", "_node_name")
"""Ray refuses these from a driver that joins a cluster."""


def install(probe: Probe, run_folder: str, given: str) -> None:
    """`given` is JSON: the arguments of `ray.init` that the scenario supplies.

    With an `address` among them Ray is running already. If it is somebody else's, a `carriage` stands beside them.
    """
    marker = os.path.join(run_folder, _HEAD_MARKER)

    def setting(name: str) -> Any:
        import json

        return json.loads(given).get(name)

    def before_init(arguments: dict[str, Any]) -> dict[str, Any]:
        if not probe.is_driver_side:
            return arguments
        lookout.test_names(probe, tune="ray.tune" in sys.modules)
        # Ray keeps its hands off an entrypoint's mask unless the submission asks for resources.
        is_submitted = bool(setting("carriage") and os.environ.get(JOB_VARIABLE))
        probe.become_driver(is_masked_by_ray=is_submitted and not os.environ.get(NO_MASKS))
        arguments = _with_runtime_env(arguments, setting("runtime_env"))
        if address := setting("address"):
            if not setting("carriage") and arguments.get("address") not in (None, "local", address):
                _tell(run_folder, f"a private Ray stands in for {arguments['address']!r}")
            return _joining(address, arguments, run_folder, is_private=not setting("carriage"))
        if os.path.exists(marker) and (address := _own_head(arguments.get("address"), run_folder)):
            return {**arguments, "address": address}  # the probe is there already
        if arguments.get("address") not in (None, "local"):
            _tell(run_folder, f"a private Ray stands in for {arguments['address']!r}; see --address")
        counts = {name: count for name in ("num_cpus", "num_gpus") if (count := setting(name)) is not None}
        return {**arguments, **counts, **_ON_LOOPBACK}

    def trial_changed(change: str, trial: Any, _: object) -> None:
        if change == "added":
            _note_request(probe, trial, may_grow=bool(setting("carriage")))

    ray_internals.before_init(before_init)
    ray_internals.before_job(lambda runtime_env: _with_carriage(runtime_env, setting("carriage")))
    ray_internals.skip_api_server(instead=lambda: os.close(os.open(marker, os.O_CREAT)))
    ray_internals.on_trial_change(trial_changed)
    lookout.install(probe)


def _tell(run_folder: str, text: str) -> None:
    import contextlib

    print(f"placement-checks: {text}", file=sys.stderr)
    with contextlib.suppress(OSError), open(os.path.join(run_folder, NOTICES_FILE), "a") as file:
        file.write(f"{text}\n")


def _joining(address: str, arguments: dict[str, Any], run_folder: str, *, is_private: bool) -> dict[str, Any]:
    if not is_private and arguments.get("address") not in (None, "auto", address):
        _tell(run_folder, f"the script joins {address}, in place of {arguments['address']!r}")
    if dropped := [name for name in _OF_A_NEW_RAY if arguments.get(name) is not None]:
        _tell(run_folder, f"the cluster is running, so ray.init goes without {', '.join(dropped)}")
    kept = {name: value for name, value in arguments.items() if name not in _OF_A_NEW_RAY}
    return {**kept, **(_ON_LOOPBACK if is_private else {}), "address": address}


def _with_carriage(runtime_env: dict[str, Any], carriage: dict[str, Any] | None) -> dict[str, Any]:
    """The variable also keeps the job off the workers that Ray starts beforehand, which have no probe."""
    if not carriage:
        return runtime_env
    carried = {**runtime_env, "env_vars": {**(runtime_env.get("env_vars") or {}), **carriage["env_vars"]}}
    if not (runtime_env.get("container") or runtime_env.get("image_uri")):  # Ray allows no modules beside these
        own = [it for it in runtime_env.get("py_modules") or () if it not in carriage["py_modules"]]
        carried["py_modules"] = [*carriage["py_modules"], *own]
    return carried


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


def _note_request(probe: Probe, trial: Any, *, may_grow: bool) -> None:
    """Tune would wait for ever for a trial that cannot be placed, so that ends the run, unless nodes may yet join."""
    import dataclasses

    import ray

    from placement_checks.observe import holder_events
    from placement_checks.plan import rllib
    from placement_checks.plan.model import Demand, Node
    from placement_checks.plan.planner import plan, split

    if rllib.is_algorithm(trainable := trial.get_trainable_cls()):
        holder_events.asked(probe.journal, trial.trial_id, rllib.asks(trainable, trial.config))
    if may_grow:
        return
    nodes = [
        Node(int(has.get("GPU", 0)), {name: has[name] for name in has.keys() - {"GPU"}})
        for has in (node["Resources"] for node in ray.nodes() if node["Alive"])
    ]
    own, *others = holder_events.bundles_of(trial)
    if ray_internals.splits_bundles():  # no Ray gives 1.5 GPUs to the trainable itself
        others = [part for bundle in others for part in split(bundle)]
    bundles = tuple(filter(None, (own, *others)))
    if outcome := plan([Demand(str(trial), bundles, 1)], nodes).refusal:
        probe.journal.write(Finished(outcome=dataclasses.asdict(outcome)))
