"""Puts advice into words: what to write, in the terms of the job where they are known, and its caveats."""

from collections.abc import Iterator, Mapping, Sequence

from placement_checks.attribution import Attribution
from placement_checks.checks import wording
from placement_checks.checks.advice import limits, peaks
from placement_checks.checks.advice.choice import Choice
from placement_checks.checks.advice.kinds import EMPTY_BUNDLE, Kind, Role
from placement_checks.checks.advice.needs import Need, Obstacle
from placement_checks.checks.advice.room import Room
from placement_checks.checks.explain.setting import TRAIN_WORKER
from placement_checks.fitting.packing import WHOLE
from placement_checks.units import format_duration, format_size

SIMULATED = "Simulated peaks are too low, and simulated loads are made up: measure on a real GPU."
_MAY_BE_HIGHER = "Not all of the work was seen to its end, so the true peak may be higher."
_MOST_CHANGES = 3
_FRACTIONS = {WHOLE // count: f"1/{count}" for count in (3, 6, 7, 9, 12)} | {2 * WHOLE // 3: "2/3"}
_OBSTACLES: dict[Obstacle, str] = {
    "out_of_memory": "It ran out of memory, so it needs more than it was seen to take.",
    "no_figure": "The driver gave no figure for its memory, or for the card's.",
    "unreserved": "It uses a GPU without reserving one.",
    "misplaced": "Some of its work used a card that it was not given, which comes first.",
    "lends": "It lends or borrows a card, so its share says little of what runs there.",
    "in_group": "It has no bundle of its own, so its placement group decides what runs at once.",
    "pinned": "It is meant for certain cards.",
    "unproven": "It was not seen on all the cards that it reserved, but they may be used unseen, or be meant to.",
    "ranks": "Its workers may be ranks, and NCCL refuses two ranks on one card.",
    "exclusive": "A card in exclusive-process mode admits one process, whatever its size.",
    "small_cards": "More at once would reach cards that are too small for it.",
    "unknown_load": "How busy it keeps a card is not known, so sharing is not advised.",
    "memory": "Its memory needs that.",
    "busy": "It keeps a card too busy for more to share it.",
    "neighbours": "A smaller share would put it beside work that may leave too little of the card.",
}
_RLLIB_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "CQL", "MARWIL", "DreamerV3")
"""These work out their own bundles, and refuse `with_resources`."""
_RLLIB_KEYS = {"learner": "num_gpus_per_learner", "env runner": "num_gpus_per_env_runner"}


def amount(units: int) -> str:
    """Writes a share so that Python and a scenario both read it as these units, as in `0.25` or `1/3`."""
    return _FRACTIONS.get(units) or f"{units / WHOLE:g}"


def who(kind: Kind, role: Role | None = None) -> str:
    """Names one holder of a kind, or one worker of its role, as in `learner in a trial of PPO`."""
    name = f"trial of {kind.name}" if kind.name and kind.noun == "trial" else f"{kind.noun} {kind.name}".strip()
    if role and (len(kind.roles) > 1 or (kind.noun == "trial" and role.name != "trainable")):
        return f"{role.name} in {'an' if kind.noun == 'actor' else 'a'} {name}"
    return name


def setting(kind: Kind, role: Role, units: int) -> str:
    """What to write for the role to ask for these units."""
    share = amount(units)
    if kind.noun != "trial":
        return f"num_gpus={share}"
    # RLlib's keys are for the workers that did run, and nothing tells whose an empty bundle was meant to be.
    if role.name == EMPTY_BUNDLE and len(kind.roles) > 1:
        return _in_bundles(kind, role, units)
    asked = [ask.key for ask in kind.holder.asks or () if ask.gpus and ask.fate == "read"]
    keys = [
        key for key in asked if key.startswith("num_gpus") and ("runner" in key or "worker" in key) == _samples(role)
    ]
    if keys or role.name in _RLLIB_KEYS:
        return f"{keys[0] if keys else _RLLIB_KEYS[role.name]}={share}"
    if role.name == TRAIN_WORKER:
        return f'resources_per_worker={{"GPU": {share}}}'
    if kind.name in _RLLIB_ALGORITHMS and role.name == "trainable":  # it learns in its own process
        return f"num_gpus_per_learner={share}"
    if len(kind.bundles) > 1:
        return _in_bundles(kind, role, units)
    if "resources_per_trial" in asked:
        return f"gpu: {share} under resources_per_trial"
    return f'"gpu": {share} in tune.with_resources'


def _in_bundles(kind: Kind, role: Role, units: int) -> str:
    """What to write in a request of several bundles, and in the options of the workers that go into them."""
    bundles = f"bundle{'s' if role.bundles[1:] else ''} {wording.some(map(str, role.bundles))}"
    is_own = role.name in ("trainable", EMPTY_BUNDLE)
    is_left_empty = not units and all(position and len(kind.bundles[position]) == 1 for position in role.bundles)
    edit = f"the request without {bundles}" if is_left_empty else f'"GPU": {amount(units)} in {bundles}'
    return edit + ("" if is_own else f" and num_gpus={amount(units)}")


def _samples(role: Role) -> bool:
    return role.name == "env runner"


def of_role(kind: Kind, role: Role, need: Need, choice: Choice) -> str:
    """The message of one role: its share, and the figures behind that."""
    name, units = who(kind, role), choice.shares[role]
    if need.least is None and need.obstacle:
        return f"No share can be advised for each {name}. {_OBSTACLES[need.obstacle]}"
    if units == role.units:
        said = [f"Keep {_gpus(units)} for each {name}."]
    else:
        said = [f"Ask for {_gpus(units)} for each {name}, in place of {amount(role.units)}."]
    if need.peak and need.least:
        size = format_size(need.cards[0].memory or 0)
        said.append(
            f"{_gpus(need.least)} would hold its peak of {format_size(need.peak)}, context included,"
            f" plus {peaks.MARGIN:.0%}, on a card of {size}."
        )
    elif not need.obstacle or units < role.units:
        said.append("It never opened a context.")
    if need.load is not None:
        said.append(f"It kept a card up to {need.load:.0%} busy.")
    if need.obstacle and need.obstacle != "memory":
        said.append(_OBSTACLES[need.obstacle])
    return " ".join(said)


def _gpus(units: int) -> str:
    return f"{amount(units)} GPU{'s' if units > WHOLE else ''}" if units else "no GPU"


def caveats_of_role(attribution: Attribution, role: Role, need: Need, choice: Choice) -> Iterator[str]:
    """Yields what may be wrong with the figures of a role's memory."""
    if not need.least:
        return
    too_small = [card.id for card in need.too_small if card.memory]
    if too_small:
        yield f"It does not fit on {wording.devices(attribution, too_small)} at all."
    if need.crowded:
        yield f"Other tenants hold part of {wording.devices(attribution, need.crowded)}, so fewer fit there."
    if need.peak * (1 + peaks.MARGIN) > (need.cards[0].memory or 0):
        yield "Even a whole card leaves less than that margin."
    if role in choice.unplaceable:
        yield "It takes more memory than its share, but a larger one would not fit on the cluster beside the rest."
    elif 0 < choice.shares[role] / WHOLE < min(need.peak / (need.cards[0].memory or 1), 1):
        yield "It takes more memory than its share."
    if need.depends_on:
        lowest = format_size(min(workers.peak for workers in role.measured if workers.peak))
        yield (
            f"The peak depends on the config: it is {format_size(need.peak)} with {', '.join(need.depends_on)}, and"
            f" as low as {lowest} with others. Values that were not tried may need more."
        )
    if peaks.may_be_higher(attribution, role.measured):
        yield _MAY_BE_HIGHER
    if attribution.evidence.gpus == "simulated":
        yield SIMULATED


def of_job(kinds: Sequence[Kind], needs: Mapping[Role, Need], choice: Choice) -> str:
    """The message of the whole job: what to change, and what comes of it. Without a change, it says why."""
    changed = _changed(kinds, choice)
    if not changed:
        return f"Keep the requests. {_why_not(kinds, needs, choice)}"
    is_one_kind = len(changed) > 1 and all(kind is changed[0][0] for kind, _ in changed)
    edits = []
    for kind, role in changed[:_MOST_CHANGES]:
        edit, reason = setting(kind, role, choice.shares[role]), _because(role, needs[role], choice)
        if role.name == EMPTY_BUNDLE:
            edits.append(f"{edit}{'' if is_one_kind else f' for each {who(kind)}'} ({reason})")
        else:
            edits.append(f"{edit} for each {role.name if is_one_kind else who(kind, role)} ({reason})")
    more = [f"{len(changed) - _MOST_CHANGES:,} more (--json)"] if changed[_MOST_CHANGES:] else []
    opening = f"In each {who(changed[0][0])}, write" if is_one_kind else "Write"
    return f"{opening} {wording.some(edits + more, most=None)}. {_outcome(kinds, choice)}".strip()


def _changed(kinds: Sequence[Kind], choice: Choice) -> list[tuple[Kind, Role]]:
    """The roles with a new share. Those that need more come first, and then those of the kinds with most holders."""
    changed = [(kind, role) for kind in kinds for role in kind.roles if choice.shares[role] != role.units]
    return sorted(changed, key=lambda pair: (choice.shares[pair[1]] < pair[1].units, -len(pair[0].attempts)))


def _because(role: Role, need: Need, choice: Choice) -> str:
    now = f"now {amount(role.units)}"
    if choice.shares[role] > role.units:
        return f"{now}, too little for its {format_size(need.peak)}"
    if not need.least:
        return f"{now}, never used"
    if choice.shares[role] >= WHOLE:
        return f"{now}, of which it uses {amount(max(need.least, WHOLE))}"
    return f"{now}; {format_size(need.peak)}, {need.load or 0:.0%} busy"


def _outcome(kinds: Sequence[Kind], choice: Choice) -> str:
    """How many would run at once, and for how long."""
    moved = [kind for kind in kinds if choice.at_once[kind] != kind.at_once]
    if not moved:
        return ""
    counts = [_counted(choice.at_once[kind], kind, kinds) for kind in moved[:_MOST_CHANGES]]
    text = f"Then {wording.some(counts, most=None)} would run at once" + (
        "" if moved[1:] else f", not {moved[0].at_once:,}"
    )
    limit = next((choice.limited_by[kind] for kind in moved if choice.limited_by.get(kind, "GPU") != "GPU"), None)
    if limit:
        text += f" (limited by {_resource(limit)})"
    if choice.predicted is None or choice.recorded is None:
        return f"{text}."
    taking_turns = [kind for kind in kinds if kind.takes_turns and kind.bundles]
    nouns = {kind.noun for kind in taking_turns}
    work = (
        f"the {wording.counted(sum(kind.started for kind in taking_turns), *nouns)}" if len(nouns) == 1 else "the work"
    )
    predicted, recorded = format_duration(choice.predicted), format_duration(choice.recorded)
    return f"{text}, and {work} would take about {predicted}, not {recorded}."


def _counted(count: int, kind: Kind, kinds: Sequence[Kind]) -> str:
    is_alone = all(other is kind or other.noun != kind.noun for other in kinds)
    return wording.counted(count, kind.noun) + ("" if is_alone or not kind.name else f" of {kind.name}")


def _resource(name: str) -> str:
    return {"CPU": "CPUs", "GPU": "GPUs"}.get(name, name)


def _why_not(kinds: Sequence[Kind], needs: Mapping[Role, Need], choice: Choice) -> str:
    for kind, limit in choice.limited_by.items():
        if limit != "GPU":
            what = limit if limit == limits.SETTING else f"its {_resource(limit)}"
            return f"No smaller share of a GPU would help: each {who(kind)} waits for {what}."
    if not choice.has_waited:
        return "No work is known to have waited for a GPU, so smaller shares would gain nothing."
    for kind in choice.limited_by or kinds:
        for role in kind.roles:
            obstacle = needs[role].obstacle
            if obstacle:
                return f"Each {who(kind, role)} keeps {_gpus(role.units)}. {_OBSTACLES[obstacle]}"
    return "No smaller shares were found that are safe, and save much time."


def _had_several_cards(kind: Kind) -> bool:
    """Whether one holder's workers were on different cards. With smaller shares they may meet on one."""
    attempt = kind.attempts[0]
    return len(attempt.workers) > 1 and len(attempt.assigned) > 1


def caveats_of_job(
    attribution: Attribution, kinds: Sequence[Kind], needs: Mapping[Role, Need], room: Room, choice: Choice
) -> Iterator[str]:
    """Yields what may be wrong with the changes, in brief and the gravest first. It may repeat itself."""
    changed = _changed(kinds, choice)
    shared = [(kind, role) for kind, role in changed if 0 < choice.shares[role] < min(role.units, WHOLE)]
    sized = [role for _, role in changed if 0 < choice.shares[role] < WHOLE or choice.shares[role] > role.units]
    if any(not needs[role].least for _, role in changed):
        yield "If it was meant to use the GPU, mend that instead."
    if sized and attribution.evidence.gpus == "simulated":
        yield SIMULATED
    for role in sized:
        depends_on = needs[role].depends_on
        if depends_on:
            yield f"The peak is that with {wording.some(depends_on)}; other values may need more."
    if any(peaks.may_be_higher(attribution, role.measured) for role in sized):
        yield _MAY_BE_HIGHER
    workers = sum(kind.at_once for kind, _ in shared if kind.noun != "trial")
    if workers > 1 or any(map(_had_several_cards, dict.fromkeys(kind for kind, _ in shared))):
        yield "Not if they are NCCL ranks of one group, which need a card each."
    if any(
        kind.name in _RLLIB_ALGORITHMS and not kind.holder.asks and role.name != "learner" for kind, role in changed
    ):
        yield "On RLlib's old API stack, the learning process's key is num_gpus."
    if shared and attribution.evidence.scenario.expect.get("distinct_devices"):
        yield "`distinct_devices` is expected, and needs a card for each."
    more = [kind for kind in kinds if choice.at_once[kind] > kind.at_once]
    if more and not room.knows_cpus:
        yield "That is if CPUs allow."
    if any(kind.noun != "trial" and not kind.unstarted for kind in more):
        yield "That is if the job asks for so many at a time."
    if more and room.can_grow:
        yield "That is without more nodes from the autoscaler."
