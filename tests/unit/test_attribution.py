"""Properties of the attribution, over seeded runs on a coarse clock, so that boundaries often coincide."""

import itertools
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation
from placement_checks.attribution.pieces import Cutter
from placement_checks.attribution.tolerances import RELEASE_GRACE
from tests.unit.records import Run, attempt, card, gpu

SEEDS = range(200)
OFFERED = 5
"""Of the cards; one more belongs to somebody else."""


def plain_trial(run, dice, name, own, start):
    run.trial(name, [own], start=start, end=start + dice.randint(1, 6))


def reused_actor(run, dice, name, own, start):
    work, pause = run.work([own], uses=[], start=start, end=start + 12), dice.choice([0, 2])
    run.holder(f"{name}a", attempt(work, start, start + 4, kept_until=start + 4 + pause))
    run.holder(f"{name}b", attempt(work, start + 4 + pause, start + 10, kept_until=dice.choice([None, start + 12])))
    run.use(work, own, start + 1, start + 12, allocations=(start + 1, start + 8))


def retried_trial(run, dice, name, own, start):
    first = run.work([own], uses=dice.choice([[], [own]]), start=start, end=start + 3)
    second = run.work([own], start=start + dice.randint(3, 5), end=start + 8)
    run.holder(name, attempt(first, ending="failed", error="OSError"), attempt(second))


def tasks_in_idle_workers(run, dice, name, own, start):
    trial = run.trial(name, start=start, end=start + 10, holder={"bundles": ({"CPU": 1}, {"GPU": 1})})
    first = run.child(trial, [own], kind="task", uses=[], start=start + 1, end=start + 3)
    process = dice.choice([first.process, None])
    second = run.child(trial, [own], kind="task", uses=[], process=process, start=start + 3, end=start + 6)
    run.use(first, own, start + dice.randint(1, 3), start + dice.randint(6, 19), allocations=(start + 2, start + 4))
    if process is None:
        run.use(second, own, start + 4, start + 11)
    run.child(trial, kind="task", start=start + 2, end=start + 4)


def child_that_outlives_its_parent(run, dice, name, own, start):
    parent = run.trial(name, [own], start=start, end=start + 4)
    run.use(run.subprocess(parent, start=start + 1, end=start + 12), own, start + 2, start + dice.randint(3, 12))


def actor_that_outlives_its_launcher(run, dice, name, own, start):
    launcher = run.work(kind="task", role="launcher", start=start, end=start + 1)
    run.actor(name, [own], parent=launcher.id, start=start + dice.randint(1, 2), end=start + 20)


def actors_in_one_slot(run, dice, name, own, start):
    run.exits(run.actor(f"{name}-0", [own], start=start, end=start + 6), start + 3)
    run.actor(f"{name}-1", [own], start=start + dice.randint(3, 6), end=start + 14)


STORIES = (
    plain_trial,
    reused_actor,
    retried_trial,
    tasks_in_idle_workers,
    child_that_outlives_its_parent,
    actor_that_outlives_its_launcher,
    actors_in_one_slot,
)


def healthy_run(dice):
    """Each story has a card to itself, and other tenants come and go."""
    run = Run([*map(card, range(OFFERED)), card(OFFERED, offered=False)])
    run.driver()
    witness, *others = dice.sample(range(OFFERED), dice.randint(2, OFFERED))
    run.trial("witness", [witness], end=29)  # so that two holders are always seen at once
    for own in others:
        dice.choice(STORIES)(run, dice, f"holder{own}", own, dice.randint(1, 5))
    run.use(run.process("Xorg", origin="before"), dice.randrange(OFFERED), 0, 30, still_open=True)
    run.use(run.process("neighbour", origin="unknown"), OFFERED, dice.randint(0, 9), dice.randint(9, 30))
    return run


def plant(run, dice):
    """A context anywhere, at any time, in a process of the run or in an unknown one."""
    own = [process.id for process in run.processes.values() if process.origin == "run"]
    process = dice.choice(own) if dice.random() < 0.9 else run.process(origin="unknown")
    assigned = [slot for work in run.assignments if work.process == process for slot in work.slots]
    index = dice.choice(assigned) if assigned and dice.random() < 0.6 else dice.randrange(OFFERED)
    start = dice.randint(0, 25)
    run.use(process, index, start, start + dice.choice([0, 0, 1, 4, 15, 40]), doubtful=dice.random() < 0.1)
    return run.contexts[-1]


def is_faulty(run, context):
    """By rules too plain to be wrong, which know nothing of pieces."""
    rightful = [it for it in run.assignments if it.process == context.process and context.device in it.assigned]
    if context.doubtful or not any(
        (it.start <= context.start or it.kind == "subprocess") and context.start <= it.end + 1 for it in rightful
    ):
        return True
    roots = {work.root for work in rightful}
    ends = [max(it.end, it.kept_until or 0) for holder in run.holders for it in holder.attempts if it.root in roots]
    return context.end > max(ends) + RELEASE_GRACE and run.processes[context.process].exit_began is None


def test_healthy_runs_pass_and_have_every_harmless_relation():
    relations = set()
    for seed in SEEDS:
        run = healthy_run(random.Random(seed))
        assert run.judged().verdict == "pass", seed
        relations |= {piece.relation for piece in Attribution(run.evidence()).pieces}
    assert relations == {Relation.ASSIGNED, Relation.IDLE, Relation.LINGERING, Relation.TENANT}


def test_the_pieces_cover_each_context_exactly():
    relations = set()
    for seed in SEEDS:
        run = healthy_run(dice := random.Random(seed))
        for _ in range(6):
            plant(run, dice)
        cut = defaultdict(list)
        for piece in Attribution(run.evidence()).pieces:
            cut[id(piece.context)].append(piece)
            relations.add(piece.relation)
        for context in run.contexts:
            pieces = cut.pop(id(context))
            assert (pieces[0].start, pieces[-1].end) == (context.start, context.end), seed
            assert all(one.start <= one.end == next_.start < next_.end for one, next_ in itertools.pairwise(pieces))
        assert not cut
    assert relations == set(Relation)


def test_the_short_cut_gives_the_pieces_that_cutting_does(monkeypatch):
    def described(evidence):
        attribution = Attribution(evidence)
        owners = [attribution, *attribution.work, *attribution.attempts]
        return [[repr(replace(it, work=it.work and it.work.assignment.id)) for it in owner.pieces] for owner in owners]

    for seed in SEEDS[:60]:
        run = healthy_run(dice := random.Random(seed))
        for _ in range(6):
            plant(run, dice)
        with monkeypatch.context() as patch:
            patch.setattr(Cutter, "_uncut", lambda *_: None)
            cut = described(run.evidence())
        assert described(run.evidence()) == cut, seed


def test_a_faulty_piece_never_leaves_a_pass():
    faulty = 0
    for seed in range(5 * len(SEEDS)):
        run = healthy_run(dice := random.Random(seed))
        context = plant(run, dice)
        if is_faulty(run, context):
            faulty += 1
            assert run.judged().verdict != "pass", (seed, context)
    assert 0.5 < faulty / (5 * len(SEEDS)) < 0.95


@pytest.mark.parametrize("fault", ["another card", "no holder", "too long"])
def test_every_context_of_a_healthy_run_is_judged(fault):
    for seed in SEEDS[:40]:
        run = healthy_run(random.Random(seed))
        healthy = list(run.contexts)
        for position, context in enumerate(healthy):
            if run.processes[context.process].origin == "run":
                changes = {
                    "another card": {"device": gpu(OFFERED)},
                    "no holder": {"process": run.process(origin="unknown")},
                    "too long": {"end": 200},
                }
                run.contexts = [*healthy[:position], replace(context, **changes[fault]), *healthy[position + 1 :]]
                assert run.judged().verdict != "pass", (seed, context)
