"""Gives a scenario its site: cards of this machine, or a simulated machine that is built for it.

It runs in the harness (the process that the user started). `runner` calls `claim` for a scenario of one node, and
`of_nodes` for one of several. The `simulate` command builds its machine here too.
"""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from placement_checks import startup
from placement_checks.errors import HarnessError, UnmetError
from placement_checks.gpu import inventory
from placement_checks.gpu.host import Host
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.observe.journal.journal import HOST_VARIABLE
from placement_checks.run.machines import leases
from placement_checks.run.machines.real_cards import RealCards, counted_names
from placement_checks.scenario import CardRequest, Scenario, cards_by_host, host_names
from placement_checks.scenario.sections.quirks import QuirkSpec
from placement_checks.simulator import tenant
from placement_checks.simulator.machine import Card, Machine, Quirks

GpuMode = Literal["auto", "real", "simulated"]


@dataclass(frozen=True)
class RunSite:
    """The place where one Ray node of a run starts."""

    gpus: Literal["real", "simulated"]
    host: Host
    environment: dict[str, str]
    """The environment in which Ray starts."""
    lease_descriptors: tuple[int, ...] = ()
    """The locked files that keep other runs off its cards."""
    has_callers_cards: bool = False
    """Its cards are among those that the caller sees, and not those of a machine made for the run."""


@contextlib.contextmanager
def claim(
    scenario: Scenario, mode: GpuMode, folder: Path, on_wait: Callable[[], None], *, may_wait: bool = True
) -> Iterator[RunSite]:
    """Waits for the scenario's cards, and holds them. If it may not wait, it uses them whoever else does.

    Raises `HarnessError` if the driver is broken. In the mode `real` it also does so if there is no usable GPU at all,
    and raises `UnmetError` if those that there are do not suffice.
    """
    installed = None if mode == "simulated" else inventory.take(os.environ)
    if installed and installed.faults and not installed.cards:
        raise HarnessError(installed.faults[0])
    real = RealCards(scenario, installed, os.environ) if installed else None
    shortfall = real.shortfall() if real else "this machine has no NVIDIA driver"
    if real and not shortfall:
        leasing = (
            leases.lease(real.to_lease, real.allowed, on_wait=on_wait) if may_wait else _lease_free_cards(real.allowed)
        )
        with leasing as lease:
            offered, environment = real.given(lease.uuids if may_wait else real.allowed)
            # A stand-in driver that the caller set up is used like a real one, but never called one.
            gpus: Literal["real", "simulated"] = "simulated" if startup.SIMULATOR_VARIABLE in environment else "real"
            host = Host(socket.gethostname(), real.inventory, offered, environment.get(ORDER))
            yield RunSite(gpus, host, environment, lease.descriptors, has_callers_cards=True)
    elif installed and installed.faults:
        raise HarnessError(f"It cannot run on real GPUs: {'; '.join([str(shortfall), *installed.faults])}.")
    elif mode == "real":
        raise (UnmetError if real and real.allowed else HarnessError)(f"It cannot run on real GPUs: {shortfall}.")
    else:
        with contextlib.ExitStack() as held:
            yield simulated(build(scenario.gpus, scenario.quirks, folder / "machine", held), scenario.env)


@contextlib.contextmanager
def _lease_free_cards(uuids: Sequence[str]) -> Iterator[leases.Lease]:
    """Leases those of the cards that are free now, which may be none, to keep scenarios off them."""
    with contextlib.ExitStack() as held:
        try:
            lease = held.enter_context(leases.lease(lambda free: free, uuids))
        except HarnessError:
            lease = leases.Lease((), ())
        yield lease


def describe(mode: GpuMode) -> str:
    """In a few words, what kind of GPUs this mode means on this machine."""
    if mode == "simulated":
        return "GPUs are simulated"
    try:
        installed = inventory.take(os.environ)
    except HarnessError as error:
        return f"the NVIDIA driver is broken: {error}"
    if installed is None:
        return "no NVIDIA driver, so " + ("GPUs are simulated" if mode == "auto" else "there are no real GPUs")
    kind = "simulated" if startup.SIMULATOR_VARIABLE in os.environ else "real"
    allowed = installed.within(os.environ.get(MASK), os.environ.get(ORDER))
    names = counted_names(card.name for card in installed.cards if card.uuid in allowed)
    fallback = ", and simulated ones where those do not suffice" if mode == "auto" else ""
    return f"{kind} GPUs ({names or 'none'}){fallback}"


def build(
    requests: Sequence[CardRequest], quirks: QuirkSpec, folder: Path, held: contextlib.ExitStack, serial: str = ""
) -> Machine:
    """The simulated machine that a scenario describes. Its other tenant stays until `held` is closed."""
    cards = [
        replace(Card.like(request.model, request.memory, request.context, serial), mig=request.mig)
        for request in requests
    ]
    exclusive = tuple(index for index, request in enumerate(requests) if request.compute_mode == "exclusive_process")
    machine = Machine.create(folder, cards, Quirks(**quirks.active, exclusive_process=exclusive))
    memory = {_uuids_on(machine, index)[0]: request.tenant for index, request in enumerate(requests) if request.tenant}
    if memory:
        held.enter_context(tenant.holding(machine.contexts_folder, memory))
    return machine


def environment_on(machine: Machine) -> dict[str, str]:
    """The caller's environment on that machine. Ray hands out MIG instances only under a mask that names them."""
    mask = {MASK: ",".join(_uuids(machine))} if any(card.mig for card in machine.cards) else {}
    return {**machine.own_environment(os.environ), **mask}


def _uuids(machine: Machine) -> tuple[str, ...]:
    return tuple(uuid for index in range(len(machine.cards)) for uuid in _uuids_on(machine, index))


def _uuids_on(machine: Machine, index: int) -> list[str]:
    """The UUIDs of a card's MIG instances, or the card's own if it has none."""
    return [device.uuid for device in machine.instances(index) or [machine.whole_cards[index]]]


def simulated(machine: Machine, variables: Mapping[str, str], name: str = "simulated") -> RunSite:
    """The site on a simulated machine, with the scenario's `variables` set. `name` is its host's name."""
    environment = machine.environment({**environment_on(machine), **variables})
    installed = inventory.take(environment)
    if installed is None:
        raise HarnessError("The simulated driver did not start: this Python ignores sitecustomize on PYTHONPATH.")
    return RunSite("simulated", Host(name, installed, _uuids(machine), environment.get(ORDER)), environment)


def of_nodes(scenario: Scenario, mode: GpuMode, folder: Path, held: contextlib.ExitStack) -> list[RunSite]:
    """A simulated site for each of the scenario's `nodes`; the nodes of one host have the same machine."""
    if mode == "real":
        raise UnmetError("it describes several nodes, which are real only on a cluster; give its address")
    nodes = scenario.nodes or ()
    machines = {
        name: build(cards, scenario.quirks, folder / f"machine{number}", held, name.removeprefix("simulated"))
        for number, (name, cards) in enumerate(cards_by_host(nodes).items())
    }
    built = []
    for name, node in zip(host_names(nodes), nodes, strict=True):
        number = list(machines).index(name)
        variables = {**scenario.env, **node.env, HOST_VARIABLE: str(number)}
        built.append(simulated(machines[name], variables, name))
    return built
