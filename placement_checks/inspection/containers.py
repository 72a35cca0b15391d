"""Tells from one look which process each row of NVML's is, and whose that process is. `recorder.py` asks it.

From outside, a process belongs to a worker or a driver if it descends from it. A daemon has lost its parent, so it is
known by what it inherited: the process group, the log file, and Ray's variables. Where those leave a choice of owners,
its origin is `unknown`, which is a doubt (something that could hide a fault). A look is one snapshot of a running
cluster, taken from outside its workers.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.inspection.cluster import NodeLook
from placement_checks.observe.ids import nameless
from placement_checks.observe.metering import LevelChange
from placement_checks.observe.survey import ProcessState, SurveyedRow
from placement_checks.ray_internals.books import NO_JOB, WorkerRecord

Origin = Literal["run", "before", "mps", "unknown"]
Sightings = list[tuple[WorkerRecord, NodeLook]]
"""What Ray's books said of one worker or driver, before and after the cards were read."""

_HOST_NAMESPACE = "pid:[4026531836]"
"""Linux gives this fixed number to its first PID namespace, whose PIDs NVML lists."""


class Container:
    """The nodes of one look that have one kernel and one PID namespace, and so see the same processes.

    `earlier` is the `behind_rows` of the look before, which remembers the parents of orphans, and the dead.
    """

    def __init__(self, name: str, host: str, nodes: list[NodeLook], earlier: Mapping[int, ProcessState]) -> None:
        self.name, self._host, self.nodes = name, host, nodes
        self.processes: dict[int, ProcessState] = {}
        self.unreadable: dict[DeviceId, str] = {}
        """The cards that NVML could not read, with its error."""
        self.changes: dict[DeviceId, tuple[LevelChange, ...]] = {}
        """The changes of utilisation on each card. All nodes' surveys measure the same, so the first counts."""
        self._forks: dict[int, list[int]] = {}
        self._mps_servers: set[int | None] = set()
        self._sightings: dict[int, Sightings] = defaultdict(list)
        self._workers: dict[int, WorkerRecord] = {}
        """The first sighting of each worker and driver. Both of these are by PID."""
        rows: dict[DeviceId, dict[int, SurveyedRow]] = {}
        for node in nodes:
            for worker in (*node.before, *node.after):
                self._sightings[worker.pid].append((worker, node))
                self._workers.setdefault(worker.pid, worker)
            if node.survey is None:
                continue
            self.processes |= node.survey.processes
            self._forks |= node.survey.forks
            for uuid, card in node.survey.cards.items():
                self._mps_servers.add(card.mps_server)
                self.changes.setdefault(f"{host}/{uuid}", card.changes)
                if card.error:
                    self.unreadable[f"{host}/{uuid}"] = card.error
                else:
                    rows.setdefault(f"{host}/{uuid}", {}).update({row.pid: row for row in card.rows})
        self.rows = {device: list(by_pid.values()) for device, by_pid in rows.items()}
        self._raylets = {node.machine.raylet for node in nodes if node.machine}
        self._pid_of_worker = {worker.id: pid for pid, worker in self._workers.items()}

        listed = {row.pid for on_card in self.rows.values() for row in on_card}
        states = {pid: self._behind_row(pid, earlier.get(pid)) for pid in listed}
        self.behind_rows = {pid: state for pid, state in states.items() if state}
        """The process behind each listed PID. Empty if NVML's PIDs are another namespace's: any match is chance."""
        self.unnamed = listed - self._mps_servers - self.behind_rows.keys()
        """The listed PIDs that name no process, although the others can be trusted."""
        if self.unnamed and not self._has_own_pids():
            self.behind_rows, self.unnamed = {}, set()

    @property
    def pids(self) -> set[int]:
        """The PIDs of all processes that the look has shown to live, idle workers included."""
        return self.processes.keys() | self._workers.keys()

    def process_id(self, state: ProcessState) -> ProcessId:
        return f"{self.name}/{state.key}"

    def state_of(self, row: SurveyedRow) -> ProcessState:
        """The process behind the row, or a blank one if its PID names none."""
        return self.behind_rows.get(row.pid) or ProcessState(key=nameless(row.pid), title="", is_readable=False)

    def is_gone(self, pid: int) -> bool:
        """Whether the listed process is known to have died."""
        return pid in self.behind_rows and (pid not in self.processes or pid in self._forks)

    def forks_of(self, pid: int) -> list[ProcessState]:
        """The living forks of a dead process, which keep its rows in NVML's list."""
        return [self.processes[fork] for fork in self._forks.get(pid, ()) if fork in self.processes]

    def workers_above(self, pid: int, state: ProcessState) -> Sightings:
        """The sightings of the worker or driver that the listed process is, or can be shown to descend from.

        A driver under a worker with GPUs counts as its subprocess, as that of a job with `entrypoint_num_gpus` does.
        """
        if pid not in self.behind_rows:
            return []
        driver: Sightings = []
        for candidate in self._line_of_descent(pid, state):
            worker = self._workers.get(candidate)
            if worker and self._may_descend(state, candidate):
                if not worker.is_driver:
                    return driver if driver and not worker.slots else self._sightings[candidate]
                driver = driver or self._sightings[candidate]
        return driver

    def is_raylets_child(self, state: ProcessState) -> bool:
        return not self._raylets.isdisjoint(state.ancestors[:1])

    def origin_of(self, row: SurveyedRow, state: ProcessState, is_new: bool) -> Origin:
        """Whose a process is that no worker accounts for. `is_new` says that the first look did not see it."""
        if row.pid in self._mps_servers:
            return "mps"
        if not self._raylets.isdisjoint(state.ancestors):
            return "run"
        if state.raylet in self._raylets:
            return "unknown" if self._may_have_living_worker(state) else "run"
        return "unknown" if is_new or not state.title or self._may_be_drivers_orphan(state) else "before"

    def devices_of(self, worker: WorkerRecord, state: ProcessState, node: NodeLook) -> tuple[DeviceId, ...]:
        """The devices that Ray has given the worker, whose process is `state`."""
        machine = node.machine
        if machine is None or machine.inventory is None:
            return ()
        order = state.order if state.is_readable else machine.order
        uuids = (
            uuid for ray_id in ray_ids_of(worker, state, node) for uuid in machine.inventory.visible(ray_id, order)
        )
        return tuple(f"{self._host}/{uuid}" for uuid in dict.fromkeys(uuids))

    def hidden_workers(self) -> Iterator[int]:
        """The PIDs of workers that held GPUs throughout, and whose own mask /proc does not show."""
        for pid, sightings in self._sightings.items():
            if len(sightings) == 2 and sightings[0][0] == sightings[1][0] and self._workers[pid].slots:
                state = self.processes.get(pid)
                if state is None or not state.is_readable:
                    yield pid

    def _behind_row(self, pid: int, earlier: ProcessState | None) -> ProcessState | None:
        """The process behind a listed PID. `earlier` is the last look's answer, which outlasts it and its parents."""
        state, forks = self.processes.get(pid), self.forks_of(pid)
        if earlier and (state is None or forks):
            return earlier
        if forks:  # no look saw it alive, but its forks have inherited all that tells whose it was
            return dataclasses.replace(forks[0], key=state.key if state else nameless(pid))
        if state and earlier and state.key == earlier.key:
            return dataclasses.replace(state, ancestors=earlier.ancestors)
        return state

    def _has_own_pids(self) -> bool:
        """Whether NVML lists this container's PIDs, although some of its rows name no process."""
        if any(node.machine and node.machine.pid_namespace == _HOST_NAMESPACE for node in self.nodes):
            return True
        rays_pids, is_on_own_card = set(), False
        for device, on_card in self.rows.items():
            for row in on_card:
                state = self.state_of(row)
                for worker, node in self.workers_above(row.pid, state):
                    rays_pids.add(row.pid)
                    is_on_own_card |= device in self.devices_of(worker, self.processes.get(worker.pid, state), node)
        # One of the host's PIDs may equal a worker's by chance, but hardly two, or one on that very worker's card.
        return (is_on_own_card or len(rays_pids) > 1) and len(self.behind_rows) >= len(self.unnamed)

    def _line_of_descent(self, pid: int, state: ProcessState) -> Iterator[int]:
        """The PIDs of the process, of its ancestors, and then of those whose log or process group it has inherited."""
        for candidate in (pid, *state.ancestors):
            if candidate in self._raylets:  # above it may be the driver that started Ray
                break
            yield candidate
        if state.log_of in self._pid_of_worker:
            yield self._pid_of_worker[state.log_of]
        leader = self.processes.get(state.group or 0)
        # A shell puts a whole pipeline into the group of its first command, and stays above all of it.
        if state.group and leader and not set(leader.ancestors[:1]) & set(state.ancestors):
            yield state.group

    def _may_descend(self, state: ProcessState, pid: int) -> bool:
        """Whether the process can descend from the worker or driver with this PID.

        It cannot if it is the older of the two, or if it is a worker's orphan that a driver has only adopted.
        """
        above = self.processes.get(pid)
        if above is None:
            return True
        is_of_a_worker = state.raylet in self._raylets and above.raylet != state.raylet
        return above.started <= state.started and not (self._workers[pid].is_driver and is_of_a_worker)

    def _may_have_living_worker(self, daemon: ProcessState) -> bool:
        """Whether a worker that still has GPUs may have started it."""
        if daemon.log_of and not any(node.silent for node in self.nodes):
            return False  # the worker whose log it writes to is not in the books
        return any(
            worker.slots and daemon.job in (worker.job, NO_JOB, None) and self._may_descend(daemon, pid)
            for pid, sightings in self._sightings.items()
            for worker, _ in sightings
        )

    def _may_be_drivers_orphan(self, state: ProcessState) -> bool:
        """Whether it, or a process above it, is younger than a driver and sits where that driver's orphans go."""
        lineage = [state, *filter(None, map(self.processes.get, state.ancestors))]
        drivers = [self.processes.get(pid) for pid, worker in self._workers.items() if worker.is_driver]
        return any(
            orphan.started > driver.started
            and orphan.user == driver.user
            and orphan.terminal in (None, driver.terminal)
            and set(orphan.ancestors[:1]) & set(driver.ancestors)  # only an ancestor can adopt
            for driver in filter(None, drivers)
            for orphan in lineage
        )


def ray_ids_of(worker: WorkerRecord, state: ProcessState, node: NodeLook) -> tuple[str, ...]:
    """What `ray.get_gpu_ids()` gives in the worker. Ray maps its slots through the mask that its process began with."""
    machine, slots, mask = node.machine, [slot for slot, _ in worker.slots], None
    if slots and machine and machine.inventory:
        mask = state.mask if state.is_readable else machine.mask
    if mask is None:
        return tuple(map(str, slots))
    ray_ids = tuple(filter(None, mask.split(",")))
    if max(slots) >= len(ray_ids):  # for a slot beyond the mask, Ray gives the whole mask
        return ray_ids
    return tuple(ray_ids[slot] for slot in slots)
