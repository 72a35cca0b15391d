"""Builds the record of a sweep that took turns on its cards, with its utilisation, its queue and Ray's books."""

import heapq
from dataclasses import replace

from placement_checks.checks.judge import judge
from placement_checks.evidence.books import Books, Claim, NodeRoom
from placement_checks.evidence.usage import TICK, UNKNOWN, Queued, Trace, spelt
from tests.unit.records import Run, gpu


class Sweep(Run):
    """A run on one node of real cards. Work opens its context at once."""

    def __init__(self, cards=2, cpus=64, **expect):
        super().__init__(cards, **expect)
        self.total = {"CPU": cpus, "GPU": len(self.devices)}
        self.traces, self.queued, self.claims = [], [], []

    def busy(self, process, index, start, steps, mib=500):
        """Gives a process a context, in which it goes through steps of (seconds, percent). None is unknown."""
        process = getattr(process, "process", process)
        self.use(process, index, start, start + sum(seconds for seconds, _ in steps), mib)
        levels = "".join(spelt(UNKNOWN if level is None else level, int(seconds / TICK)) for seconds, level in steps)
        self.traces.append(Trace(device=gpu(index), process=process, start=start, levels=levels))

    def turns(self, count, steps=((20, 25),), *, on=None, start=1, name="train", waits=True, mib=500, **fields):
        """Adds holders that take the places `on` in turn, each a card. Returns their workers."""
        free = [(start, index) for index in (range(len(self.devices)) if on is None else on)]
        holder, workers, seconds = fields.pop("holder", {}), [], sum(seconds for seconds, _ in steps)
        if "kind" in fields:
            holder, fields["role"] = holder | {"kind": fields["kind"], "group": name}, name
        for _ in range(count):
            at, index = heapq.heappop(free)
            own = f"{name}_abcde_{len(self.holders):05}"
            work = self.trial(own, [index], uses=[], start=at, end=at + seconds, holder=dict(holder), **fields)
            self.busy(work, index, at, steps, mib)
            workers.append(work)
            heapq.heappush(free, (at + seconds, index))
        if waits and workers[-1].start > start:
            self.queued.append(Queued(start=start, end=workers[-1].start, short_of=("GPU",)))
        return workers

    def stays(self, name, index, percent, *, reserved=1, until=500, mib=500):
        """Adds an actor that is there throughout."""
        work = self.actor(name, [index], uses=[], start=0, end=until, reserved=reserved)
        self.busy(work, index, 0, [(until, percent)], mib)
        return work

    def claim(self, bundle, **fields):
        """Adds what only Ray's books know of."""
        usual = {"id": f"claim-{len(self.claims)}", "kind": "actor", "state": "holding", "job": "own", "age": 1000}
        self.claims.append(Claim(bundles=(bundle,), **usual | fields))

    def evidence(self, *args, **kwargs):
        end = max(work.end for work in self.assignments)
        node = NodeRoom(node="node", total=self.total, free={}, devices=tuple(card.id for card in self.devices))
        return replace(
            super().evidence(*args, **kwargs),
            gpus="real",
            duration=end + 1,
            utilisation=tuple(self.traces),
            queued=tuple(self.queued),
            books=(Books(at=end, until=end, is_last=True, job="own", nodes=(node,), claims=tuple(self.claims)),),
        )

    def advised(self, outcome="finished", **changes):
        return judge(replace(self.evidence(outcome), **changes))


def light_sweep(**options):
    """Sixteen trials of 20 s on two whole cards, which they keep a quarter busy."""
    sweep = Sweep(**options)
    sweep.turns(16)
    return sweep
