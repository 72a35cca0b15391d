"""Makes `Evidence.groups`: the placement groups with GPUs in them, other than Tune's and those that `pin` gave back."""

from collections.abc import Iterator

from placement_checks.evidence.model import PlacementGroup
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
    placed: dict[str | None, float] = {}
    signs_of_placement: list[GroupPlaced | Assigned] = [*journal.of(GroupPlaced), *work.begun.values()]
    for sign in signs_of_placement:
        placed[sign.group] = min(sign.at, placed.get(sign.group, NEVER))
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
