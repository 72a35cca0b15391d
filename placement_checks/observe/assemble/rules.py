"""Lists the kinds of event that the assembly knows. `index.py` turns any other into a gap in the evidence.

An unknown event could mean anything, so it must keep the run from passing. A new kind belongs here once the assembly
reads it, and a test fails until it is listed. A gap is a span of time in which the use of a GPU was not observed.
"""

from placement_checks.observe.journal import events, run_events, work_events
from placement_checks.observe.journal.events import JournalEvent

_READ = (
    events.Started,
    events.Changed,
    events.Settled,
    events.Allocated,
    events.CudaLoaded,
    events.Called,
    events.LastReading,
    events.Signalled,
    events.Unmodelled,
    events.Unprobed,
    events.BecameDriver,
    events.RecordingFailure,
    events.SamplerStarted,
    events.SamplerStopped,
    events.Stalled,
    events.Unreadable,
    events.Readable,
    events.Sighted,
    events.RayWorker,
    events.RowListed,
    events.RowGone,
    events.Utilised,
    events.MpsServer,
    events.Gone,
    events.HostAdded,
    events.HostLost,
    events.RayStarted,
    events.Stop,
    events.Delegated,
    events.OtherDriverLoaded,
    work_events.Joining,
    work_events.NodeStarted,
    work_events.Leaving,
    work_events.Submitted,
    work_events.Assigned,
    work_events.Repeated,
    work_events.TaskEnded,
    work_events.Constructed,
    work_events.Titled,
    work_events.Raised,
    work_events.Exiting,
    work_events.Killed,
    work_events.Cancelled,
    work_events.Dropped,
    work_events.Waited,
    work_events.QueueChanged,
    work_events.BooksRead,
    work_events.GroupAsked,
    work_events.GroupPlaced,
    work_events.GroupRemoved,
    work_events.GroupGivenBack,
    work_events.WorkerListed,
    work_events.WorkerDied,
    work_events.ActorPlaced,
    work_events.ActorDied,
    work_events.HolderAdded,
    work_events.HolderRestarted,
    work_events.HolderAsked,
    work_events.HolderActor,
    work_events.HolderStatus,
    work_events.HolderError,
    work_events.HolderKept,
    work_events.HolderDropped,
    run_events.DaemonStarted,
    run_events.DaemonDismissed,
    run_events.NodeFound,
    run_events.NodeMissed,
    run_events.NodeCounted,
    run_events.NodeDied,
    run_events.WentIdle,
)
_FOR_THE_KEEPER = (events.Finished, events.Misfit, events.SamplerFailed)
"""They decide the run's outcome, which the assembly is given."""

KNOWN = frozenset((*_READ, *_FOR_THE_KEEPER))


def failure_for_unknown(event: JournalEvent) -> events.RecordingFailure:
    """The event that takes the place of one for which the assembly, or the live window, has no rule."""
    return events.RecordingFailure(
        at=event.at, host=event.host, message=f"there is no rule for the journal's event {event.tag!r}"
    )
