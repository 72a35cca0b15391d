"""Names a cluster's hosts, containers and cards for `recorder.py`, so that what several raylets share is one thing.

A host is one kernel, with its cards. A container is one PID namespace on a host, with its processes. Either can have
several of Ray's nodes, and a host name tells neither apart for certain.
"""

import dataclasses
from collections import Counter, defaultdict

from placement_checks.evidence.model import Device, DeviceId
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.inspection.containers import Container
from placement_checks.observe import builders
from placement_checks.observe.survey import NodeFacts, ProcessState


class Hosts:
    """What the looks so far have shown of the machines. The recorder passes each look to `containers`."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        """A host's by its kernel, and a container's by its kernel and PID namespace."""
        self._taken: Counter[str] = Counter()
        self._devices: dict[DeviceId, Device] = {}
        self._offered: set[DeviceId] = set()
        self._undescribed: set[str] = set()
        """The host names of the nodes with GPUs that did not say, at the last look, which cards those are."""
        self._behind_rows: dict[str, dict[int, ProcessState]] = {}
        """Each container's `behind_rows` at its last look."""
        self._drivers: set[str] = set()
        self.nodes: dict[str, tuple[DeviceId, ...]] = {}
        """The cards of each node, as in `Evidence.nodes`."""
        self.is_simulated = False
        self.present: set[DeviceId] = set()
        """The cards of the nodes that lived at the last look."""

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(dataclasses.replace(card, offered=self.is_offered(card.id)) for card in self._devices.values())

    @property
    def versions(self) -> dict[str, str]:
        return {"driver": ", ".join(sorted(self._drivers))} if self._drivers else {}

    def containers(self, look: Look) -> list[Container]:
        """Notes the look's cards, and groups the nodes that it could read by their containers."""
        together: dict[tuple[str, str], list[NodeLook]] = defaultdict(list)
        self.present, self._undescribed = set(), set()
        for node in look.nodes:
            machine = node.machine
            if machine:
                self._add_cards(node, machine)
                if node.error is None:
                    together[self._container(machine), self._host(machine)].append(node)
            elif node.node.gpus:
                self._undescribed.add(node.node.hostname)
        containers = [
            Container(name, host, nodes, self._behind_rows.get(name, {})) for (name, host), nodes in together.items()
        ]
        self._behind_rows |= {container.name: container.behind_rows for container in containers}
        return containers

    def is_offered(self, device: DeviceId) -> bool:
        """Whether Ray may hand out the card. That is denied only if no raylet on its host can."""
        return device in self._offered or (device in self._devices and self._devices[device].host in self._undescribed)

    def offered_by(self, node: NodeLook) -> list[DeviceId]:
        """The cards behind the node's GPU slots, in their order. A slot without a known card is left out."""
        machine, count = node.machine, node.node.gpus
        if machine is None or machine.inventory is None:
            return []
        uuids = builders.uuids_behind_slots(machine.inventory, machine.mask, machine.order, count)
        return [f"{self._host(machine)}/{uuid}" for uuid in uuids[:count] if uuid]

    def _add_cards(self, node: NodeLook, machine: NodeFacts) -> None:
        self.is_simulated |= machine.is_simulated
        if machine.inventory is None:
            return
        self._drivers.add(machine.inventory.driver)
        cards = tuple(self.offered_by(node))
        self._offered.update(cards)
        if len(cards) == node.node.gpus:  # or else Ray has a slot with no known card behind it
            self.nodes[node.node.id] = cards
        for card in machine.inventory.cards:
            device = builders.device(self._host(machine), card, machine.inventory, machine.order, offered=False)
            state = node.survey.cards.get(card.uuid) if node.survey else None
            known = self._devices.get(device.id, device)
            self._devices[device.id] = dataclasses.replace(known, utilisation=state.utilisation if state else None)
            self.present.add(device.id)

    def _host(self, machine: NodeFacts) -> str:
        return self._name(machine.kernel, machine.hostname)

    def _container(self, machine: NodeFacts) -> str:
        """The name of the machine's container. The first container on a host has the host's own name."""
        key, host = (machine.kernel, machine.pid_namespace), self._host(machine)
        if key not in self._names and ("first", machine.kernel) not in self._names:
            self._names[key] = self._names["first", machine.kernel] = host
        return self._name(key, machine.hostname)

    def _name(self, key: object, wanted: str) -> str:
        """The lasting name for the key: the `wanted` one, with a number if another key has that already."""
        if key not in self._names:
            self._taken[wanted] += 1
            self._names[key] = wanted if self._taken[wanted] == 1 else f"{wanted}#{self._taken[wanted]}"
        return self._names[key]
