"""Turns the ledger of contexts into NVML's three process lists, as the machine's quirks distort them.

The simulated NVML calls it for each query of processes or of used memory. The ledger is the machine-wide record of who
has a context on which device. A quirk is a way in which some real driver departs from the ideal one.
"""

from typing import Literal, NamedTuple

from placement_checks.simulator import ledger
from placement_checks.simulator.machine import Machine, SimulatedDevice
from placement_checks.simulator.quirks import MPS_SERVER_PID, Quirks

Kind = Literal["Compute", "Graphics", "MPSCompute"]
"""A process list, by its name in NVML's `nvmlDeviceGet...RunningProcesses`."""

_DAEMON_MEMORY = 28 * 2**20
"""The bytes that a daemon's row shows for the daemon itself: the MPS server, or a PID in `Quirks.graphics_pids`."""


class ListedProcess(NamedTuple):
    """One row of a process list. `instance` is the id of the MIG instance that the process is on, if any."""

    pid: int
    memory: int | None
    instance: int | None


def used_memory(machine: Machine, device: SimulatedDevice) -> int:
    return sum(row.memory for _, row in _contexts(machine, device))


def listed(machine: Machine, device: SimulatedDevice, kind: Kind) -> list[ListedProcess]:
    """Returns the rows of one of a device's process lists."""
    quirks = machine.quirks
    users = _users(machine, device, quirks)
    if kind == "Graphics":
        rows = [ListedProcess(pid, _DAEMON_MEMORY, None) for pid in quirks.graphics_pids if device.instance is None]
        drawing = [row for row in ledger.rows(machine.contexts_folder, device.uuid) if row.graphics]
        rows += [ListedProcess(_pid(row, quirks), row.memory, None) for row in drawing]
        rows += users if quirks.compute_also_graphics else []
    elif kind == "MPSCompute":
        rows = users if quirks.mps == "clients" else []
    elif quirks.mps and users:
        credited = used_memory(machine, device) if quirks.mps == "server" else 0
        rows = [ListedProcess(MPS_SERVER_PID, _DAEMON_MEMORY + credited, device.instance)]
    else:
        rows = users
    if quirks.no_memory_figure:
        rows = [row._replace(memory=None) for row in rows]
    return rows * 2 if quirks.duplicate_rows else rows


def _users(machine: Machine, device: SimulatedDevice, quirks: Quirks) -> list[ListedProcess]:
    """Returns the rows of the processes that compute on a device, before MPS hides them."""
    users = [
        ListedProcess(_pid(row, quirks), row.memory, part.instance) for part, row in _cuda_contexts(machine, device)
    ]
    if quirks.zero_rows:
        everyone = {_pid(row, quirks) for card in machine.whole_cards for _, row in _cuda_contexts(machine, card)}
        users += [ListedProcess(pid, 0, device.instance) for pid in sorted(everyone - {user.pid for user in users})]
    return users


def _contexts(machine: Machine, device: SimulatedDevice) -> list[tuple[SimulatedDevice, ledger.LedgerRow]]:
    """Returns each context on a device, with the device that it is on. A MIG card answers for all its instances."""
    parts = machine.instances(device.card_index) if device.card.mig and device.instance is None else [device]
    return [(part, row) for part in parts for row in ledger.rows(machine.contexts_folder, part.uuid)]


def _cuda_contexts(machine: Machine, device: SimulatedDevice) -> list[tuple[SimulatedDevice, ledger.LedgerRow]]:
    return [(part, row) for part, row in _contexts(machine, device) if not row.graphics]


def _pid(row: ledger.LedgerRow, quirks: Quirks) -> int:
    return quirks.shown_pid(row.pid, row.thread)
