"""Seeded random records, on a coarse clock so that boundaries and instants coincide often."""

import itertools
import random
from dataclasses import replace

from placement_checks.checks.judge import judge
from placement_checks.units import MIB
from tests.unit.records import Run, gpu, reading

SEEDS = range(150)
EXPECT = {
    "memory_within_share": True,
    "max_memory": 800 * MIB,
    "max_context_overhead": 400 * MIB,
    "on_device": {"a": {"model": "V100"}},
    "together": ["a"],
    "apart": ["a", "b"],
}
WITHOUT_USE = {"request_honoured", "scheduled", "completed", "within_capacity"}


def random_run(seed):
    dice = random.Random(seed)
    run = Run(4, **EXPECT)
    for number in range(dice.randint(2, 4)):
        start, own = dice.randint(0, 4), dice.randrange(4)
        end = start + dice.randint(1, 5)
        reserved = dice.choice([1, 1, 0.5, 0.6])
        work = run.actor(f"{dice.choice('ab')}-{number}", [own], uses=[], start=start, end=end, reserved=reserved)
        if dice.random() < 0.9:
            first = dice.randint(start, end)
            run.use(work, own if dice.random() < 0.8 else dice.randrange(4), first, first + dice.choice([0, 1, 3]))
        if dice.random() < 0.2:
            run.read(work, reading(dice.uniform(start, end), dice.sample(range(4), dice.randint(0, 2))))
    return run


def verdicts(evidence):
    return {check.name: check.verdict for check in judge(evidence).checks}


def devices_at(run, work, moment):
    """`moment` is never a boundary."""
    if not work.start < moment < work.end:
        return set()
    latest = [it for it in run.processes[work.process].readings if it.at < moment][-1]
    devices = {*work.assigned, *(latest.visible if len(latest.visible) == 1 else ())}
    for context in run.contexts:
        first = min(context.start, work.end - 2e-6)
        if context.process == work.process and first < moment < max(context.end, first + 2e-6):
            devices.add(context.device)
    return devices


def distinct_by_brute_force(run):
    times = [*range(10), *(it.at for process in run.processes.values() for it in process.readings)]
    moments = [time + nudge for time in times for nudge in (-1e-6, 1e-6)]
    pairs = [
        (one, other)
        for one, other in itertools.combinations(run.assignments, 2)
        if max(one.reserved, other.reserved) >= 1 and one.start < other.end and other.start < one.end
    ]
    if any(devices_at(run, one, at) & devices_at(run, other, at) for one, other in pairs for at in moments):
        return "fail"
    seen = {context.process for context in run.contexts}
    if any({one.process, other.process} <= seen for one, other in pairs):
        return "pass"
    return "inconclusive" if pairs else "not_applicable"


def test_distinct_devices_agrees_with_brute_force():
    runs = [random_run(seed) for seed in SEEDS]
    expected = [distinct_by_brute_force(run) for run in runs]
    assert [run.verdict("distinct_devices") for run in runs] == expected
    assert set(expected) == {"pass", "fail", "inconclusive", "not_applicable"}


def test_within_capacity_agrees_with_brute_force():
    for run in map(random_run, SEEDS):
        loads = (
            sum(it.reserved for it in run.assignments if gpu(index) in it.assigned and it.start <= at < it.end)
            for index in range(4)
            for at in range(10)
        )
        assert run.verdict("within_capacity") == ("fail" if max(loads) > 1 else "pass")


def test_a_gap_only_ever_makes_a_check_inconclusive():
    for seed in SEEDS:
        run = random_run(seed)
        before = verdicts(run.evidence())
        run.gap(seed % 8, seed % 8 + seed % 3)
        for name, verdict in verdicts(run.evidence()).items():
            seen_to_fail = before[name] == "fail" and name != "reserved_gpus_used"
            assert verdict in ({"fail"} if seen_to_fail else {before[name], "inconclusive"}), (seed, name)


def test_without_sure_contexts_nothing_that_needs_use_passes():
    for evidence in (random_run(seed).evidence() for seed in SEEDS):
        for contexts in ((), tuple(replace(context, doubtful=True) for context in evidence.contexts)):
            result = judge(replace(evidence, contexts=contexts))
            assert result.verdict != "pass"
            assert {it.name for it in result.checks if it.verdict == "pass"} <= {*WITHOUT_USE, "no_unreserved_use"}


def test_the_order_of_the_record_does_not_matter():
    for evidence in (random_run(seed).evidence() for seed in SEEDS):
        lists = ("devices", "holders", "processes", "assignments", "contexts")
        assert verdicts(replace(evidence, **{it: getattr(evidence, it)[::-1] for it in lists})) == verdicts(evidence)
