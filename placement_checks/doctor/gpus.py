"""Examines NVIDIA's driver for `doctor`: its cards, who is on them, and whether runs could be observed there.

A run ties each entry of NVML's process list to a process. That fails in some containers and behind MPS, so it is tried:
a throwaway process opens a context on a card on which no run has a lease (a lock that keeps other runs off), and looks
for itself in the list.
"""

from collections.abc import Mapping

from placement_checks import startup
from placement_checks.doctor import questions
from placement_checks.doctor.examination import Examination, Level
from placement_checks.errors import HarnessError
from placement_checks.gpu import inventory, throwaway
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.run.machines import leases
from placement_checks.units import format_size

_MATCHING = "PID matching"
_LISTED_AS = {
    "pid": "NVML listed a test process under its PID.",
    "thread": "NVML listed a test process under the id of a thread, which can be traced to the process.",
    "foreign": "NVML listed a test process under another PID, as in a container or behind an MPS server.",
    "unlisted": "NVML did not list a test process that held a context.",
    "unreadable": "NVML's process list cannot be read, so runs have a gap throughout.",
}
_COMPUTE_MODES: dict[str, tuple[Level, str]] = {
    "exclusive_process": ("note", "exclusive-process mode: without MPS, a second worker with a fraction of it fails"),
    "prohibited": ("error", "prohibited mode: no process can use it"),
}
_REMEDY = (
    "In a container, use --pid=host. On Kubernetes that is hostPID: true, which Pod Security's baseline forbids; first"
    " take any `ray stop` out of the pods' preStop hooks, or one pod's end kills the Ray of every pod on its machine."
)


class _AllLeasedError(Exception):
    """Other runs hold every card that could be tried."""


def examine(examination: Examination, environment: Mapping[str, str], *, needs_gpus: bool, patience: float) -> None:
    """Adds all that is found about the GPUs. A broken driver becomes a line of the report, and is not raised."""
    level_without_gpus: Level = "error" if needs_gpus else "note"
    try:
        machine = inventory.take(environment, patience)
        if machine is None:
            examination.say("driver", level_without_gpus, "There is no NVIDIA driver, and so no real GPU.")
            return
        usable = _examine_cards(examination, machine, environment)
        _examine_tenants(examination, usable, throwaway.ask(questions.who_is_on_the_cards, environment, patience))
    except HarnessError as error:
        examination.say("driver", "error", f"It is broken: {error}")
        return
    if not usable:
        why = f"{MASK}={environment.get(MASK)!r} leaves no usable GPU." if machine.cards else "There is no usable GPU."
        examination.say("cards", level_without_gpus, why)
        examination.gpus = None
        return
    taken = {tenant["uuid"] for tenant in examination.tenants if tenant["kind"] == "compute"}
    modes = {card.uuid: card.compute_mode for card in machine.cards}
    admitting = [
        uuid
        for uuid in usable
        if modes[uuid] == "default" or (modes[uuid] == "exclusive_process" and uuid not in taken)
    ]
    _try_a_context(examination, admitting, environment, patience)


def _try_a_context(examination: Examination, uuids: list[str], environment: Mapping[str, str], patience: float) -> None:
    """Opens a context on the first of these cards that no run has leased, and records how NVML lists it."""
    if not uuids:
        examination.say(
            _MATCHING, "inconclusive", "Not tried: the compute mode of every usable card allows no new context."
        )
        return
    try:
        # A stranger's context on a leased card would make somebody's run inconclusive.
        with leases.lease(lambda free: free[:1] or None, uuids, on_wait=_give_up) as lease:
            masked = {**environment, MASK: lease.uuids[0]}
            _judge_listing(examination, throwaway.ask(questions.how_is_a_context_listed, masked, patience))
    except _AllLeasedError:
        examination.say(
            _MATCHING, "inconclusive", "Not tried: other runs have leased every usable card. Ask again later."
        )
    except HarnessError as error:
        examination.say(_MATCHING, "error", f"It could not be tried: {error}")


def _give_up() -> None:
    raise _AllLeasedError


def _examine_cards(examination: Examination, machine: inventory.Inventory, environment: Mapping[str, str]) -> list[str]:
    """Records the driver and each card, and returns the UUIDs of the cards that runs may use."""
    examination.gpus = "simulated" if startup.SIMULATOR_VARIABLE in environment else "real"
    examination.versions["driver"] = machine.driver
    examination.say("driver", "ok", f"{machine.driver} ({examination.gpus})")
    visible = machine.within(environment.get(MASK), environment.get(ORDER))
    for card in machine.cards:
        is_usable = card.uuid in visible
        examination.cards.append({**vars(card), "usable": is_usable})
        facts = [card.name, format_size(card.memory) if card.memory else "unknown size", card.uuid]
        if not is_usable:
            facts.append(f"outside {MASK}")
        examination.say(f"GPU {card.index}", "ok" if is_usable else "note", ", ".join(facts))
        if card.compute_mode != "default" and is_usable:
            level, effect = _COMPUTE_MODES[card.compute_mode]
            remedy = f"`nvidia-smi -i {card.index} -c DEFAULT`, as root, lifts that."
            examination.say("compute mode", level, f"GPU {card.index} is in {effect}. {remedy}")
    for fault in machine.faults:
        examination.say("cards", "error", fault)
    return [card.uuid for card in machine.cards if card.uuid in visible]


def _examine_tenants(examination: Examination, usable: list[str], answer: questions.Answer) -> None:
    examination.tenants = answer["tenants"]
    for uuid, reason in answer["unreadable"].items():
        examination.say("other tenants", "inconclusive" if uuid in usable else "note", reason)
    for tenant in examination.tenants:
        memory = "" if tenant["memory"] is None else f", {format_size(tenant['memory'])}"
        who = f"{tenant['name'] or 'a process'} (PID {tenant['pid']}, {tenant['kind']}{memory})"
        examination.say("other tenants", "note", f"{who} is on GPU {tenant['gpu']}.")
    if not examination.tenants and not answer["unreadable"]:
        examination.say("other tenants", "ok", "NVML lists none.")


def _judge_listing(examination: Examination, answer: questions.Answer) -> None:
    """Records what the answer of `how_is_a_context_listed` means for runs."""
    new = dict(answer["new"] or ())  # the memory of each PID that appeared in NVML's list
    own = None
    if answer["pid"] in new:
        own, examination.pid_matching = answer["pid"], "pid"
    elif answer["thread"] in new:
        own, examination.pid_matching = answer["thread"], "thread"
    elif answer["new"] is None:
        examination.pid_matching = "unreadable"
    else:
        examination.pid_matching = "foreign" if new else "unlisted"
    examination.libcuda_readable = answer["libcuda"]
    examination.memory_by_process = bool(new.get(own))
    listed = _LISTED_AS[examination.pid_matching]
    if own is not None:
        examination.say(_MATCHING, "ok", listed)
        if len(new) > 1:
            message = "Another process came with it, perhaps an MPS server. One that comes during a run leaves it"
            examination.say(_MATCHING, "note", f"{message} inconclusive.")
    elif examination.pid_matching == "unreadable":
        examination.say(_MATCHING, "inconclusive", listed)
    elif examination.libcuda_readable:
        examination.say(_MATCHING, "note", f"{listed} Runs rest on what each process's libcuda says. {_REMEDY}")
    else:
        examination.say(_MATCHING, "inconclusive", f"{listed} Nor can libcuda be read in its place. {_REMEDY}")
    if examination.libcuda_readable:
        examination.say("libcuda", "ok", "A process can read its own contexts.")
    else:
        examination.say("libcuda", "note", "A process cannot read its own contexts, so runs rest on NVML alone.")
    if examination.memory_by_process:
        examination.say("memory", "ok", "NVML gives a figure for each process.")
    else:
        examination.say(
            "memory", "note", "No figure can be tied to a process, so checks of memory may be inconclusive."
        )
