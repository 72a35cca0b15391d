"""Names a cluster's hosts, cards and processes, so that what several raylets share is still one thing."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from placement_checks.evidence.model import Device, DeviceId, ProcessId
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.observe.survey import Listed, Machine, ProcessState
from placement_checks.ray_internals.books import Worker

Origin = Literal["run", "before", "mps", "unknown"]


class Container:
    """The nodes of one look that have one kernel and one PID namespace, and so see the same processes."""

    def __init__(self, name: str, host: str, nodes: list[NodeLook]) -> None:
        self.name, self._host, self.nodes = name, host, nodes
        self.processes: dict[int, ProcessState] = {}
        self.unreadable: dict[DeviceId, str] = {}
        self._mps_servers: set[int | None] = set()
        self._sightings: dict[int, list[tuple[Worker, NodeLook]]] = defaultdict(list)
        rows: dict[DeviceId, dict[int, Listed]] = {}
        for node in nodes:
            for worker in (*node.before, *node.after):
                self._sightings[worker.pid].append((worker, node))
            self.processes |= node.survey.processes if node.survey else {}
            for uuid, card in node.survey.cards.items() if node.survey else ():
                self._mps_servers.add(card.mps_server)
                if card.error:
                    self.unreadable[f"{host}/{uuid}"] = card.error
                else:
                    rows.setdefault(f"{host}/{uuid}", {}).update({row.pid: row for row in card.rows})
        self.rows = {device: list(by_pid.values()) for device, by_pid in rows.items()}
        self._raylets = {node.machine.raylet for node in nodes if node.machine}
        # Where one row names no process, the rows are another namespace's, and any match would be chance.
        listed = {row.pid for on_card in self.rows.values() for row in on_card}
        self._pids_match = listed - self._mps_servers <= self.processes.keys()

    def process_id(self, state: ProcessState) -> ProcessId:
        return f"{self.name}/{state.key}"

    def state_of(self, row: Listed) -> ProcessState:
        known = self.processes.get(row.pid) if self._pids_match else None
        return known or ProcessState(key=f"{row.pid}/0", title="", is_readable=False)

    def workers_above(self, pid: int, state: ProcessState) -> list[tuple[Worker, NodeLook]]:
        """What the books said, before and after, of the worker or driver that the process is or descends from.

        A driver under a worker with GPUs counts as its subprocess, as that of a job with `entrypoint_num_gpus` does.
        """
        driver: list[tuple[Worker, NodeLook]] = []
        for candidate in (pid, *state.ancestors) if self._pids_match else ():
            if candidate in self._raylets:  # above it may be the driver that started Ray
                break
            if sightings := self._sightings.get(candidate):
                if not sightings[0][0].is_driver:
                    return driver if driver and not sightings[0][0].slots else sightings
                driver = driver or sightings
        return driver

    def is_raylets_child(self, state: ProcessState) -> bool:
        return not self._raylets.isdisjoint(state.ancestors[:1])

    def origin_of(self, row: Listed, state: ProcessState, is_new: bool) -> Origin:
        """For a process that no worker accounts for. `is_new`: the first look did not see it."""
        if row.pid in self._mps_servers:
            return "mps"
        if not self._raylets.isdisjoint(state.ancestors):
            return "run"
        if state.raylet in self._raylets:  # a daemon has lost its parent, which may still be at work
            has_card = (it for found in self._sightings.values() for it, _ in found if it.slots and it.job == state.job)
            return "unknown" if any(has_card) else "run"
        return "unknown" if is_new or not state.title else "before"

    def named_by(
        self, worker: Worker, state: ProcessState, node: NodeLook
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


class Hosts:
    """What all the looks so far have shown of the machines."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._taken: Counter[str] = Counter()
        self._devices: dict[DeviceId, Device] = {}
        self._drivers: set[str] = set()
        self.is_simulated = False
        self.present: set[DeviceId] = set()
        """The cards of the nodes that lived at the last look."""

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(self._devices.values())

    @property
    def versions(self) -> dict[str, str]:
        return {"driver": ", ".join(sorted(self._drivers))} if self._drivers else {}

    def containers(self, look: Look) -> list[Container]:
        together: dict[tuple[str, str], list[NodeLook]] = defaultdict(list)
        self.present = set()
        for node in look.nodes:
            if machine := node.machine:
                self._add_cards(node, machine)
                if node.error is None:
                    together[self._container(machine), self._host(machine)].append(node)
        return [Container(*names, nodes) for names, nodes in together.items()]

    def is_offered(self, device: DeviceId) -> bool:
        return device in self._devices and self._devices[device].offered

    def offered_by(self, node: NodeLook) -> list[DeviceId]:
        if (machine := node.machine) is None or machine.inventory is None:
            return []
        inside = machine.inventory.within(machine.mask, machine.order)[: node.node.gpus]
        return [f"{self._host(machine)}/{uuid}" for uuid in inside]

    def _add_cards(self, node: NodeLook, machine: Machine) -> None:
        self.is_simulated |= machine.is_simulated
        if machine.inventory is None:
            return
        self._drivers.add(machine.inventory.driver)
        host, offered, order = self._host(machine), self.offered_by(node), machine.inventory.cuda_order(machine.order)
        for card in machine.inventory.cards:
            name, state = f"{host}/{card.uuid}", node.survey.cards.get(card.uuid) if node.survey else None
            known = self._devices.get(name) or Device(
                id=name,
                host=host,
                uuid=card.uuid,
                name=card.name,
                memory=card.memory,
                index=card.index,
                cuda_index=order.index(card.uuid) if card.uuid in order else None,
                offered=False,
            )
            busy = state.utilisation if state else None
            self._devices[name] = dataclasses.replace(known, offered=known.offered or name in offered, utilisation=busy)
            self.present.add(name)

    def _host(self, machine: Machine) -> str:
        return self._name(machine.kernel, machine.hostname)

    def _container(self, machine: Machine) -> str:
        """The first of a kernel's has the host's own name."""
        key, host = (machine.kernel, machine.pid_namespace), self._host(machine)
        if key not in self._names and ("first", machine.kernel) not in self._names:
            self._names[key] = self._names["first", machine.kernel] = host
        return self._name(key, machine.hostname)

    def _name(self, key: object, wanted: str) -> str:
        if key not in self._names:
            self._taken[wanted] += 1
            self._names[key] = wanted if self._taken[wanted] == 1 else f"{wanted}#{self._taken[wanted]}"
        return self._names[key]
