"""Builders of small literal records. Cards are named by NVML's index, and a trial's id is its name."""

from dataclasses import replace

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import (
    Assignment,
    Attempt,
    Context,
    Device,
    Evidence,
    Gap,
    Holder,
    Outcome,
    PlacementGroup,
    Process,
    Reading,
    Subject,
)
from placement_checks.evidence.usage import PlacedGroup, Queued, Trace
from placement_checks.units import GIB, MIB

OWN = object()
"""Stands for what a healthy run would have."""


def gpu(index):
    return f"host/GPU-{index:04x}-aaaa"


def gpus(indices):
    return tuple(map(gpu, indices))


def card(index, name="Tesla V100-SXM2-16GB", **fields):
    usual = {"memory": 16 * GIB, "cuda_index": index}
    return Device(id=gpu(index), host="host", uuid=gpu(index)[5:], name=name, index=index, **usual | fields)


def reading(at, visible, mask=OWN, fixed=None, **fields):
    mask = ",".join(map(str, visible)) if mask is OWN else mask
    return Reading(at=at, mask=mask, visible=gpus(visible), fixed=None if fixed is None else gpus(fixed), **fields)


class Run:
    """A record under construction. By default all that is added to it is healthy, and lasts from 1 s to 9 s."""

    def __init__(self, cards=2, **expect):
        self.devices = [card(index) for index in range(cards)] if isinstance(cards, int) else cards
        self.expect = expect
        self.holders, self.assignments, self.contexts, self.gaps = [], [], [], []
        self.processes, self.groups = {}, []
        self.traces, self.placed, self.queued = [], [], []

    def process(self, name="python", origin="run"):
        pid = 100 + len(self.processes)
        process = Process(id=f"host/{pid}/0", host="host", pid=pid, name=name, origin=origin)
        self.processes[process.id] = process
        return process.id

    def read(self, work, *readings):
        process = self.processes[work.process]
        self.processes[process.id] = replace(process, readings=(*process.readings, *readings))

    def exits(self, work, at):
        """Its process is told to end, or begins to."""
        self.processes[work.process] = replace(self.processes[work.process], exit_began=at)

    def group(self, name, *shares, **fields):
        usual = {"name": name, "status": "placed", "start": 0.5, "end": 30}
        self.groups.append(PlacementGroup(id=name, bundles=tuple({"GPU": it} for it in shares), **usual | fields))

    def use(self, process, index, start=2, end=8, mib=500, **fields):
        usual = {"memory": ((start, mib * MIB),), "overhead": 300 * MIB}
        process = getattr(process, "process", process)
        self.contexts.append(Context(process=process, device=gpu(index), start=start, end=end, **usual | fields))

    def trace(self, process, index, start, levels):
        """With None for the process, it is the card's own. A level lasts for half a second times its number."""
        process = getattr(process, "process", process)
        self.traces.append(Trace(device=gpu(index), process=process, start=start, levels=levels))

    def place(self, name, gpus, start, end, **fields):
        self.placed.append(PlacedGroup(id=name, name=name, gpus=gpus, start=start, end=end, **fields))

    def queue(self, start, end, *short_of):
        self.queued.append(Queued(start=start, end=end, short_of=short_of))

    def gap(self, start=0, end=30, index=None, **fields):
        device = None if index is None else gpu(index)
        self.gaps.append(Gap(device=device, start=start, end=end, reason="NVML failed", **fields))

    def work(self, on=(), *, uses=OWN, start=1, end=9, first=OWN, mib=500, **fields):
        """An actor that is assigned the cards `on` and uses them. `first` is its reading at the start."""
        name = f"work-{len(self.assignments)}"
        usual = {
            "id": name,
            "root": name,
            "worker": name,
            "kind": "actor",
            "role": "trainable",
            "reserved": len(on),
            "ray_ids": tuple(map(str, on)),
            "assigned": gpus(on),
            "node": "node",
            "slots": tuple(on),
        }
        fields["process"] = fields.get("process") or self.process()
        work = Assignment(start=start, end=end, **usual | fields)
        self.assignments.append(work)
        if first is OWN:
            first = reading(start, on) if on else reading(start, range(len(self.devices)), mask=None)
        if first:
            self.read(work, first)
        margin = (end - start) / 8
        for index in on if uses is OWN else uses:
            self.use(work, index, start + margin, end - margin, mib)
        return work

    def holder(self, name, *attempts, reserved=1, **fields):
        usual = {"kind": "trial", "group": "trials", "status": "completed", "bundles": ({"CPU": 1, "GPU": reserved},)}
        self.holders.append(Holder(id=name, name=name, attempts=attempts, **usual | fields))

    def trial(self, name, on=(), *, holder=None, **fields):
        """A holder of one attempt, and its trainable, which is returned."""
        work = self.work(on, **fields)
        holder = holder or {}
        ending = {"failed": "failed", "running": "unfinished"}.get(holder.get("status"), "completed")
        self.holder(name, attempt(work, ending=ending), reserved=work.reserved, **holder)
        return work

    def actor(self, name, on=(), *, holder=None, **fields):
        """`light-1` is an actor of the name `light`."""
        holder = {"kind": "actor", "group": name.partition("-")[0]} | (holder or {})
        return self.trial(name, on, holder=holder, role="actor", **fields)

    def child(self, parent, on=(), **fields):
        return self.work(on, **{"root": parent.root, "role": "env runner"} | fields)

    def subprocess(self, parent, *, uses=(), **fields):
        repeated = ("root", "worker", "reserved", "ray_ids", "assigned", "node", "slots")
        usual = {name: getattr(parent, name) for name in repeated} | {"kind": "subprocess", "role": "subprocess"}
        return self.work(parent.slots, uses=uses, **usual | fields)

    def driver(self, **fields):
        return self.work(kind="driver", role="driver", root=None, start=0, end=30, **fields)

    def evidence(self, outcome="finished", reproduces=(), ray="2.61.0"):
        return Evidence(
            scenario=Subject(name="example", path="example.yaml", expect=self.expect, reproduces=tuple(reproduces)),
            gpus="simulated",
            outcome=Outcome(kind=outcome) if isinstance(outcome, str) else outcome,
            duration=30,
            versions={"ray": ray},
            devices=tuple(self.devices),
            holders=tuple(self.holders),
            processes=tuple(self.processes.values()),
            assignments=tuple(self.assignments),
            contexts=tuple(self.contexts),
            gaps=tuple(self.gaps),
            groups=tuple(self.groups),
            utilisation=tuple(self.traces),
            placed_groups=tuple(self.placed),
            queued=tuple(self.queued),
        )

    def judged(self, *args, **kwargs):
        return judge(self.evidence(*args, **kwargs))

    def check(self, name, *args, **kwargs):
        (check,) = (check for check in self.judged(*args, **kwargs).checks if check.name == name)
        return check

    def verdict(self, name, *args, **kwargs):
        return self.check(name, *args, **kwargs).verdict

    def causes(self, *args, **kwargs):
        """Of all the failures in the run."""
        failed = (check for check in self.judged(*args, **kwargs).checks if check.verdict == "fail")
        return {finding.cause for check in failed for finding in check.findings}


def attempt(work, start=None, end=None, ending="completed", **fields):
    start, end = work.start if start is None else start, work.end if end is None else end
    return Attempt(root=work.id, start=start, end=end, ending=ending, **fields)


def two_trials(**expect):
    """Two whole-GPU trials, side by side on a card each."""
    run = Run(**expect)
    run.trial("a", [0])
    run.trial("b", [1])
    return run


def overwritten_mask(**expect):
    """The second of two trials moves itself onto the first one's card."""
    run = Run(**expect)
    run.trial("a", [0])
    run.read(run.trial("b", [1], uses=[0]), reading(1.5, [0]))
    return run
