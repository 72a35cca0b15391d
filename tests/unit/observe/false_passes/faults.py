"""Plants a fault in the journal of a correct run. Each gives the faulty run, or None if there is no place for it."""

from placement_checks.gpu.host import Host
from placement_checks.observe.journal import events as ev
from placement_checks.observe.journal import work_events as work
from tests.unit.observe.false_passes.runs import Life


class _User:
    """A worker that reserved one card and used it, by itself or through its children."""

    def __init__(self, run, assigned):
        self.assigned = assigned
        children = {event.process for event in run.of(ev.Started) if event.worker == assigned.id}
        self.processes = {assigned.process, *children}
        self.rows = [event for event in run.of(ev.RowListed, ev.RowGone) if event.process in self.processes]
        self.cards = _cards(run, assigned.host)

    def has(self, event):
        return getattr(event, "process", None) in self.processes


def _cards(run, tag):
    return next(Host.from_json(event.described).offered for event in run.of(ev.HostAdded) if tag in event.tags)


def _users(run):
    users = [_User(run, event) for event in run.of(work.Assigned) if len(event.slots) == 1]
    return [user for user in users if user.rows]


def _moved(run, user, slot, *, by_ray):
    card = user.cards[slot]

    def move(event):
        if isinstance(event, work.ActorPlaced) and by_ray and event.work == user.assigned.work:
            return event.replace(slots=[(slot, 1)])
        if not user.has(event):
            return event
        if isinstance(event, ev.RowListed | ev.RowGone):
            return event.replace(device=card)
        if isinstance(event, work.Assigned) and by_ray:
            return event.replace(slots=[(slot, event.slots[0][1])], ray_ids=[str(slot)], mask=str(slot))
        if isinstance(event, ev.SelfReading) and event.fixed:
            contexts, used = [card[4:] for _ in event.contexts], event.used and [card[4:]]
            return event.replace(mask=str(slot), fixed=[card[4:]], contexts=contexts, used=used)
        return event.replace(uuid=card[4:]) if isinstance(event, ev.Called) and event.uuid else event

    return run.changed(map(move, run.events))


def wrong_card(run, random):
    user = random.choice(_users(run))
    others = [slot for slot, card in enumerate(user.cards) if card != user.rows[0].device]
    return _moved(run, user, random.choice(others), by_ray=False) if others else None


def collision(run, random):
    """Ray gives a worker the card that another has."""
    users = _users(run)
    pairs = [
        (one, other)
        for one in users
        for other in users
        if one.cards == other.cards
        and one.rows[0].device != other.rows[0].device
        and other.rows[0].at < one.rows[0].at < other.rows[-1].at - 2
    ]
    if not pairs:
        return None
    one, other = random.choice(pairs)
    return _moved(run, one, one.cards.index(other.rows[0].device), by_ray=True)


def unused_reservation(run, random):
    user = random.choice(_users(run))
    signs = (ev.RowListed, ev.RowGone, ev.Sighted, ev.Changed, ev.Settled, ev.Allocated, ev.CudaLoaded, ev.Called)
    return run.changed(event for event in run.events if not (user.has(event) and isinstance(event, signs)))


def empty_context(run, random):
    """The worker opens a context, as for `set_device`, and puts nothing in it."""
    user = random.choice(_users(run))

    def emptied(event):
        if user.has(event) and isinstance(event, ev.SelfReading):
            return event.replace(used=[], held=[], peak=[], freed=[])
        return event.replace(memory=2**28) if user.has(event) and isinstance(event, ev.RowListed) else event

    return run.changed(emptied(each) for each in run.events if not (user.has(each) and isinstance(each, ev.Allocated)))


def empty_reservation(run, random):
    """A placement group holds a GPU, and nothing runs in it."""
    at = random.choice(_users(run)).assigned.at
    asked = work.GroupAsked(at=at, group="spare", bundles=[{"GPU": 1}], by="driver")
    from_tables = [asked.replace(at=at + 0.3, by=None), work.GroupPlaced(at=at + 0.1, group="spare")]
    return run.changed([*run.events, asked, *from_tables])


def unreserved_use(run, random):
    """A task or an actor without a GPU, or its child, computes on another's card."""
    user = random.choice(_users(run))
    at, kind = user.rows[0].at, random.choice(["task", "actor"])
    life = Life(user.assigned.host, "70000/1", kind, None, at, at + 0.6, user.assigned.node)
    events = (
        life.beginning() + life.use(0, has_child=random.random() < 0.3, card=user.cards[0]) + life.ending(run.ended)
    )
    return run.changed([*run.events, *events], later=1)


def lingering_row(run, random):
    """NVML lists a process for 30 s after it has gone, as it does while a fork has its device files."""
    last = random.choice(_users(run)).rows[-1]
    if not isinstance(last, ev.RowGone):
        return None
    kept = last.replace(at=last.at + 30, last_seen=last.last_seen + 30)
    return run.changed([kept if event is last else event for event in run.events], later=30)


def failed_holder(run, random):
    assigned = random.choice(_users(run)).assigned
    trials = [event.holder for event in run.of(work.HolderActor) if event.work == assigned.work]
    ends = [event for event in run.of(work.HolderStatus) if event.holder in trials and event.status == "completed"]
    if ends:
        end = ends[-1]
        failure = [work.HolderError(at=end.at, holder=end.holder, error="ValueError"), end.replace(status="failed")]
        return run.changed([*(event for event in run.events if event is not end), *failure])
    for end in (event for event in run.of(work.TaskEnded) if event.id == assigned.id):
        raised = work.Raised(at=end.at - 0.001, host=end.host, process=end.process, id=end.id, error="ValueError")
        return run.changed([*run.events, raised])

    def crash(event):
        if isinstance(event, work.ActorDied) and event.work == assigned.work:
            return event.replace(cause="failed")
        return event.replace(by_ray=False) if isinstance(event, work.WorkerDied) and event.worker_id in ids else event

    ids = {event.worker_id for event in run.of(work.Joining) if event.process == assigned.process}
    if not any(event.work == assigned.work for event in run.of(work.ActorDied)):
        return None
    unasked = (event for event in run.events if not (isinstance(event, work.Killed) and event.work == assigned.work))
    return run.changed(map(crash, unasked))


FAULTS = (
    wrong_card,
    collision,
    unused_reservation,
    empty_context,
    empty_reservation,
    unreserved_use,
    lingering_row,
    failed_holder,
)


def planted(run, fault, random):
    return fault(run, random) if _users(run) else None
