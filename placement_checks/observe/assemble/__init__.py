"""Turns a journal into evidence. It works on whatever was written, so a run that was cut short still has a record."""

import dataclasses
from collections.abc import Iterable, Sequence

from placement_checks.evidence.model import Device, Evidence
from placement_checks.observe.assemble.assignments import assignments_of
from placement_checks.observe.assemble.contexts import contexts_of
from placement_checks.observe.assemble.gaps import gaps_of
from placement_checks.observe.assemble.holders import holders_of
from placement_checks.observe.assemble.log import Host, Log
from placement_checks.observe.assemble.processes import processes_of
from placement_checks.observe.journal import Event

__all__ = ["Host", "assemble"]


def assemble(heading: Evidence, events: Iterable[Event], host: Host, *, began: float, ended: float) -> Evidence:
    """Fill `heading` with what was observed between two readings of the journal's clock."""
    log = Log(events, host, began, ended)
    contexts = contexts_of(log)
    assignments = assignments_of(log, contexts)
    return dataclasses.replace(
        heading,
        duration=log.end,
        devices=tuple(_devices(host)),
        holders=tuple(holders_of(log, assignments)),
        processes=tuple(processes_of(log, assignments, contexts)),
        assignments=tuple(assignments),
        contexts=tuple(contexts),
        gaps=tuple(gaps_of(log)),
    )


def _devices(host: Host) -> Sequence[Device]:
    order = host.inventory.cuda_order(host.order)
    return [
        Device(
            id=host.name_of(card.uuid),
            host=host.name,
            uuid=card.uuid,
            name=card.name,
            memory=card.memory,
            index=card.index,
            cuda_index=order.index(card.uuid) if card.uuid in order else None,
            offered=card.uuid in host.offered,
        )
        for card in host.inventory.cards
    ]
