"""Has one node of an existing cluster observed, and copies its journal into the run's, with the times of the run's
clock.

It runs in the driver or the companion, where `existing_ray` makes a `Relay` for each node. Its other end is the `Agent`
on that node. The companion is a second Ray driver, which prepares the cluster for a script.
"""

import dataclasses
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from placement_checks.errors import HarnessError
from placement_checks.gpu.host import Host
from placement_checks.observe.journal.confided import Confided
from placement_checks.observe.journal.events import (
    Gone,
    HostAdded,
    HostLost,
    JournalEvent,
    RowGone,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    Sighted,
    Started,
    Stop,
    Unprobed,
)
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.observe.journal.run_events import NEW_SAMPLER_TIMEOUT, NodeCounted, NodeFound, NodeMissed
from placement_checks.observe.probe import holder_events
from placement_checks.run.cluster.agent import Agent
from placement_checks.run.cluster.clock import RemoteClock
from placement_checks.run.listed_rows import ListedRows
from placement_checks.startup import shipped

_INTERVAL = 0.1
"""Seconds between two fetches of the node's events, and between two tries of a call that has failed."""
_FIRST_READINGS = 10
"""How many times the node's clock is read before any of its events is dated."""
_SILENCE = 1.0
"""Seconds without an answer after which it is asked whether the node is still there."""
_LEAVING = 3.0
"""The most seconds by which a raylet that shuts down outlives its workers."""


@dataclasses.dataclass(frozen=True)
class Terms:
    """What all the relays of a run have in common."""

    journal: Journal
    confided: Confided
    prefix: str
    """How the names of the nodes' folders begin."""
    mode: str
    """Which GPUs the user asked for, as a `GpuMode`."""
    spares_work: bool
    """Whether what the job leaves running on a node outlives the run."""
    drivers_node: str
    stop: threading.Event
    """It is set once the keeper has ended the observation."""


class _NodeLeftError(Exception):
    """The node died, or was taken out of the cluster."""


class Relay:
    """The driver's side of one node's observation.

    It starts a thread as it is made, which works until the node's sampler has stopped or the node is lost. For the
    nodes that are there at the start, `ExistingRay` waits for `is_settled`, and then reads `failure` and `description`.
    """

    def __init__(self, node: dict[str, Any], host: str, terms: Terms) -> None:
        """`node` is an entry of `ray.nodes()`, and `host` is its name in the evidence."""
        self._node = node
        self._host = host
        self._terms = terms
        self._clock = RemoteClock()
        self._fetched = 0
        self._found_at = self._heard_at = now()
        self._is_recording = False
        self._alive: set[str] = set()
        self._rows = ListedRows()
        """These two are the processes and the rows to close in the journal if the node is lost."""
        self.has_driver = node["NodeID"] == terms.drivers_node
        self.description: dict[str, Any] = {}
        """What the agent said of its host."""
        self.failure: str | None = None
        self.is_settled = threading.Event()
        """The node is observed, has left, or has a `failure`."""
        terms.journal.write(NodeFound(node=node["NodeID"], name=host))
        terms.journal.write(NodeCounted.of(node))
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self._copy_all()
        except _NodeLeftError:
            self._record_loss("it left the cluster", has_left=True)
        except Exception as error:
            self.failure = str(error) if isinstance(error, HarnessError) else holder_events.summary(error)
            print(f"placement-checks: {self._host} is not observed: {self.failure}", file=sys.stderr, flush=True)
            self._record_loss(self.failure, has_left=False)
        finally:
            self.is_settled.set()

    def _copy_all(self) -> None:
        """Start the agent, wait for its sampler, and copy the node's events until that has stopped."""
        terms = self._terms
        self._agent = self._new_agent()  # kept after a failure too, as the node's folder goes with it
        self.description = self._ask(lambda: self._agent.observe.remote(terms.mode, terms.spares_work))
        events: list[JournalEvent] = []
        while self._fetched < _FIRST_READINGS:  # the quickest round trip sets the clock
            events += self._fetch()
        while not any(isinstance(event, SamplerStarted) for event in events):
            time.sleep(_INTERVAL / 2)
            events += self._fetch()
        self._add_host()
        while self._copy(events):
            self.is_settled.set()
            time.sleep(_INTERVAL)
            events = self._fetch()

    def _new_agent(self) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node = self._node["NodeID"]
        options = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
            # With a runtime_env of its own, no worker that began without a probe is ever given the run's work.
            "runtime_env": {"env_vars": {shipped.AGENT_VARIABLE: "1"}},
        }
        gpus = int(self._node["Resources"].get("GPU", 0))
        return ray.remote(Agent).options(**options).remote(self._terms.prefix, node, gpus)

    def _add_host(self) -> None:
        host = dataclasses.replace(Host.from_json(self.description["host"]), name=self._host)
        tags = [self._host, None] if self.has_driver else [self._host]  # an event without a host is the driver's
        simulated, node = self.description["machine"] is not None, self._node["NodeID"]
        self._terms.journal.write(HostAdded(described=host.as_json(), tags=tags, simulated=simulated, node=node))
        self._is_recording = True

    def _fetch(self) -> list[JournalEvent]:
        """The node's new events, still in its own time. Raises `HarnessError` if its sampler has failed."""
        asked_at = now()
        stop = self._terms.stop
        remote_time, events, candidates = self._ask(lambda: self._agent.fetch.remote(self._fetched, stop.is_set()))
        self._terms.confided.add(candidates)
        self._clock.learn(asked_at, remote_time)
        self._fetched, self._heard_at = self._fetched + 1, self._clock.local(remote_time)
        for event in events:
            if isinstance(event, SamplerFailed):
                raise HarnessError(f"{self._host}: {event.message}")
        return list(events)

    def _copy(self, events: list[JournalEvent]) -> bool:
        """Write the events to the run's journal, and return whether more are to come."""
        for event in events:
            match event:
                case Stop():
                    continue
                case Started() | Sighted(of_run=True) | Unprobed() if event.process:
                    self._alive.add(event.process)
                case Gone():
                    self._alive.discard(event.process)
            self._rows.follow(event)
            self._write(event.retimed(self._clock.local))
        return not any(isinstance(event, SamplerStopped) for event in events)

    def _write(self, event: JournalEvent) -> None:
        self._terms.journal.write(event.replace(host=self._host, relayed=True))

    def _record_loss(self, reason: str, *, has_left: bool) -> None:
        """Journal that the node is not observed any further, or never was.

        Its rows were last seen when the agent last answered. If the node has left, its processes have gone with it.
        """
        if not self._is_recording:
            is_harmless = has_left and now() < self._found_at + NEW_SAMPLER_TIMEOUT
            self._terms.journal.write(NodeMissed(node=self._node["NodeID"], reason=reason, is_harmless=is_harmless))
            return
        at = self._heard_at
        for process, device in sorted((row.process, row.device) for row in self._rows.values()):
            self._write(RowGone(at=at, process=process, device=device, last_seen=at))
        for process in sorted(self._alive) if has_left else ():
            self._write(Gone(at=at, process=process, last_seen=at))
        self._write(HostLost(since=at, reason=reason, has_left=has_left))

    def _ask(self, call: Callable[[], Any]) -> Any:
        """The agent's answer, however long the network is down. Raises `_NodeLeftError` or `HarnessError`."""
        import ray

        reference, lost_at = call(), None
        while True:
            try:
                return ray.get(reference, timeout=_SILENCE)
            except ray.exceptions.GetTimeoutError:
                pass
            except ray.exceptions.ActorUnavailableError:
                time.sleep(_INTERVAL)
                reference = call()
            except ray.exceptions.RayTaskError as error:
                raise HarnessError(str(error.cause)) from error
            except ray.exceptions.RayError as error:
                lost_at = lost_at or now()
                if now() > lost_at + _LEAVING:
                    raise HarnessError(f"the actor that observes it was lost: {holder_events.summary(error)}") from None
                time.sleep(_INTERVAL)
            if self._has_left():
                raise _NodeLeftError

    def _has_left(self) -> bool:
        """Whether the node is gone. Ray can take a minute to notice, so the raylet's port is tried first.

        A node that merely does not answer may still be at work.
        """
        import ray

        address = self._node["NodeManagerAddress"], self._node["NodeManagerPort"]
        try:
            socket.create_connection(address, _SILENCE).close()
        except ConnectionRefusedError:
            return True
        except OSError:
            pass
        return not any(node["Alive"] and node["NodeID"] == self._node["NodeID"] for node in ray.nodes())
