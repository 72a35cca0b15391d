"""Plays literal events to a follower through a real journal, on a simulated clock."""

import functools
import heapq
import itertools
from unittest import mock

from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.evidence.redaction import Redactor
from placement_checks.gpu.host import Host
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import BecameDriver, HostAdded, RowListed, SamplerStarted, SamplerStopped
from placement_checks.observe.journal.work_events import (
    ActorDied,
    Assigned,
    Exiting,
    HolderActor,
    HolderAdded,
    HolderStatus,
    Joining,
    Repeated,
    Submitted,
    TaskEnded,
    WorkerDied,
    WorkerListed,
)
from placement_checks.run.job import Job
from placement_checks.run.live import recount
from placement_checks.run.live.follower import Follower
from tests.unit.observe.journals import _CARDS, A, B, actor, claim, figures, gone, row, started

STEP = 0.2
"""As the harness's."""
OPENING = [
    HostAdded(at=0, described=Host("h", _CARDS, (A, B)).as_json(), tags=[None], simulated=False),
    SamplerStarted(at=0, process="2/1", devices=[A, B], relayed=True),
    *started(0, "1/1"),
    BecameDriver(at=0, process="1/1"),
]


class Rehearsal:
    def __init__(self, folder, kind="script", **subject):
        heading = Evidence(
            scenario=Subject(name="s", path="s", document={kind: {"model": {}}}, **subject),
            gpus="real",
            outcome=Outcome(kind="finished"),
        )
        places = {"folder": folder, "work_folder": folder, "out": folder, "working_folder": folder}
        self.job = Job(heading=heading, redactor=Redactor(), address=None, mode="real", timeout=1e9, **places)
        self.journal = journal.Journal(folder)
        self.journal.create()
        self.now, self.pace = 0.0, STEP
        with self.clock():
            self.follower = Follower(self.job)
        self.alarms = []
        """Each with when it came."""
        self.steps = [self._follow]

    def clock(self):
        return mock.patch.object(journal, "now", functools.partial(getattr, self, "now"))

    def play(self, events, rest=0):
        """Each is written at its `at`, unless it comes as a pair of that moment and the event."""
        # The simulated clock must stand still while the recount's thread works.
        with self.clock(), mock.patch.object(recount, "PATIENCE", None):
            for at, event in (it if isinstance(it, tuple) else (it.at, it) for it in events):
                self._wait_until(at)
                self.journal.write(event)
            self._wait_until(self.now + rest)
        return self

    def told(self):
        return [(alarm.check, *alarm.finding.holders) for _, alarm in self.alarms]

    def final_evidence(self):
        events = [*self.journal, SamplerStopped(at=self.now)]
        return assemble(self.job.heading, events, began=0, ended=self.now + STEP)

    def _wait_until(self, at):
        while self.now + self.pace <= at:
            self.now += self.pace
            for step in self.steps:
                step()

    def _follow(self):
        self.alarms += [(self.now, alarm) for alarm in self.follower.step()]


def in_order(*parts):
    events = itertools.chain(*(part if isinstance(part, list) else [part] for part in parts))
    return sorted(events, key=lambda it: it[0] if isinstance(it, tuple) else it.at)


def use(start, end, process, device):
    return [*row(start, end, process, device, of_run=True), *claim(start, process, device)]


def added(at, name, gpus=1):
    return HolderAdded(at=at, holder=name, name=name, kind="trial", group="trials", bundles=[{"GPU": gpus}])


def status(at, name, word):
    return HolderStatus(at=at, holder=name, status=word)


def worker(at, process, slot, holder=None):
    joining = Joining(at=at - 0.1, process=process, cluster="c", worker_id=process, by="driver")
    listed = WorkerListed(at=at, worker_id=process, pid=int(process.split("/")[0]), node="n")
    return [*actor(at, process, slot, holder), joining, listed]


def exit_of(at, process):
    return [
        Exiting(at=at, process=process, on_purpose=False),
        ActorDied(at=at, work=process, cause="killed"),
        WorkerDied(at=at, worker_id=process, by_ray=True),
        *gone(at + 0.3, process),
    ]


def attempt(start, end, name, process, slot, device, ending="completed"):
    """With no `end` it is still running, and with no `device` it stays on the CPU."""
    events = [*worker(start, process, slot, name), HolderActor(at=start + 0.1, holder=name, work=process)]
    events += [status(start + 0.1, name, "running"), *(use(start + 0.5, end, process, device) if device else ())]
    return [*events, *([status(end, name, ending), *exit_of(end, process)] if end else ())]


def trial(start, end, number, slot, device):
    return [added(start - 0.5, f"t{number}"), *attempt(start, end, f"t{number}", f"{10 + number}/1", slot, device)]


def task(start, end, process, number, *, by="driver", slots=()):
    terms = {"function": "f", "kind": "task", "node": "n", "group": None, "no_masks": "", "runtime_env_mask": None}
    terms |= {"slots": slots, "ray_ids": [str(slot) for slot, _ in slots], **figures()}
    name, resources = f"{process}#{number}", {"GPU": slots[0][1]} if slots else None
    return [
        Submitted(at=start - 0.01, work=name, by=by, function="f", resources=resources),
        Assigned(at=start, process=process, id=name, work=name, **terms),
        *([TaskEnded(at=end, process=process, id=name)] if end else ()),
    ]


def sweep(seconds):
    """On each card, a correct trial of 8 s every 10 s. Its memory changes, and so does that of a tenant."""
    yield from row(0.5, None, "3/1", A, before=True)
    for first in range(0, int(seconds) // 5, 2):
        at = 5 * first + 1
        trials = (trial(at, at + 8, first + slot, slot, (A, B)[slot]) for slot in (0, 1))
        changes = [
            RowListed(at=at + 2 + n, process=it, device=A, memory=n + 1)
            for n in (0, 1)
            for it in ("3/1", f"{10 + first}/1")
        ]
        yield from in_order(*trials, changes)


def empty_tasks(count, start=1, a_second=1000):
    """In one worker, each asked for a second ahead."""
    yield from in_order(started(start, "4/1"), task(start + 0.1, start + 0.2, "4/1", 0))

    def asked():
        for number in range(1, count + 1):
            yield Submitted(at=start + 1 + number / a_second, work=f"w{number}", by="driver", function="f")

    def done():
        for number in range(1, count + 1):
            at, name = start + 2 + number / a_second, f"4/1#{number}"
            yield Repeated(at=at, process="4/1", id=name, work=f"w{number}", function="f")
            yield TaskEnded(at=at, process="4/1", id=name)

    yield from heapq.merge(asked(), done(), key=lambda event: event.at)


def collision(at):
    """The second trial opens its context on the first one's card at `at`."""
    return in_order(trial(at - 1, None, 900_000, 0, A), trial(at - 0.5, None, 900_001, 1, A))
