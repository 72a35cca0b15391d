"""A cluster that somebody else started. The run is one job on it, and leaves it as it was."""

import atexit
import dataclasses
import os
import socket
import threading
import time
from typing import Any

from placement_checks import ray_internals, startup
from placement_checks.errors import HarnessError, UsageError
from placement_checks.observe import holder_events
from placement_checks.observe.events import HostAdded, Stop
from placement_checks.observe.host import Host
from placement_checks.observe.journal import Journal
from placement_checks.observe.sample_requests import socket_path
from placement_checks.plan.model import Request
from placement_checks.plan.preflight import Preflight, Raylet, preflight_on
from placement_checks.run.cluster import payload
from placement_checks.run.cluster.agent import Agent
from placement_checks.run.cluster.own_ray import CALLS_INIT
from placement_checks.run.cluster.relay import Relay
from placement_checks.run.job import Job
from placement_checks.scenario import Scenario

_CONNECT_PATIENCE = 5.0


class ExistingRay:
    def __init__(self, job: Job, scenario: Scenario, journal: Journal) -> None:
        self._job = job
        self._scenario = scenario
        self._journal = journal
        self._prefix = f"/tmp/{job.folder.name}"
        self._nodes: list[dict[str, Any]] = []
        self._agents: list[Any] = []
        self._stop = threading.Event()

    def preflight(self, request: Request) -> Preflight:
        import ray

        self._connect()
        self._nodes = [node for node in ray.nodes() if node["Alive"]]
        checked = preflight_on([Raylet.of(node) for node in self._nodes], request)
        if checked.gpus < len(self._scenario.gpus):
            raise HarnessError(
                f"The scenario needs {len(self._scenario.gpus)} GPUs, and the cluster has {checked.gpus}."
            )
        return checked

    def start(self, checked: Preflight) -> dict[str, str]:
        """Returns once a sampler runs on every host. No process of this cluster is the keeper's to watch."""
        import ray

        from placement_checks.helpers.hold_gpu import board

        self._agents = [self._agent_on(node) for node in self._nodes]
        try:
            surveys = ray.get([agent.prepare.remote(self._job.mode) for agent in self._agents])
        except ray.exceptions.RayError as error:
            reason = getattr(error, "cause", None) or holder_events.summary(error)
            raise HarnessError(f"A node of the cluster cannot be observed: {reason}") from error
        atexit.register(ray_internals.clear_notices, board())
        same_host: dict[str, list[int]] = {}
        for number, survey in enumerate(surveys):
            same_host.setdefault(survey["processes"], []).append(number)
        relays = [self._observe(group, surveys, len(same_host) > 1) for group in same_host.values()]
        threading.Thread(target=self._pass_on_stop, daemon=True).start()
        for relay in relays:
            relay.is_sampling.wait()
            if relay.failure:
                raise HarnessError(relay.failure)
        return {}

    def _connect(self) -> None:
        import ray

        scenario, address = self._scenario, str(self._job.address)
        if ray.is_initialized():
            raise UsageError(CALLS_INIT)
        if scenario.env or scenario.ray_gpus is not None or any(node.env for node in scenario.nodes or ()):
            raise UsageError("`env` and `ray_gpus` say how Ray starts, and this cluster is running; use `runtime_env`")
        check_reachable(address)
        own = scenario.runtime_env
        shipped = payload.stage(scenario.import_folders, self._job.folder / "payload", self._job.out.parent)
        runtime_env = {
            **own,
            "py_modules": [*shipped, *own.get("py_modules", ())],
            "env_vars": {**own.get("env_vars", {}), startup.NODE_FOLDERS_VARIABLE: self._prefix},
        }
        os.chdir(self._job.folder)  # Ray packs its uploads in the working folder
        try:
            ray.init(address=address, runtime_env=runtime_env)
        except Exception as error:
            raise HarnessError(f"Ray cannot join {address}: {holder_events.summary(error)}") from error
        finally:
            os.chdir(self._job.working_folder)

    def _agent_on(self, node: dict[str, Any]) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        options = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            # A runtime_env of its own, so that no worker which began without a probe is ever given the run's work.
            "runtime_env": {"env_vars": {"PLACEMENT_CHECKS_AGENT": "1"}},
        }
        return ray.remote(Agent).options(**options).remote(self._prefix, int(node["Resources"].get("GPU", 0)))

    def _observe(self, group: list[int], surveys: list[dict[str, Any]], needs_number: bool) -> Relay:
        """`group` are the raylets of one host. The first one's agent observes for all."""
        import ray

        first, agent = surveys[group[0]], self._agents[group[0]]
        ray.get([agent.observe.remote(), *(self._agents[other].share.remote(first["folder"]) for other in group[1:])])
        host = Host.from_json(first["host"])
        host = dataclasses.replace(
            host,
            name=f"{host.name}#{group[0] + 1}" if needs_number else host.name,
            offered=tuple(dict.fromkeys(uuid for number in group for uuid in surveys[number]["host"]["offered"])),
        )
        has_driver = any(self._nodes[number]["NodeID"] == ray.get_runtime_context().get_node_id() for number in group)
        if has_driver:
            os.symlink(socket_path(first["folder"]), socket_path(self._job.folder))
        tags = [host.name, *([None] if has_driver else [])]
        self._journal.write(HostAdded(described=host.as_json(), tags=tags, simulated=first["simulated"]))
        relay = Relay(agent, host.name, self._journal, self._stop)
        relay.thread.start()
        return relay

    def _pass_on_stop(self) -> None:
        journal = Journal(self._job.folder)
        while not any(isinstance(event, Stop) for event in journal.read_new(routine=False)):
            time.sleep(0.1)
        self._stop.set()


def check_reachable(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise UsageError(f"The address must be HOST:PORT of the cluster's GCS, or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_PATIENCE).close()
    except OSError as error:
        raise HarnessError(f"No cluster answers at {address}: {error}") from error
