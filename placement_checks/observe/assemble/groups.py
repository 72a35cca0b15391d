"""Makes the two lists of placement groups with GPUs in them. Neither has those that `pin` gave back.

`Evidence.groups` has what the user's code asked for, placed or not, for the checks. `Evidence.placed_groups` has the
time for which each group had its room, Tune's included, for the account of GPU time.
"""

from collections.abc import Iterator

from placement_checks.evidence.model import PlacementGroup
from placement_checks.evidence.usage import PlacedGroup
from placement_checks.observe.assemble.endings import NEVER, Endings
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.work_events import Assigned, GroupAsked, GroupGivenBack, GroupPlaced


def groups_of(journal: JournalIndex, work: WorkIndex, endings: Endings) -> Iterator[PlacementGroup]:
    asked: dict[str, GroupAsked] = {}
    for event in journal.of(GroupAsked):
        if event.by or event.group not in asked:  # its maker knows more than Ray's tables
            asked[event.group] = event
    given_back = {event.group for event in journal.of(GroupGivenBack)}
    placed = _times_of_placement(journal, work)
    awaited = {
        request.group
        for request in work.submissions.values()
        if request.group and not endings.got_its_turn(request.work)
    }
    for group, event in asked.items():
        if group not in given_back and any(bundle.get("GPU") for bundle in event.bundles):
            # A group that is placed or removed only because the script has ended counts as pending.
            cutoff = endings.of_script if event.at < endings.of_script else NEVER
            removed = endings.group_removals.get(group, NEVER)
            was_placed = placed.get(group, NEVER) < cutoff
            yield PlacementGroup(
                id=group,
                name=event.name,
                bundles=tuple(event.bundles),
                status="placed" if was_placed else "withdrawn" if removed < cutoff else "pending",
                start=event.at,
                end=max(event.at, min(removed, journal.end)),
                maker=event.by,
                awaited=group in awaited,
            )


def placed_groups_of(journal: JournalIndex, work: WorkIndex, endings: Endings) -> Iterator[PlacedGroup]:
    requests = journal.of(GroupAsked)
    tunes = {event.group for event in requests if not event.bundles}  # only Ray's tables give the bundles of those
    given_back = {event.group for event in journal.of(GroupGivenBack)}
    placed = _times_of_placement(journal, work)
    job_ends = {event.group: endings.of_job(event.job, detached=event.detached) for event in requests if event.job}
    for group, event in {event.group: event for event in requests if event.bundles}.items():
        sizes = [bundle["GPU"] for bundle in event.bundles if bundle.get("GPU")]
        start, end = placed.get(group, NEVER), min(endings.group_removals.get(group, NEVER), journal.end)
        if start < endings.of_script:  # a group goes with its job, and a script may have several in turn
            end = min(end, endings.of_script, job_ends.get(group, NEVER))
        if sizes and start < end and group not in given_back:
            yield PlacedGroup(
                id=group,
                gpus=round(sum(sizes), 4),
                smallest=min(sizes),
                start=start,
                end=end,
                name=event.name,
                is_tunes=group in tunes,
            )


def _times_of_placement(journal: JournalIndex, work: WorkIndex) -> dict[str | None, float]:
    """When each group got its room: as Ray's tables say or, if that is earlier, when work first began in it."""
    placed: dict[str | None, float] = {}
    signs: list[GroupPlaced | Assigned] = [*journal.of(GroupPlaced), *work.begun.values()]
    for sign in signs:
        placed[sign.group] = min(sign.at, placed.get(sign.group, NEVER))
    return placed
