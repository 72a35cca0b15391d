"""Turns a journal into evidence. It works on whatever was written, so a run that was cut short still has evidence.

The keeper (the process that supervises the run) calls `assemble` on the whole journal, and `run/live/` on its recent
part. Nothing here judges. What the journal cannot show becomes a gap in the evidence, which keeps the run from passing.
The modules, by what they do:

- Reading the journal: `index` indexes its events, with the help of `rules` (the known kinds of event), `repeats`
  (which leaves out needless tasks) and `serials` (which counts lost lines).
- Ray's work: `work` indexes tasks and actors, `endings` says how each ended, and `nodes` which cards each node has.
- Who did what: `assignments`, `delegation`, `holders`, `plain_work`, `groups`, `waits` and `books` make those
  records.
- What was on the GPUs: `contexts` and `contents`, from NVML's rows and the processes' own `readings`. `processes`
  and `calls` describe the processes, and the lines of code that they blamed. `usage` says how busy they were.
- What was not seen: `gaps`, `sudden_ends`, `silent_losses` and `ray_end`.

A gap is a span of time in which the use of a GPU was not observed.
"""

import dataclasses
from collections.abc import Iterable

from placement_checks.evidence.model import Evidence
from placement_checks.observe.assemble.assignments import assignments_of
from placement_checks.observe.assemble.books import books_of
from placement_checks.observe.assemble.calls import with_exception
from placement_checks.observe.assemble.contents import with_contents
from placement_checks.observe.assemble.contexts import match_contexts
from placement_checks.observe.assemble.delegation import with_delegations
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.gaps import gaps_of
from placement_checks.observe.assemble.groups import groups_of, placed_groups_of
from placement_checks.observe.assemble.holders import holders_of
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.nodes import cards_of_nodes, is_private
from placement_checks.observe.assemble.plain_work import plain_holders
from placement_checks.observe.assemble.processes import processes_of
from placement_checks.observe.assemble.ray_end import broken_if_ray_died, unseen_ends
from placement_checks.observe.assemble.silent_losses import silent_losses
from placement_checks.observe.assemble.sudden_ends import SuddenEnds
from placement_checks.observe.assemble.usage import queued_of, traces_of
from placement_checks.observe.assemble.waits import waits_of
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.events import HostAdded, JournalEvent
from placement_checks.observe.journal.work_events import Joining


def assemble(heading: Evidence, events: Iterable[JournalEvent], *, began: float, ended: float) -> Evidence:
    """Fills `heading` with what was observed between two readings of the journal's clock.

    `heading` is evidence with only what is known without the journal, such as the scenario and the outcome. `events`
    is read several times, so that a `Journal` is never in memory as a whole.
    """
    is_script = "script" in heading.scenario.document
    with_cpu_waiting = is_script and heading.outcome.kind == "timeout"  # such a task may be why the script hung
    is_ongoing = heading.outcome.kind == "ongoing"
    journal = JournalIndex(events, began, ended, keep_waiting=with_cpu_waiting)
    outcome = broken_if_ray_died(journal, heading.outcome)
    work = WorkIndex(journal, is_script=is_script)
    endings = Endings(journal, work, outcome)
    sudden_ends = SuddenEnds(journal, endings)
    matched = match_contexts(journal, is_ongoing=is_ongoing)
    contexts = list(with_contents(journal, matched.contexts, sudden_ends.processes))
    assignments = list(with_delegations(journal, assignments_of(journal, work, contexts), contexts))
    plain = plain_holders(work, endings, assignments, contexts, with_cpu_waiting=with_cpu_waiting)
    holders = (*holders_of(journal, work, endings, assignments), *plain)
    drivers = sorted({host.inventory.driver for host in journal.hosts.values()} - {""})
    # A script may have a Python, and so a Ray, of its own.
    ray = next((event.versions for event in journal.of(Joining) if event.versions), {})
    return dataclasses.replace(
        heading,
        gpus="simulated" if any(event.simulated for event in journal.of(HostAdded)) else heading.gpus,
        versions=heading.versions | ray | ({"driver": ", ".join(drivers)} if drivers else {}),
        outcome=with_exception(journal, outcome),
        duration=journal.end,
        private_ray=is_private(journal),
        nodes=cards_of_nodes(journal),
        devices=tuple(journal.devices.values()),
        holders=holders,
        processes=tuple(processes_of(journal, assignments, contexts, endings.exits_began)),
        assignments=tuple(assignments),
        contexts=tuple(contexts),
        gaps=(
            *gaps_of(journal, matched, assignments),
            *sudden_ends.gaps(contexts),
            *work.unprobed.gaps(),
            *unseen_ends(journal, outcome),
            *(() if is_ongoing else silent_losses(journal, endings)),
        ),
        groups=tuple(groups_of(journal, work, endings)),
        waits=tuple(waits_of(journal, work, endings, assignments)),
        books=tuple(books_of(journal, work, assignments, holders)),
        utilisation=tuple(traces_of(journal, began)),
        placed_groups=tuple(placed_groups_of(journal, work, endings)),
        queued=tuple(queued_of(journal)),
    )
