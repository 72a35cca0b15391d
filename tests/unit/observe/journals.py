"""Literal journals of one host with two cards, from typed events."""

from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import (
    BecameDriver,
    Changed,
    Gone,
    HostAdded,
    RowGone,
    RowListed,
    SamplerStopped,
    Settled,
    Sighted,
    Started,
)
from placement_checks.observe.journal.work_events import Assigned, Submitted

A, B = "GPU-aaaa", "GPU-bbbb"
END = 50
_CARDS = Inventory("1", (InstalledCard(A, "card", 100, 0), InstalledCard(B, "card", 100, 1)), (A, B), (A, B))


def figures(fixed=None, contexts=(), mask=None):
    def bare(devices):
        return [device.removeprefix("GPU-") for device in devices]

    return {"mask": mask, "order": None, "fixed": fixed and bare(fixed), "contexts": bare(contexts)}


def started(at, process, worker="driver", mask=None):
    return [Started(at=at, process=process, name="python", worker=worker, mask=mask, order=None)]


def actor(at, process, slot=0, holder=None):
    """Its work is named after its process."""
    facts = {"function": "Model.__init__", "kind": "actor", "node": "n", "group": None, "no_masks": ""}
    facts |= {"slots": [(slot, 1)], "ray_ids": [str(slot)], "runtime_env_mask": None, **figures(mask=str(slot))}
    return [
        *started(at - 0.2, process),
        Submitted(at=at - 0.1, work=process, by="driver", holder=holder),
        Assigned(at=at, process=process, id=f"{process}#1", work=process, **facts),
    ]


def claim(at, process, device, fixed=None):
    """The process finds a context in its libcuda, and has NVML read."""
    seen = figures(fixed or [device], [device])
    return [Changed(at=at, process=process, **seen), Settled(at=at + 0.01, process=process, **seen)]


def gone(at, process):
    return [Gone(at=at + 0.2, process=process, last_seen=at)]


def row(start, end, process, device, memory=50, graphics=False, **sighting):
    sighting = {"name": "", "is_local": not process.endswith("/0"), "before": False} | sighting
    events = [
        Sighted(at=start, process=process, **sighting),
        RowListed(at=start, process=process, device=device, memory=memory, graphics=graphics),
    ]
    return events + ([RowGone(at=end + 0.2, process=process, device=device, last_seen=end)] if end else [])


def evidence(*parts, simulated=False, outcome=None):
    host = HostAdded(at=0, described=Host("h", _CARDS, (A, B)).as_json(), tags=[None], simulated=simulated)
    events = [host, *started(0, "1/1"), BecameDriver(at=0, process="1/1"), SamplerStopped(at=END)]
    events += [event for part in parts for event in (part if isinstance(part, list) else [part])]
    subject = Subject(name="s", path="s", document={"script": "s.py"})
    heading = Evidence(scenario=subject, gpus="real", outcome=outcome or Outcome(kind="finished", script_status=0))
    return assemble(heading, sorted(events, key=lambda event: event.at), began=0, ended=END)
