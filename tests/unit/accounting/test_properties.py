"""Seeded random records, on a coarse clock so that boundaries coincide often, and with every sort of overlap."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest

from placement_checks.accounting.model import PARTS
from placement_checks.attribution import Attribution
from placement_checks.checks.account import accounts_of
from placement_checks.checks.judge import judge
from placement_checks.report import json_report
from tests.unit.records import Run

SEEDS = range(300)
CARDS = 3


def levels(dice):
    return "".join(f"{dice.choice('__?ajt')}{dice.randint(1, 6)}" for _ in range(dice.randint(1, 8)))


def random_evidence(seed, **expect):
    dice, run = random.Random(seed), Run(CARDS, **expect)
    for name in "gh"[: dice.randint(0, 2)]:
        start = dice.randint(0, 5)
        gpus, end = dice.choice([0.5, 1, 2]), start + dice.randint(1, 12)
        run.place(name, gpus, start, end, is_tunes=dice.random() < 0.5, smallest=dice.choice([0.5, min(gpus, 1)]))
    for number in range(dice.randint(1, 6)):
        start, cards = dice.randint(0, 12) / 2, dice.sample(range(CARDS), dice.choice([1, 1, 1, 2]))
        share = len(cards) if len(cards) > 1 else dice.choice([1, 1, 0.5, 0.6, 0.3333])
        span = {"start": start, "end": start + dice.randint(0, 16) / 2}
        make = dice.choice([run.trial, run.actor])
        work = make(f"w-{number}", cards, uses=[], reserved=share, group=dice.choice([None, "g", "h"]), **span)
        for user in [work, run.subprocess(work, **span)][: dice.choice([0, 1, 1, 1, 2])]:
            card, opened = dice.choice([*cards, *cards, dice.randrange(CARDS)]), start + dice.randint(0, 4) / 2
            run.use(user, card, opened, opened + dice.randint(0, 8), source=dice.choice(["nvml"] * 4 + ["libcuda"]))
            run.trace(user, card, opened - dice.randint(0, 1) / 2, dice.choice([levels(dice), "t3_2j40"]))
        if dice.random() < 0.2:
            run.exits(work, start + dice.randint(0, 8) / 2)
    for card in range(CARDS):
        if dice.random() < 0.5:
            run.trace(None, card, 0, levels(dice) * 2)
    if dice.random() < 0.2:
        run.use(run.process(origin=dice.choice(["unknown", "before"])), dice.randrange(CARDS), 2, 6)
    if dice.random() < 0.2:
        run.gap(3, 5, dice.choice([None, 0]), kind=dice.choice(["nvml", "unobserved", "shared_row"]))
    run.queue(1, 8, "CPU")
    evidence = replace(run.evidence(), private_ray=True)
    if dice.random() < 0.25:
        with_margins = tuple(replace(it, margins=(0.5, 0.5)) for it in evidence.assignments)
        return replace(evidence, view="outside", shows=(), assignments=with_margins)
    return evidence


def test_the_stretches_cover_each_hold_exactly():
    for seed in SEEDS:
        accounts = accounts_of(Attribution(random_evidence(seed)))
        for hold in accounts.holds:
            stretches = accounts.stretches(hold)
            assert (stretches[0][0], stretches[-1][1]) == (hold.start, hold.end), seed
            assert all(one[0] < one[1] == other[0] < other[1] for one, other in pairwise(stretches)), seed
            assert all((part == "busy") == (0 < level <= 100) for _, _, part, level in stretches), seed


def test_the_parts_add_up_exactly_in_any_order():
    seen = set()
    for seed in SEEDS:
        report = json_report.as_json(judge(random_evidence(seed)), None)
        for entry in filter(None, [*report["gpu_time"], report["account"]]):
            parts = [entry[part] for part in PARTS]
            assert min(parts) >= 0, seed
            assert sum(parts) == sum(reversed(parts)) == entry["reserved"], seed
            seen |= {part for part in PARTS if entry[part]}
    assert seen == set(PARTS)


def test_no_cards_time_is_counted_twice_and_none_is_lost():
    crowded = 0
    for seed in SEEDS:
        evidence = random_evidence(seed)
        accounts = accounts_of(Attribution(evidence))
        for tick in range(-2, 40):
            since, until = tick / 2, tick / 2 + 0.5
            present = [hold for hold in accounts.holds if hold.start <= since < hold.end]
            on_cards = 0
            for device in evidence.devices:
                there = [hold for hold in present if hold.device == device.id]
                booked = sum(hold.share for hold in there)
                assert accounts.times(there, since, until).reserved == pytest.approx(min(booked, 1) / 2), seed
                crowded, on_cards = crowded + (booked > 1), on_cards + min(booked, 1)
            wanted = min(on_cards + sum(hold.share for hold in present if hold.device is None), CARDS)
            counted = sum(entry.times.reserved for entry in accounts.by_owner(since, until))
            assert counted == pytest.approx(wanted / 2), seed
    assert crowded


def test_a_group_and_its_workers_hold_what_the_group_has():
    for seed in SEEDS:
        evidence = random_evidence(seed)
        holds = accounts_of(Attribution(evidence)).holds
        for group in evidence.placed_groups:
            for at in (tick / 2 for tick in range(2 * group.start, 2 * group.end)):
                present = [hold for hold in holds if hold.group == group and hold.start <= at < hold.end]
                workers = sum(hold.share for hold in present if hold.work or hold.beside)
                assert sum(hold.share for hold in present) == pytest.approx(max(group.gpus, workers)), seed


def test_reserved_and_unreserved_time_are_all_the_time_of_the_cards():
    for seed in SEEDS:
        account = judge(replace(random_evidence(seed), utilisation=())).account
        if account:
            assert account.times.reserved + account.unreserved == pytest.approx(CARDS * account.seconds), seed
            assert 0 <= account.waited_beside_idle <= 7 + 1e-9, seed


def test_the_short_cut_gives_what_the_long_way_does():
    taken = 0
    for seed in SEEDS:
        accounts = accounts_of(Attribution(random_evidence(seed)))
        taken += accounts.activity._is_plain
        quickly = accounts.by_owner()
        accounts.activity._is_plain = False
        for quick, slow in zip(quickly, accounts.by_owner(), strict=True):
            assert quick.times == pytest.approx(slow.times), seed
    assert taken


@pytest.mark.parametrize("expect", [{"max_idle": 4.0}, {"min_busy": 0.2}])
def test_losing_a_trace_makes_neither_a_pass_nor_a_failure(expect):
    def verdict(evidence):
        return next(check.verdict for check in judge(evidence).checks if check.name in expect)

    seen = set()
    for seed in SEEDS:
        whole = random_evidence(seed, **expect)
        whole = replace(whole, utilisation=tuple(it for it in whole.utilisation if it.process))
        seen.add(before := verdict(whole))
        for lost in whole.utilisation if whole.view == "inside" else ():
            rest = tuple(it for it in whole.utilisation if it is not lost)
            assert verdict(replace(whole, utilisation=rest)) in (before, "inconclusive"), seed
    assert {"pass", "fail", "inconclusive"} <= seen
