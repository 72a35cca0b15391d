"""Advises one set of requests for a whole job, and says how long its work would then take. No verdict rests on it.

- `kinds` sorts the holders into kinds, and their workers into roles.
- `peaks` and `loads` measure a role's memory, and how busy it keeps a card.
- `needs` finds the shares that are safe for each role.
- `room` says what fits on the cluster, and `limits` how many trials Tune lets run at once.
- `turns` prepares the recorded attempts for `replay`, which plays them again under other requests.
- `choice` picks the shares, and `words` says what to write.

Only GPUs are advised on. How much of its CPUs work uses is not measured, so fewer might only slow it down.
"""

from collections.abc import Sequence

from placement_checks.attribution import Attribution
from placement_checks.checks.advice import peaks, words
from placement_checks.checks.advice.choice import Choice, Chooser
from placement_checks.checks.advice.kinds import Kind, Role, kinds_of
from placement_checks.checks.advice.needs import Need, needs_of
from placement_checks.checks.advice.room import Room
from placement_checks.checks.result import Advice, AdvisedRequest, JobAdvice
from placement_checks.fitting.packing import WHOLE


def advise(attribution: Attribution) -> tuple[tuple[Advice, ...], JobAdvice | None]:
    """Returns the advice for each role that reserved or used a GPU, and that for the job. The two agree."""
    kinds = kinds_of(attribution)
    if not any(kind.roles for kind in kinds):
        return (), None
    room = Room(attribution, kinds)
    needs = needs_of(attribution, kinds, room)
    choice = Chooser(attribution, kinds, needs, room).choose()
    of_roles = tuple(_of_role(attribution, kind, role, needs[role], choice) for kind in kinds for role in kind.roles)
    return of_roles, JobAdvice(
        has_changes=any(units != role.units for role, units in choice.shares.items()),
        requests=_requests(kinds, choice),
        recorded=None if choice.recorded is None else round(choice.recorded, 1),
        predicted=None if choice.predicted is None else round(choice.predicted, 1),
        simulated=attribution.evidence.gpus == "simulated",
        message=words.of_job(kinds, needs, choice),
        caveats=tuple(dict.fromkeys(words.caveats_of_job(attribution, kinds, needs, room, choice))),
    )


def _of_role(attribution: Attribution, kind: Kind, role: Role, need: Need, choice: Choice) -> Advice:
    is_known, units = need.least is not None, choice.shares[role]
    return Advice(
        name=kind.name,
        kind=kind.noun,
        role=role.name,
        reserved=role.units / WHOLE,
        peak=need.peak or None,
        margin=peaks.MARGIN,
        card=need.cards[0].memory if need.cards and need.peak else None,
        least_share=None if need.least is None else need.least / WHOLE,
        utilisation=None if need.load is None else round(need.load * 100),
        share=units / WHOLE if is_known else None,
        setting=words.setting(kind, role, units) if units != role.units else None,
        at_once=choice.at_once[kind] if is_known else None,
        depends_on=need.depends_on,
        simulated=attribution.evidence.gpus == "simulated",
        message=words.of_role(kind, role, need, choice),
        caveats=tuple(words.caveats_of_role(attribution, role, need, choice)),
    )


def _requests(kinds: Sequence[Kind], choice: Choice) -> tuple[AdvisedRequest, ...]:
    return tuple(
        AdvisedRequest(
            name=kind.name,
            kind=kind.noun,
            bundles=tuple(kind.request(choice.shares)),
            at_once=choice.at_once[kind],
            ran_at_once=kind.at_once,
            limited_by=choice.limited_by.get(kind),
        )
        for kind in kinds
        if kind.bundles
    )
