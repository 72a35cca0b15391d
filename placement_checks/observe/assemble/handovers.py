"""When an actor's reservation ended, given that its process can outlive it."""

import dataclasses
from collections import defaultdict

from placement_checks.evidence.model import Assignment

_LONGEST_EXIT = 10.0
_ROUNDING = 1e-3


def with_handovers(workers: list[Assignment], end_of_run: float, ended_by_driver: set[str]) -> list[Assignment]:
    """Ends a dying actor's assignment where Ray gave its slot to the next worker.

    Ray frees a slot as an actor starts to exit, and the process may take seconds more. Holders' own actors are left
    alone, since the driver says when those end; so is an actor that lived on, which is a true double booking.
    """
    ends = {worker.id: worker.end for worker in workers}
    occupants: dict[tuple[str | None, int], list[Assignment]] = defaultdict(list)
    for newcomer in workers:
        for slot in newcomer.slots:
            present = [worker for worker in occupants[newcomer.node, slot] if ends[worker.id] > newcomer.start]
            dying = [
                w for w in present if w.end < min(newcomer.start + _LONGEST_EXIT, end_of_run) and w.kind == "actor"
            ]
            excess = sum(map(_share, [*present, newcomer])) - 1
            for worker in sorted(dying, key=lambda worker: worker.end):
                if excess > _ROUNDING:
                    excess -= _share(worker)
                    present.remove(worker)
                    if worker.id not in ended_by_driver:
                        ends[worker.id] = newcomer.start
            occupants[newcomer.node, slot] = [*present, newcomer]
    return [dataclasses.replace(worker, end=ends[worker.id]) for worker in workers]


def _share(worker: Assignment) -> float:
    return worker.reserved / len(worker.slots)
