"""Keeps track of which processes are on which GPUs, for whoever follows a journal while its run goes on.

A row is one process on one device, as NVML lists it. The harness (the process that the user started) counts the rows to
show progress, the keeper (the process that supervises the run) waits for them to go, and a relay (`cluster/relay.py`)
closes those of a node that is lost.
"""

from placement_checks.observe.journal.events import JournalEvent, RowGone, RowListed


class ListedRows(dict[tuple[str | None, str, str], RowListed]):
    """The latest event of each row that is still listed, by host, process and device."""

    def follow(self, event: JournalEvent) -> None:
        """Take in the journal's next event, of whatever kind."""
        if isinstance(event, RowListed):
            self[event.host, event.process, event.device] = event
        elif isinstance(event, RowGone):
            self.pop((event.host, event.process, event.device), None)
