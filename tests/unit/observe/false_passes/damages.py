"""Drops, delays or truncates what one process, one hook or one node wrote into a journal."""

import dataclasses
import itertools
from collections import defaultdict
from dataclasses import dataclass

from placement_checks.observe.journal import events as ev
from placement_checks.observe.journal import run_events as run_ev
from placement_checks.observe.journal import work_events as work
from placement_checks.observe.journal.journal import SERIAL

_OF_SAMPLER = (
    *(ev.SamplerStarted, ev.SamplerStopped, ev.Sighted, ev.RowListed, ev.RowGone, ev.Gone, ev.RayWorker, ev.MpsServer),
    *(ev.Stalled, ev.Unreadable, ev.Readable, run_ev.WentIdle),
)
_OF_HARNESS = (ev.HostAdded, ev.Stop, run_ev.NodeFound)

HOWS = ("drop", "drop one", "truncate", "deliver late", "stamp late")


def writer_of(event, driver):
    if isinstance(event, _OF_HARNESS):
        return "harness"
    if isinstance(event, _OF_SAMPLER):
        return f"sampler {event.host}"
    if isinstance(event, work.Submitted) and event.by not in (None, "driver"):
        return event.by.partition("#")[0]
    return event.process if isinstance(event, ev.ProcessEvent) and not isinstance(event, ev.Signalled) else driver


@dataclass(frozen=True)
class Damage:
    scope: str
    """process, hook or node."""
    target: str | None
    how: str
    position: float
    """How far into the target's lines it begins, from 0 to 1."""
    seconds: float
    is_numbered: bool
    """The lines were lost after they got their numbers. Otherwise they were never written, or the journal has none."""

    def hits(self, run):
        driver = _driver(run)
        own = [event for event in run.events if _key(self.scope, event, driver) == self.target]
        first = int(self.position * len(own))
        return {"drop": own, "drop one": own[first : first + 1]}.get(self.how, own[first:])

    def done_to(self, run):
        if self.is_numbered:
            run = dataclasses.replace(run, events=_numbered(run.events, _driver(run)))
        hit = set(map(id, self.hits(run)))
        arrivals = []
        for event in run.events:
            if id(event) not in hit:
                arrivals.append((event.at, event))
            elif self.how == "deliver late":
                arrivals.append((event.at + self.seconds, event))
            elif self.how == "stamp late":
                arrivals.append((event.at + self.seconds, event.retimed(lambda at: at + self.seconds)))
        arrivals.sort(key=lambda arrival: arrival[0])
        return dataclasses.replace(run, events=[event for at, event in arrivals if at <= run.ended])


def any_damage(run, random):
    driver, scope = _driver(run), random.choice(["process", "process", "hook", "hook", "node"])
    targets = list(dict.fromkeys(_key(scope, event, driver) for event in run.events))
    if scope == "process":  # most of a real run's processes are Ray's own, and say one thing
        targets = [_key(scope, event, driver) for event in run.events]
    how, position, seconds = random.choice(HOWS), random.random(), random.choice([0.3, 1, 4, 20])
    return Damage(scope, random.choice(targets), how, position, seconds, is_numbered=random.random() < 0.5)


def _driver(run):
    return run.of(ev.BecameDriver)[0].process


def _key(scope, event, driver):
    return {"process": writer_of(event, driver), "hook": event.tag, "node": event.host}[scope]


def _numbered(events, driver):
    numbers = defaultdict(itertools.count)
    writers = [writer_of(event, driver) for event in events]
    return [
        event.replace(**{SERIAL: [writer, next(numbers[writer])]})
        for event, writer in zip(events, writers, strict=True)
    ]
