"""Makes `Evidence.utilisation` and `Evidence.queued`: how busy the cards were, and when requests for GPUs waited."""

from collections.abc import Iterator

from placement_checks.evidence.usage import TICK, Queued, Trace
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.journal.work_events import QueueChanged


def traces_of(journal: JournalIndex, began: float) -> Iterator[Trace]:
    """The traces, in the evidence's terms. Where a sampler ended early, a gap overrules the rest of them."""
    # A tick too long, so that rounding leaves no sliver of a context without a level.
    for (tag, uuid, process), folded in journal.traces.so_far(lambda _: began + journal.end + TICK):
        host = journal.host_with_tag(tag)
        yield Trace(
            device=journal.device(host, uuid),
            process=process and f"{host.name}/{process}",
            start=round(folded.start - began, 3),
            levels=folded.levels,
        )


def queued_of(journal: JournalIndex) -> Iterator[Queued]:
    """The spans that each driver saw. Those of several drivers may overlap."""
    waiting: dict[str, QueueChanged] = {}
    for event in journal.of(QueueChanged):
        earlier = waiting.pop(event.driver, None)
        if earlier:
            yield Queued(start=earlier.at, end=event.at, short_of=tuple(earlier.short_of or ()))
        if event.short_of is not None:
            waiting[event.driver] = event
    for event in waiting.values():
        yield Queued(start=event.at, end=journal.end, short_of=tuple(event.short_of or ()))
