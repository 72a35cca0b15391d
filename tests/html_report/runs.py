"""Records that stretch a page."""

from dataclasses import replace

from tests.unit.records import Run, card, overwritten_mask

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
    run.trial(HOSTILE, [0], role=HOSTILE, holder={"status": "failed", "error": HOSTILE})
    run.trial("x" * 300, [1], uses=[0])
    run.use(run.process(HOSTILE, origin="unknown"), 0)
    run.gap()
    run.gaps[0] = replace(run.gaps[0], reason=HOSTILE)
    evidence = run.evidence()
    subject = replace(evidence.scenario, name=HOSTILE, path=HOSTILE)
    return replace(evidence, scenario=subject, started=HOSTILE, versions={"ray": "2.61.0", HOSTILE: HOSTILE})
