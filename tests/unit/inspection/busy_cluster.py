"""A cluster of literal looks whose cards are busy, on a clock that jumps, so that `--follow` can run for days."""

import contextlib
import random
import time
from dataclasses import replace

import pytest

from placement_checks import inspection
from placement_checks.inspection.cluster import Look
from placement_checks.units import MIB
from tests.unit.inspection.looks import Raylet


class BusyCluster:
    """It stands in for an `InspectedCluster`. `script` gets it before each look, and may change its `node`.

    The processes in `flickering` go from busy to idle and back every few seconds, and their memory changes at each
    look. Any other is as busy as `levels` says, or idle.
    """

    address, versions = "head", {}

    def __init__(self, script, gpus=8):
        self.node, self.script, self.random = Raylet(gpus=gpus), script, random.Random(1)
        self.flickering, self.levels, self.placed = set(), {}, {}
        self.now = 0
        """Seconds since the first look, as of this one."""
        self._began, self._told, self._flips_at = None, {}, {}

    def close(self):
        pass

    def look(self, **_):
        at = time.monotonic()
        self._began = self._began or at
        before, self.now = self.now, at - self._began
        self.script(self)
        seen = self.node.look()
        for uuid, card in seen.survey.cards.items() if seen.survey else ():
            changes = tuple(change for row in card.rows for change in self._changes(row.pid, before))
            rows = (
                replace(row, memory=self.random.randrange(500, 900) * MIB) if row.pid in self.flickering else row
                for row in card.rows
            )
            seen.survey.cards[uuid] = replace(card, rows=tuple(rows), changes=changes)
        for table in (self._told, self._flips_at):
            for gone in table.keys() - self.node.processes.keys():
                del table[gone]
        return Look(at, at + 0.005, at + 0.01, [seen], dict(self.node.actors), placed=dict(self.placed))

    def _changes(self, pid, since):
        level = self.levels.get(pid, self._told.get(pid, 0) if pid in self.flickering else 0)
        if pid not in self._told:
            since = (since + self.now) / 2
            self._flips_at[pid] = since + 2
        yield self.now - since, f"{pid}/1", level
        while pid in self.flickering and (flip := self._flips_at[pid]) < self.now:
            since, level = flip, 0 if level else self.random.randrange(20, 101, 5)
            self._flips_at[pid] += self.random.uniform(2, 6)
            yield self.now - since, f"{pid}/1", level
        self._told[pid] = level

    def end(self, pid):
        self.placed.pop(self.node.workers[pid].group, None)
        self.node.leave(pid)
        self.node.exit(pid)
        self.flickering.discard(pid)
        self.levels.pop(pid, None)


class Sweep:
    """A script: servers on half of the cards, and on the others trials of about a minute, each in its own group."""

    def __init__(self):
        self.trials, self._running = 0, {}

    def __call__(self, cluster):
        slots = range(len(cluster.node.uuids))
        for slot in slots[: len(slots) // 2] if not cluster.now else ():
            cluster.node.actor(100 + slot, slot)
            cluster.flickering.add(100 + slot)
        for slot in slots[len(slots) // 2 :]:
            pid, until = self._running.get(slot, (None, 0))
            if cluster.now >= until:
                if pid:
                    cluster.end(pid)
                pid, group = 1000 + self.trials, f"{self.trials:028x}01000000"
                cluster.node.trial(self.trials, pid, slot, group=group, job="01000000")
                cluster.placed[group] = 1
                cluster.flickering.add(pid)
                self._running[slot] = pid, cluster.now + cluster.random.uniform(30, 90)
                self.trials += 1


@contextlib.contextmanager
def followed_for(seconds, cluster):
    """Within this, `inspect` looks at the cluster without sleeping, and gets Ctrl-C after so many seconds."""
    monotonic, wall, skipped = time.monotonic, time.time, 0

    def sleep(pause):
        nonlocal skipped
        if cluster.now >= seconds:
            raise KeyboardInterrupt
        skipped += pause

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspection, "InspectedCluster", lambda _: cluster)
        patch.setattr(inspection, "sleep", sleep)
        patch.setattr(inspection.series, "_LONGEST_SETTLING", 0)
        patch.setattr(time, "monotonic", lambda: monotonic() + skipped)
        patch.setattr(time, "time", lambda: wall() + skipped)
        yield
