"""What one look shows of the processes in one container: which of them each row of NVML's is, and whose that is.

From outside, a process belongs to a worker or a driver if it descends from it. A daemon has lost its parent, so it is
known by what it inherited: the process group, the log file, and Ray's variables. Where those leave a choice of owners,
its origin is `unknown`, which is a doubt.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.inspection.cluster import NodeLook
from placement_checks.observe.survey import ProcessState, SurveyedRow
from placement_checks.ray_internals.books import NO_JOB, WorkerRecord

Origin = Literal["run", "before", "mps", "unknown"]
Sightings = list[tuple[WorkerRecord, NodeLook]]
"""What the books said of one worker or driver, before and after the cards were read."""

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
        self._forks: dict[int, list[int]] = {}
        self._mps_servers: set[int | None] = set()
        self._sightings: dict[int, Sightings] = defaultdict(list)
        rows: dict[DeviceId, dict[int, SurveyedRow]] = {}
        for node in nodes:
            for worker in (*node.before, *node.after):
                self._sightings[worker.pid].append((worker, node))
            self.processes |= node.survey.processes if node.survey else {}
            self._forks |= node.survey.forks if node.survey else {}
            for uuid, card in node.survey.cards.items() if node.survey else ():
                self._mps_servers.add(card.mps_server)
                if card.error:
                    self.unreadable[f"{host}/{uuid}"] = card.error
                else:
                    rows.setdefault(f"{host}/{uuid}", {}).update({row.pid: row for row in card.rows})
        self.rows = {device: list(by_pid.values()) for device, by_pid in rows.items()}
        self._raylets = {node.machine.raylet for node in nodes if node.machine}
        self._pid_of_worker = {found[0][0].id: pid for pid, found in self._sightings.items()}

        listed = {row.pid for on_card in self.rows.values() for row in on_card}
        self.behind_rows = {pid: state for pid in listed if (state := self._behind_row(pid, earlier.get(pid)))}
        """By listed PID. Empty if NVML's PIDs are another namespace's, since any match is then chance."""
        self.unnamed = listed - self._mps_servers - self.behind_rows.keys()
        """The listed PIDs that name no process, although the others can be trusted."""
        if self.unnamed and not self._has_own_pids():
            self.behind_rows, self.unnamed = {}, set()

    def process_id(self, state: ProcessState) -> ProcessId:
        return f"{self.name}/{state.key}"

    def state_of(self, row: SurveyedRow) -> ProcessState:
        return self.behind_rows.get(row.pid) or ProcessState(key=f"{row.pid}/0", title="", is_readable=False)

    def is_gone(self, pid: int) -> bool:
        """Whether the listed process is known to have died."""
        return pid in self.behind_rows and (pid not in self.processes or pid in self._forks)

    def forks_of(self, pid: int) -> list[ProcessState]:
        """Those that keep the rows of a process that is gone."""
        return [self.processes[fork] for fork in self._forks.get(pid, ()) if fork in self.processes]

    def workers_above(self, pid: int, state: ProcessState) -> Sightings:
        """Those of the worker or driver that the listed process is, or can be shown to descend from.

        A driver under a worker with GPUs counts as its subprocess, as that of a job with `entrypoint_num_gpus` does.
        """
        if pid not in self.behind_rows:
            return []
        driver: Sightings = []
        for candidate in self._line_of_descent(pid, state):
            sightings = self._sightings.get(candidate)
            if not sightings or not self._may_descend(state, candidate):
                continue
            if not sightings[0][0].is_driver:
                return driver if driver and not sightings[0][0].slots else sightings
            driver = driver or sightings
        return driver

    def is_raylets_child(self, state: ProcessState) -> bool:
        return not self._raylets.isdisjoint(state.ancestors[:1])

    def origin_of(self, row: SurveyedRow, state: ProcessState, is_new: bool) -> Origin:
        """For a process that no worker accounts for. `is_new`: the first look did not see it."""
        if row.pid in self._mps_servers:
            return "mps"
        if not self._raylets.isdisjoint(state.ancestors):
            return "run"
        if state.raylet in self._raylets:
            return "unknown" if self._may_have_living_worker(state) else "run"
        return "unknown" if is_new or not state.title or self._may_be_drivers_orphan(state) else "before"

    def named_by(
        self, worker: WorkerRecord, state: ProcessState, node: NodeLook
    ) -> tuple[tuple[str, ...], tuple[DeviceId, ...]]:
        """Ray's ids for its slots, and their devices. Ray maps slots through the mask that a worker began with."""
        machine, slots = node.machine, [slot for slot, _ in worker.slots]
        if not slots or machine is None or machine.inventory is None:
            return tuple(map(str, slots)), ()
        mask, order = (state.mask, state.order) if state.is_readable else (machine.mask, machine.order)
        items = None if mask is None else [item for item in mask.split(",") if item]
        ids = [str(slot) for slot in slots] if items is None else items
        if items is not None and max(slots) < len(items):  # for a slot beyond it, Ray gives the whole mask
            ids = [items[slot] for slot in slots]
        uuids = (uuid for ray_id in ids for uuid in machine.inventory.visible(ray_id, order))
        return tuple(ids), tuple(f"{self._host}/{uuid}" for uuid in dict.fromkeys(uuids))

    def hidden_workers(self) -> Iterator[int]:
        """The PIDs of workers that held GPUs throughout, and whose own mask /proc does not show."""
        for pid, sightings in self._sightings.items():
            if len(sightings) == 2 and sightings[0][0] == sightings[1][0] and sightings[0][0].slots:
                state = self.processes.get(pid)
                if state is None or not state.is_readable:
                    yield pid

    def _behind_row(self, pid: int, earlier: ProcessState | None) -> ProcessState | None:
        state, forks = self.processes.get(pid), self.forks_of(pid)
        if earlier and (state is None or forks):
            return earlier
        if forks:  # no look saw it alive, but its forks have inherited all that tells whose it was
            return dataclasses.replace(forks[0], key=state.key if state else f"{pid}/0")
        if state and earlier and state.key == earlier.key:
            return dataclasses.replace(state, ancestors=earlier.ancestors)
        return state

    def _has_own_pids(self) -> bool:
        """Whether NVML lists this container's PIDs, although some of its rows name no process."""
        if any(node.machine and node.machine.pid_namespace == _HOST_NAMESPACE for node in self.nodes):
            return True
        rays, is_on_own_card = set(), False
        for device, on_card in self.rows.items():
            for row in on_card:
                for worker, node in self.workers_above(row.pid, state := self.state_of(row)):
                    rays.add(row.pid)
                    is_on_own_card |= device in self.named_by(worker, self.processes.get(worker.pid, state), node)[1]
        # One of the host's PIDs may equal a worker's by chance, but hardly two, or one on that very worker's card.
        return (is_on_own_card or len(rays) > 1) and len(self.behind_rows) >= len(self.unnamed)

    def _line_of_descent(self, pid: int, state: ProcessState) -> Iterator[int]:
        """The process, those above it, and then those that it has inherited something from."""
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
        """Not if that PID was given anew, nor from a driver that has only adopted the orphan of a worker."""
        above = self.processes.get(pid)
        if above is None:
            return True
        is_of_a_worker = state.raylet in self._raylets and above.raylet != state.raylet
        return above.started <= state.started and not (self._sightings[pid][0][0].is_driver and is_of_a_worker)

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
        line = [state, *filter(None, map(self.processes.get, state.ancestors))]
        drivers = [self.processes.get(pid) for pid, found in self._sightings.items() if found[0][0].is_driver]
        return any(
            orphan.started > driver.started
            and orphan.user == driver.user
            and orphan.terminal in (None, driver.terminal)
            and set(orphan.ancestors[:1]) & set(driver.ancestors)  # only an ancestor can adopt
            for driver in filter(None, drivers)
            for orphan in line
        )
