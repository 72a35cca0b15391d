"""The driver, its cards, who is on them, and whether its process lists can be tied to processes."""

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
    pass


def examine(found: Examination, environment: Mapping[str, str], *, needs_gpus: bool, patience: float) -> None:
    try:
        machine = inventory.take(environment, patience)
        if machine is None:
            found.say("driver", "error" if needs_gpus else "note", "There is no NVIDIA driver, and so no real GPU.")
            return
        usable = _cards(found, machine, environment)
        _tenants(found, usable, throwaway.ask(questions.who_is_on_the_cards, environment, patience))
    except HarnessError as error:
        found.say("driver", "error", f"It is broken: {error}")
        return
    if not usable:
        why = f"{MASK}={environment.get(MASK)!r} leaves no usable GPU." if machine.cards else "There is no usable GPU."
        found.say("cards", "error" if needs_gpus else "note", why)
        found.gpus = None
        return
    taken = {tenant["uuid"] for tenant in found.tenants if tenant["kind"] == "compute"}
    modes = {card.uuid: card.compute_mode for card in machine.cards}
    admitting = [
        it for it in usable if modes[it] == "default" or (modes[it] == "exclusive_process" and it not in taken)
    ]
    if not admitting:
        found.say(_MATCHING, "inconclusive", "Not tried: the compute mode of every usable card allows no new context.")
        return
    try:
        # A stranger's context on a leased card would make somebody's run inconclusive.
        with leases.lease(lambda free: free[:1] or None, admitting, on_wait=_give_up) as lease:
            masked = {**environment, MASK: lease.uuids[0]}
            _matching(found, throwaway.ask(questions.how_is_a_context_listed, masked, patience))
    except _AllLeasedError:
        found.say(_MATCHING, "inconclusive", "Not tried: other runs have leased every usable card. Ask again later.")
    except HarnessError as error:
        found.say(_MATCHING, "error", f"It could not be tried: {error}")


def _give_up() -> None:
    raise _AllLeasedError


def _cards(found: Examination, machine: inventory.Inventory, environment: Mapping[str, str]) -> list[str]:
    """Gives those that runs may use."""
    found.gpus = "simulated" if startup.SIMULATOR_VARIABLE in environment else "real"
    found.versions["driver"] = machine.driver
    found.say("driver", "ok", f"{machine.driver} ({found.gpus})")
    visible = machine.within(environment.get(MASK), environment.get(ORDER))
    for card in machine.cards:
        found.cards.append({**vars(card), "usable": card.uuid in visible})
        facts = [card.name, format_size(card.memory) if card.memory else "unknown size", card.uuid]
        hidden = [] if card.uuid in visible else [f"outside {MASK}"]
        found.say(f"GPU {card.index}", "note" if hidden else "ok", ", ".join(facts + hidden))
        if card.compute_mode != "default" and not hidden:
            level, effect = _COMPUTE_MODES[card.compute_mode]
            remedy = f"`nvidia-smi -i {card.index} -c DEFAULT`, as root, lifts that."
            found.say("compute mode", level, f"GPU {card.index} is in {effect}. {remedy}")
    for fault in machine.faults:
        found.say("cards", "error", fault)
    return [card.uuid for card in machine.cards if card.uuid in visible]


def _tenants(found: Examination, usable: list[str], answer: questions.Answer) -> None:
    found.tenants = answer["tenants"]
    for uuid, reason in answer["unreadable"].items():
        found.say("other tenants", "inconclusive" if uuid in usable else "note", reason)
    for tenant in found.tenants:
        memory = "" if tenant["memory"] is None else f", {format_size(tenant['memory'])}"
        who = f"{tenant['name'] or 'a process'} (PID {tenant['pid']}, {tenant['kind']}{memory})"
        found.say("other tenants", "note", f"{who} is on GPU {tenant['gpu']}.")
    if not found.tenants and not answer["unreadable"]:
        found.say("other tenants", "ok", "NVML lists none.")


def _matching(found: Examination, answer: questions.Answer) -> None:
    new = dict(answer["new"] or ())
    own = next((answer[name] for name in ("pid", "thread") if answer[name] in new), None)
    if own is not None:
        found.pid_matching = "pid" if own == answer["pid"] else "thread"
    else:
        found.pid_matching = "unreadable" if answer["new"] is None else "foreign" if new else "unlisted"
    found.libcuda_readable = answer["libcuda"]
    found.memory_by_process = bool(new.get(own))
    listed = _LISTED_AS[found.pid_matching]
    if own is not None:
        found.say(_MATCHING, "ok", listed)
        if len(new) > 1:
            message = "Another process came with it, perhaps an MPS server. One that comes during a run leaves it"
            found.say(_MATCHING, "note", f"{message} inconclusive.")
    elif found.pid_matching == "unreadable":
        found.say(_MATCHING, "inconclusive", listed)
    elif found.libcuda_readable:
        found.say(_MATCHING, "note", f"{listed} Runs rest on what each process's libcuda says. {_REMEDY}")
    else:
        found.say(_MATCHING, "inconclusive", f"{listed} Nor can libcuda be read in its place. {_REMEDY}")
    if found.libcuda_readable:
        found.say("libcuda", "ok", "A process can read its own contexts.")
    else:
        found.say("libcuda", "note", "A process cannot read its own contexts, so runs rest on NVML alone.")
    if found.memory_by_process:
        found.say("memory", "ok", "NVML gives a figure for each process.")
    else:
        found.say("memory", "note", "No figure can be tied to a process, so checks of memory may be inconclusive.")
