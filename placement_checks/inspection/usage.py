"""Follows from look to look what the account of GPU time needs beside assignments, for `recorder.py`.

That is how busy each process is, which placement groups have their GPUs, and whether requests for GPUs wait. A survey
measures the first all the time, and hands over the changes at each look. The other two are known only at the looks, so
a change in them is dated halfway between two looks.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

from placement_checks.evidence.model import DeviceId, Evidence
from placement_checks.evidence.usage import TICK, PlacedGroup, Queued, Trace
from placement_checks.inspection.archive import Records
from placement_checks.inspection.cluster import Look
from placement_checks.inspection.containers import Container
from placement_checks.observe.traces import Folded, Traces

_Metered = tuple[str, DeviceId, str | None]
"""A container's name, a device, and the key of a process there or None for the whole device."""


class UsageRecorder:
    """What the looks so far have shown of use. The recorder calls `add` with each look, and `fill` at any time."""

    def __init__(self, job: str | None) -> None:
        self._job = job
        self._traces: Traces[_Metered] = Traces()
        self._surveyed = self._end = 0.0
        self._placed: dict[str, PlacedGroup] = {}
        self._removed: list[PlacedGroup] = []
        self._queued: list[Queued] = []
        self._is_queued = False

    def add(
        self,
        look: Look,
        containers: Iterable[Container],
        surveyed: float,
        end: float,
        halfway: float,
        is_wanted: Callable[[DeviceId], bool],
    ) -> None:
        """Adds a look, whose cards were read at `surveyed`. `halfway` lies between the look before and this one."""
        self._end = end
        self._add_levels(containers, surveyed, is_wanted)
        self._add_groups(look, halfway)
        self._add_queue(look.short_of, halfway)

    def fill(self, evidence: Evidence) -> Evidence:
        """Returns the evidence with these records added. What has not ended goes on until the last look.

        The traces lack what lies before the evidence's `since`.
        """
        so_far = self._traces.so_far(lambda _: self._surveyed + TICK)
        traces = (_trace(key, folded.since(evidence.since) if evidence.since else folded) for key, folded in so_far)
        queued = list(self._queued)
        if self._is_queued:
            queued[-1] = dataclasses.replace(queued[-1], end=self._end)
        placed = (dataclasses.replace(group, end=self._end) for group in self._placed.values())
        return dataclasses.replace(
            evidence, utilisation=tuple(traces), placed_groups=(*self._removed, *placed), queued=tuple(queued)
        )

    def forget(self, before: float) -> Records:
        """Removes the records that ended before a moment, and returns them."""
        groups = [group for group in self._removed if group.end < before]
        self._removed = [group for group in self._removed if group.end >= before]
        queued = [span for span in self._queued[:-1] if span.end < before]  # the last may go on
        del self._queued[: len(queued)]
        traces = [_trace(key, folded) for key, folded in self._traces.take_ended(before)]
        return {"utilisation": traces, "placed_groups": groups, "queued": queued}

    def _add_levels(self, containers: Iterable[Container], at: float, is_wanted: Callable[[DeviceId], bool]) -> None:
        changes = [
            ((container.name, device, process), at - ago, level)
            for container in containers
            for device, changes_of_card in container.changes.items()
            if is_wanted(device)
            for ago, process, level in changes_of_card
        ]
        # Each answer restates the levels that it begins with. So a trace that it does not name has lost its meter.
        for ended in self._traces.open.keys() - {key for key, _, _ in changes}:
            self._traces.change(ended, self._surveyed, None)
        for key, changed_at, level in changes:
            self._traces.change(key, changed_at, level)
        self._surveyed = at

    def _add_groups(self, look: Look, halfway: float) -> None:
        names: Mapping[str, str] = {claim.id: claim.name for claim in look.books.claims} if look.books else {}
        for removed in self._placed.keys() - look.placed.keys():
            self._removed.append(dataclasses.replace(self._placed.pop(removed), end=halfway))
        for group, gpus in look.placed.items():
            if self._job is None or group.endswith(self._job):
                known = self._placed.get(group) or PlacedGroup(id=group, gpus=gpus, start=halfway, end=halfway)
                self._placed[group] = dataclasses.replace(
                    known,
                    gpus=max(known.gpus, gpus),
                    smallest=look.smallest_bundles.get(group, 0),
                    name=names.get(group, known.name),
                )

    def _add_queue(self, short_of: tuple[str, ...] | None, halfway: float) -> None:
        if self._is_queued and self._queued[-1].short_of != short_of:
            self._queued[-1], self._is_queued = dataclasses.replace(self._queued[-1], end=halfway), False
        if short_of is not None and not self._is_queued:
            self._queued.append(Queued(start=halfway, end=halfway, short_of=short_of))
            self._is_queued = True


def _trace(metered: _Metered, folded: Folded) -> Trace:
    container, device, key = metered
    return Trace(
        device=device, process=key and f"{container}/{key}", start=round(folded.start, 3), levels=folded.levels
    )
