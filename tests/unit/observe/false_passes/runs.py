"""Journals of whole runs: those that real Ray wrote, and generated ones of correct work."""

import dataclasses
import functools
import gzip
import itertools
import json
from dataclasses import dataclass

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import events as ev
from placement_checks.observe.journal import run_events as run
from placement_checks.observe.journal import work_events as work
from placement_checks.observe.journal.journal import SERIAL
from tests.unit.saved import SAVED

JOB, DRIVER_PROCESS, RAYLET = "c:1", "1/1", "3/1"


@dataclass(frozen=True)
class Run:
    name: str
    is_script: bool
    events: list
    ended: float

    def changed(self, events, later=0):
        """With other events, in the order of their times, and an end that is so much later."""
        closing = (ev.Stop, ev.SamplerStopped)
        events = [each.replace(at=each.at + later) if isinstance(each, closing) else each for each in events]
        return dataclasses.replace(self, events=sorted(events, key=lambda each: each.at), ended=self.ended + later)

    def of(self, *kinds):
        return [event for event in self.events if isinstance(event, kinds)]

    def evidence(self):
        """With the outcome that the keeper would have come to."""
        if self.is_script:
            message = "" if self.of(ev.BecameDriver) else "The script never started Ray."
            outcome = Outcome(kind="finished", script_status=0, message=message)
        else:
            outcome = Outcome(kind="finished" if self.of(ev.Finished) else "timeout")
        subject = Subject(name="s", path="s", document={"script" if self.is_script else "tune": ""})
        heading = Evidence(scenario=subject, gpus="real", outcome=outcome)
        began = min((event.at for event in self.events), default=0)
        return assemble(heading, self.events, began=began, ended=self.ended)

    def verdict(self):
        return judge(self.evidence()).verdict


@functools.cache
def saved():
    """Every saved journal of a run that was observed to its end, less its lines' numbers."""
    found = []
    for path in sorted(SAVED.glob("**/*.jsonl*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines = map(json.loads, content.splitlines())
        events = [ev.from_json({name: value for name, value in line.items() if name != SERIAL}) for line in lines]
        if stops := [event.at for event in events if isinstance(event, ev.SamplerStopped)]:
            is_script = not any(isinstance(event, ev.Finished) for event in events)
            observed = [event for event in events if event.at <= max(stops)]
            found.append(Run(str(path.relative_to(SAVED)), is_script, observed, max(stops)))
    return found


def generated(random):
    """Actors, tasks or trials, one after another on each card of one node, or of two nodes of an existing cluster."""
    hosts = random.choice([["a"], ["a"], ["a", "b"]])
    is_script = random.random() < 0.7
    kinds = random.choice([["actor", "task"], ["trial"]]) if is_script else ["trial"]
    pids, lives = itertools.count(10, 2), []
    for host, slot in itertools.product(hosts, (0, 1)):
        at = random.uniform(3, 5)
        for _ in range(random.randint(1, 2)):
            end = at + random.choice([0.6, 3, 8, 15])
            lives.append(Life(host, f"{next(pids)}/1", random.choice(kinds), slot, at, end))
            at = end + random.uniform(1.5, 3)
    end = max(life.end for life in lives) + random.choice([0.05, 2])
    last = {(life.host, life.slot): life for life in lives}.values()
    events = _setting(hosts, is_script, end)
    for life in lives:
        is_cut_off = life.kind != "trial" and life in last and random.random() < 0.4
        events += life.beginning() + life.use(life.slot, has_child=random.random() < 0.2)
        events += life.killed_at(end + 0.5) if is_cut_off else life.ending(end)
    if len(hosts) == 1:  # a private Ray's sampler does not say whose each worker is
        events = [event for event in events if not isinstance(event, ev.RayWorker)]
    return Run(f"{len(hosts)} hosts, {kinds}", is_script, [], end + 2).changed(events)


def uuid(host, slot):
    return f"GPU-{host}{slot}"


def _setting(hosts, is_script, end):
    events, is_cluster = [], len(hosts) > 1
    for host in hosts:
        cards = tuple(uuid(host, slot) for slot in (0, 1))
        inventory = Inventory(
            "1", tuple(InstalledCard(card, "card", 2**34, n) for n, card in enumerate(cards)), cards, cards
        )
        described, tags = Host(host, inventory, cards).as_json(), [host, None] if host == "a" else [host]
        if is_cluster:
            events.append(run.NodeFound(at=0, node=host, name=host))
        events += [
            ev.HostAdded(at=0, described=described, tags=tags, simulated=False, node=host if is_cluster else None),
            ev.SamplerStarted(at=0.1, host=host, process="2/1", devices=cards),
            ev.SamplerStopped(at=end + 2, host=host),
        ]
    driver = {"process": DRIVER_PROCESS}
    events += [
        ev.Started(at=0.2, name="python", worker="driver", mask=None, order=None, **driver),
        ev.BecameDriver(at=0.3, **driver),
        work.Joining(at=1, cluster="c", worker_id=None, by="driver", **driver),
        ev.Stop(at=end + 1.9),
    ]
    if not is_script:
        daemons = {} if is_cluster else {RAYLET: "raylet"}
        return [*events, ev.RayStarted(at=1.1, daemons=daemons), ev.Finished(at=end, outcome={})]
    if not is_cluster:
        events += [
            run.DaemonStarted(at=0.9, daemon=RAYLET, name="raylet", starter=DRIVER_PROCESS),
            run.DaemonDismissed(at=end + 0.5, daemon=RAYLET),
            ev.Gone(at=end + 0.8, host="a", process=RAYLET, last_seen=end + 0.55),
        ]
    return [
        *events,
        work.Leaving(at=end, job=JOB, since=end - 1, **driver),
        ev.Gone(at=end + 1.2, host="a", last_seen=end + 1, **driver),
    ]


@dataclass
class Life:
    """One worker, with what it, its sampler and the driver write of it. Without a `slot` it reserves no GPU."""

    host: str | None
    process: str
    kind: str
    slot: int | None
    start: float
    end: float
    node: str | None = None

    def __post_init__(self):
        self.own = {"host": self.host, "process": self.process}
        self.id, self.work, self.pid = f"{self.process}#1", f"c:w{self.process}", int(self.process.split("/")[0])
        self.holder = f"t{self.pid}" if self.kind == "trial" else None
        self.mask = "" if self.slot is None else str(self.slot)
        self.users = []

    def beginning(self):
        at, node = self.start, self.node or self.host
        slots = [] if self.slot is None else [(self.slot, 1)]
        terms = {"work": self.work, "kind": "task" if self.kind == "task" else "actor", "function": f"app.{self.kind}"}
        given = {"slots": slots, "ray_ids": [self.mask] if slots else [], "mask": self.mask, "order": None, "used": []}
        usual = {"group": None, "runtime_env_mask": None, "no_masks": "", "job": JOB}
        placed = {"worker_id": self.process, "pid": self.pid, "node": node}
        events = [
            work.Submitted(
                at=at - 1, by="driver", holder=self.holder, resources={"GPU": 1} if slots else None, **terms
            ),
            ev.Started(at=at - 0.9, name="python", worker="driver", mask=None, order=None, **self.own),
            ev.RayWorker(at=at - 0.5, of_run=True, **self.own),
            work.Joining(at=at - 0.2, cluster="c", worker_id=self.process, by="driver", **self.own),
            work.WorkerListed(at=at - 0.1, **placed),
            work.Assigned(at=at, id=self.id, node=node, **terms, **given, **usual, **self.own),
        ]
        if self.kind != "task":
            events.append(work.Constructed(at=at + 0.05, id=self.id, **self.own))
            events.append(
                work.ActorPlaced(
                    at=at + 0.4, work=self.work, function="A", slots=slots, job=JOB, has_started=True, **placed
                )
            )
        if trial := self.holder:
            bundles = [{"GPU": 1}]
            events.append(
                work.HolderAdded(at=1.5, holder=trial, name=trial, kind="trial", group="trials", bundles=bundles)
            )
            events.append(work.HolderActor(at=at + 0.06, holder=trial, work=self.work))
            events.append(work.HolderStatus(at=at + 0.07, holder=trial, status="running"))
        return events

    def use(self, slot, *, has_child=False, card=None):
        """The worker computes on a card, or has a subprocess do so."""
        at, card, events = self.start + 0.2, card or uuid(self.host, slot), []
        user = self.own | {"process": f"{self.pid + 1}/1"} if has_child else self.own
        seen = {"mask": str(slot), "order": None, "fixed": [card[4:]], "used": [], **user}
        busy = seen | {"contexts": [card[4:]], "used": [card[4:]], "held": [2**20], "peak": [2**20], "freed": [0]}
        if has_child:
            events.append(ev.Started(at=at - 0.1, name="python", worker=self.id, mask=str(slot), order=None, **user))
        self.users.append((user, card))
        sighting = {"name": "python", "is_local": True, "before": False, "of_run": True}
        return [
            *events,
            ev.Changed(at=at - 0.05, **seen),
            ev.Changed(at=at, **busy),
            ev.Sighted(at=at + 0.01, worker=self.id if has_child else "driver", **sighting, **user),
            ev.RowListed(at=at + 0.01, device=card, memory=2**29, **user),
            ev.Settled(at=at + 0.02, **busy),
            ev.Allocated(at=at + 0.03, ordinals=[0], since=self.start, **busy),
        ]

    def ending(self, end_of_script):
        at = self.end
        if self.kind == "task":
            said = [
                work.TaskEnded(at=at, id=self.id, **self.own),
                work.Exiting(at=at + 0.01, on_purpose=False, **self.own),
                run.WentIdle(at=at + 0.02, id=self.id, **self.own),
                ev.LastReading(at=at + 0.1, **self.own),
            ]
        else:
            ask = (
                work.HolderStatus(holder=self.holder, status="completed")
                if self.holder
                else work.Killed(work=self.work)
            )
            said = [ask.replace(at=at), work.ActorDied(at=at + 0.01, work=self.work, cause="killed")]
        if at + 0.2 < end_of_script:  # or the driver no longer reads Ray's tables
            said.append(work.WorkerDied(at=at + 0.02, worker_id=self.process, by_ray=self.kind != "task"))
        return said + self.killed_at(at + 0.3)

    def killed_at(self, at):
        """Only the sampler speaks of it."""
        rows = [ev.RowGone(at=at + 0.2, device=card, last_seen=at, **user) for user, card in self.users]
        processes = dict.fromkeys([self.process, *(user["process"] for user, _ in self.users)])
        return [*rows, *(ev.Gone(at=at + 0.21, host=self.host, process=each, last_seen=at) for each in processes)]


def behind_host_pids(whole):
    """The same run in a container, where NVML's PIDs name no process."""

    def renamed(event):
        if not isinstance(event, ev.RowListed | ev.RowGone | ev.Sighted):
            return event
        nameless = f"9{event.process.split('/')[0]}/0"
        if isinstance(event, ev.Sighted):
            return ev.Sighted(
                at=event.at, host=event.host, process=nameless, name="", is_local=False, before=event.before
            )
        return event.replace(process=nameless)

    return dataclasses.replace(whole, name=f"{whole.name}, host PIDs", events=list(map(renamed, whole.events)))
