"""The placement groups with GPUs in them, other than Tune's own and those that `pin` gave back."""

from collections.abc import Iterator

from placement_checks.evidence.model import PlacementGroup
from placement_checks.observe.assemble.endings import NEVER, Endings
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.work_events import Assigned, GroupAsked, GroupGivenBack, GroupPlaced


def groups_of(log: Log, work: WorkIndex, endings: Endings) -> Iterator[PlacementGroup]:
    asked: dict[str, GroupAsked] = {}
    for event in log.of(GroupAsked):
        if event.by or event.group not in asked:  # its maker knows more than Ray's tables
            asked[event.group] = event
    given_back = {event.group for event in log.of(GroupGivenBack)}
    placed: dict[str | None, float] = {}
    signs: list[GroupPlaced | Assigned] = [*log.of(GroupPlaced), *work.begun.values()]
    for sign in signs:
        placed[sign.group] = min(sign.at, placed.get(sign.group, NEVER))
    awaited = {it.group for it in work.submissions.values() if it.group and not endings.got_its_turn(it.work)}
    for group, event in asked.items():
        if group not in given_back and any(bundle.get("GPU") for bundle in event.bundles):
            # What happens after the script's end comes of that end.
            cutoff = endings.of_script if event.at < endings.of_script else NEVER
            removed = endings.removed.get(group, NEVER)
            yield PlacementGroup(
                id=group,
                name=event.name,
                bundles=tuple(event.bundles),
                status="placed"
                if placed.get(group, NEVER) < cutoff
                else "withdrawn"
                if removed < cutoff
                else "pending",
                start=event.at,
                end=max(event.at, min(removed, log.end)),
                maker=event.by,
                awaited=group in awaited,
            )
