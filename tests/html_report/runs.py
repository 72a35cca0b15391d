"""Records that stretch a page."""

import random
from dataclasses import replace

from placement_checks.checks.result import Waiting
from placement_checks.evidence.usage import TICK, PlacedGroup, Queued, Trace, spelt
from placement_checks.units import GIB
from tests.unit.records import Run, card, gpu, overwritten_mask

HOSTILE = "</title></svg><img src=x onerror=alert(1)><script>a()</script>\"' `b` {{7*7}} &amp; \x00\x07\u202e\ud800"
HOSTILE_AS_SHOWN = HOSTILE[:-4] + r"\x00\x07\u202e\ud800"


def sweep(trials, cards=8, strays_every=None):
    """Whole-GPU trials in waves. Now and then one uses its neighbour's card."""
    run = Run(cards)
    for number in range(trials):
        wave, index = divmod(number, cards)
        strays = strays_every and number % strays_every == strays_every - 1
        uses = [(index + 1) % cards if strays else index]
        run.trial(f"PPO_{number:05}", [index], uses=uses, start=wave * 10, end=wave * 10 + 9, mib=500 + number)
    return replace(run.evidence(), duration=trials / cards * 10)


def trace(work, index, start, *runs):
    """The levels of some work or, with None, of the whole card. Each run is (seconds, level)."""
    levels = "".join(spelt(level, round(seconds / TICK)) for seconds, level in runs)
    return Trace(device=gpu(index), process=work and work.process, start=start, levels=levels)


def wasteful(**expect):
    """Two halves share card 0, and `lazy` idles from 6 s to 26 s. On card 1 nothing is known. A group stays empty."""
    run = Run(3, **expect)
    alike = {"uses": [], "start": 1, "end": 29, "job": "01000000"}
    keen = run.trial("keen", [0], reserved=0.5, holder={"config": ("loader=fast",)}, **alike)
    lazy = run.trial("lazy", [0], reserved=0.5, holder={"config": ("loader=slow",)}, **alike)
    blind = run.trial("blind", [1], holder={"config": ("loader=fast",)}, **alike)
    run.use(keen, 0, 2, 29, mib=4096), run.use(lazy, 0, 2, 29, mib=2048), run.use(blind, 1, 2, 29, memory=())
    return replace(
        run.evidence(),
        utilisation=(trace(keen, 0, 2, (27, 50)), trace(lazy, 0, 2, (4, 30), (20, 0), (3, 30))),
        placed_groups=(PlacedGroup(id="0123456789ab01000000", name="spare", gpus=1, start=1, end=29),),
        queued=(Queued(start=6, end=26, short_of=("GPU",)),),
    )


def wait(name="Model", reason="held_by_actor", **fields):
    usual = {"kind": "actor", "asks": {"GPU": 1}, "wants": "1 GPU", "why": "No GPU is free.", "remedy": "End it."}
    return Waiting(name=name, reason=reason, **usual | {"waited": 20, "until": 26, "held_by": ("lazy",)} | fields)


def borrowing(**expect):
    """An engine without a reservation runs on the card of a rank."""
    run = Run(**expect)
    run.actor("Rank-0", [0])
    run.actor("Engine-0", [], uses=[0], start=2, end=8)
    return run.evidence()


LULL, SPIKE = (40_000, 43_600), 60_000


def flickering_day(cards=8):
    """A day in which each level lasts for seconds. The first card has one idle hour, and one spike of memory."""
    run, chance, traces = Run(cards), random.Random(0), []
    for index in range(cards):
        work = run.actor(f"server-{index}", [index], uses=[], start=0, end=86_400)
        sizes = [(at, chance.randrange(5 * GIB, 6 * GIB)) for at in range(0, 86_400, 20)]
        runs = [(4, chance.randrange(20, 105, 5) if number % 2 else 0) for number in range(21_600)]
        if index == 0:
            sizes = sorted([*sizes, (SPIKE + 1, 15 * GIB), (SPIKE + 1.25, 5 * GIB)])
            runs[LULL[0] // 4 : LULL[1] // 4] = [(LULL[1] - LULL[0], 0)]
        run.use(work, index, 0, 86_400, memory=tuple(sizes))
        traces.append(trace(work, index, 0, *runs))
    return replace(run.evidence(), duration=86_400, utilisation=tuple(traces))


def everything():
    """Two hosts, with a collision, a gap, a stranger, a tenant, a lingering context and a trial over its share."""
    run = overwritten_mask(memory_within_share=True)
    run.devices += [replace(card(index), host="other", index=index - 2) for index in (2, 3)]
    run.trial("small", [2], reserved=0.25, start=2, end=12)
    large = run.trial("large", [2], reserved=0.25, mib=6000, start=3, end=14)
    run.use(run.subprocess(large, start=4, end=28), 2, 5, 28)
    run.use(run.process("miner", origin="unknown"), 1, 4, 16)
    run.use(run.process("Xorg", origin="before"), 3, 0, 30)
    run.gap(18, 24, index=0)
    return run.evidence()


def hostile():
    run = Run([card(0, name=HOSTILE), replace(card(1), host=HOSTILE)])
    run.trial(
        HOSTILE, [0], role=HOSTILE, job=HOSTILE, holder={"status": "failed", "error": HOSTILE, "config": (HOSTILE,)}
    )
    run.trial("x" * 300, [1], uses=[0])
    run.use(run.process(HOSTILE, origin="unknown"), 0)
    run.gap(20, 30)
    run.gaps[0] = replace(run.gaps[0], reason=HOSTILE)
    evidence = run.evidence()
    subject = replace(evidence.scenario, name=HOSTILE, path=HOSTILE)
    evidence = replace(
        evidence,
        utilisation=(trace(run.assignments[0], 0, 2, (6, 50)),),
        placed_groups=(PlacedGroup(id="group", name=HOSTILE, gpus=1, start=0, end=30),),
        queued=(Queued(start=1, end=9, short_of=(HOSTILE,)),),
    )
    return replace(evidence, scenario=subject, started=HOSTILE, versions={"ray": "2.61.0", HOSTILE: HOSTILE})
