"""Where a scenario runs: on cards of this machine, or on a simulated one."""

import contextlib
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from placement_checks import startup
from placement_checks.errors import HarnessError, UnmetError
from placement_checks.masks import MASK, ORDER
from placement_checks.observe import inventory
from placement_checks.observe.host import Host
from placement_checks.observe.journal import HOST_VARIABLE
from placement_checks.run import leases
from placement_checks.run.real_cards import RealCards
from placement_checks.scenario import CardRequest, Scenario, cards_by_host, host_names
from placement_checks.simulator.machine import Card, Machine

GpuMode = Literal["auto", "real", "simulated"]


@dataclass(frozen=True)
class Site:
    gpus: Literal["real", "simulated"]
    host: Host
    environment: dict[str, str]
    """What Ray starts in."""
    lease_descriptors: tuple[int, ...] = ()


@contextlib.contextmanager
def claim(scenario: Scenario, mode: GpuMode, folder: Path, on_wait: Callable[[], None]) -> Iterator[Site]:
    """Waits for the scenario's cards, and holds them.

    Raises `HarnessError` if the driver is broken. In the mode `real` it also does so if there is no usable GPU at all,
    and raises `UnmetError` if those that there are do not suffice.
    """
    found = None if mode == "simulated" else inventory.take(os.environ)
    if found and found.faults and not found.cards:
        raise HarnessError(found.faults[0])
    real = RealCards(scenario, found, os.environ) if found else None
    shortfall = real.shortfall() if real else "this machine has no NVIDIA driver"
    if real and not shortfall:
        with leases.lease(real.to_lease, real.allowed, on_wait=on_wait) as lease:
            offered, environment = real.given(lease.uuids)
            # A stand-in driver that the caller set up is used like a real one, but never called one.
            gpus: Literal["real", "simulated"] = "simulated" if startup.SIMULATOR_VARIABLE in environment else "real"
            host = Host(socket.gethostname(), real.inventory, offered, environment.get(ORDER))
            yield Site(gpus, host, environment, lease.descriptors)
    elif found and found.faults:
        raise HarnessError(f"It cannot run on real GPUs: {'; '.join([str(shortfall), *found.faults])}.")
    elif mode == "real":
        raise (UnmetError if real and real.allowed else HarnessError)(f"It cannot run on real GPUs: {shortfall}.")
    else:
        yield simulated(scenario.gpus, scenario.env, folder / "machine")


def describe(mode: GpuMode) -> str:
    """In a few words, what kind of GPUs this mode means on this machine."""
    if mode == "simulated":
        return "GPUs are simulated"
    try:
        found = inventory.take(os.environ)
    except HarnessError as error:
        return f"the NVIDIA driver is broken: {error}"
    if found is None:
        return "no NVIDIA driver, so " + ("GPUs are simulated" if mode == "auto" else "there are no real GPUs")
    kind = "simulated" if startup.SIMULATOR_VARIABLE in os.environ else "real"
    allowed = found.within(os.environ.get(MASK), os.environ.get(ORDER))
    counts = Counter(card.name for card in found.cards if card.uuid in allowed)
    names = ", ".join(f"{count} x {name}" for name, count in counts.items())
    return f"{kind} GPUs ({names or 'none'})" + (", and simulated ones where those do not suffice" * (mode == "auto"))


def simulated(
    requests: Sequence[CardRequest], variables: Mapping[str, str], folder: Path, name: str = "simulated"
) -> Site:
    """A site on the simulated machine in `folder`, which is built unless another node of that host has built it."""
    cards = [Card.like(it.model, it.memory, it.context, serial=name.removeprefix("simulated")) for it in requests]
    machine = Machine(folder) if folder.exists() else Machine.create(folder, cards)
    environment = machine.environment({**machine.own_environment(os.environ), **variables})
    found = inventory.take(environment)
    if found is None:
        raise HarnessError("The simulated driver did not start: this Python ignores sitecustomize on PYTHONPATH.")
    return Site("simulated", Host(name, found, tuple(machine.uuids), environment.get(ORDER)), environment)


def of_nodes(scenario: Scenario, mode: GpuMode, folder: Path) -> list[Site]:
    """A simulated site for each of the scenario's `nodes`; the nodes of one host have the same machine."""
    if mode == "real":
        raise UnmetError("it describes several nodes, which are real only on a cluster; give its address")
    nodes = scenario.nodes or ()
    cards = cards_by_host(nodes)
    built = []
    for name, node in zip(host_names(nodes), nodes, strict=True):
        number = list(cards).index(name)
        variables = {**scenario.env, **node.env, HOST_VARIABLE: str(number)}
        built.append(simulated(cards[name], variables, folder / f"machine{number}", name))
    return built
