"""Turns a journal into evidence. It works on whatever was written, so a run that was cut short still has evidence."""

import dataclasses
from collections.abc import Iterable

from placement_checks.evidence.model import Evidence
from placement_checks.observe.assemble.assignments import assignments_of
from placement_checks.observe.assemble.calls import with_exception
from placement_checks.observe.assemble.contents import with_contents
from placement_checks.observe.assemble.contexts import use_of
from placement_checks.observe.assemble.delegation import with_delegations
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.gaps import gaps_of
from placement_checks.observe.assemble.groups import groups_of
from placement_checks.observe.assemble.holders import holders_of
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.nodes import cards_of_nodes, is_private
from placement_checks.observe.assemble.plain_work import plain_holders
from placement_checks.observe.assemble.processes import processes_of
from placement_checks.observe.assemble.ray_end import unseen_ends, with_rays_end
from placement_checks.observe.assemble.sudden_ends import cut_off, sudden_ends
from placement_checks.observe.assemble.waits import waits_of
from placement_checks.observe.assemble.witnesses import silences
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.events import HostAdded, JournalEvent
from placement_checks.observe.journal.work_events import Joining


def assemble(heading: Evidence, events: Iterable[JournalEvent], *, began: float, ended: float) -> Evidence:
    """Fill `heading` with what was observed between two readings of the journal's clock.

    `events` is read several times, so a `Journal` is never in memory as a whole.
    """
    is_script = "script" in heading.scenario.document
    with_cpu_waiting = is_script and heading.outcome.kind == "timeout"
    log = Log(events, began, ended, keep_waiting=with_cpu_waiting)
    is_ongoing = heading.outcome.kind == "ongoing"
    outcome = with_rays_end(log, heading.outcome)
    work = WorkIndex(log, is_script=is_script)
    endings = Endings(log, work, outcome)
    use = use_of(log, is_ongoing=is_ongoing)
    contexts = list(with_contents(log, use.contexts, cut_off(log, endings)))
    assignments = list(with_delegations(log, assignments_of(log, work, contexts), contexts))
    plain = plain_holders(log, work, endings, assignments, contexts, with_cpu_waiting=with_cpu_waiting)
    drivers = sorted({host.inventory.driver for host in log.hosts.values()} - {""})
    # A script may have a Python, and so a Ray, of its own.
    ray = next((event.versions for event in log.of(Joining) if event.versions), {})
    return dataclasses.replace(
        heading,
        gpus="simulated" if any(event.simulated for event in log.of(HostAdded)) else heading.gpus,
        versions=heading.versions | ray | ({"driver": ", ".join(drivers)} if drivers else {}),
        outcome=with_exception(log, outcome),
        duration=log.end,
        private_ray=is_private(log),
        nodes=cards_of_nodes(log),
        devices=tuple(log.devices.values()),
        holders=(*holders_of(log, work, endings, assignments), *plain),
        processes=tuple(processes_of(log, assignments, contexts, endings.exits_began())),
        assignments=tuple(assignments),
        contexts=tuple(contexts),
        gaps=(
            *gaps_of(log, use, assignments),
            *sudden_ends(log, use, endings),
            *work.unprobed.gaps(),
            *unseen_ends(log, outcome),
            *(() if is_ongoing else silences(log)),
        ),
        groups=tuple(groups_of(log, work, endings)),
        waits=tuple(waits_of(log, work, endings, assignments)),
    )
