"""Judges a cluster that is already running, from outside: with no probe, no journal, and no change to its jobs.

`inspect` is what the command of that name calls, and the Tune callback (`callback.py`) is built from the same parts.
The unit of observation is a look: one reading of Ray's books (which worker holds which GPU), of NVML and of /proc.

- Taking looks: `cluster` takes one, with a `surveyor` on each node, and `series` decides when to take the next.
- Making evidence: `recorder` adds up the looks. `hosts` names machines and cards, `containers` tells whose each
  process on a card is, and `assignments` follows the work from look to look. `readings` keeps Ray's books,
  and `usage` how busy the cards are.
- Saying how things stand meanwhile: `monitor` judges what is recent, as often as `pace` allows. `tally` carries the
  account of GPU time forward, and `told` knows which findings are news.
- Saving it: `store` keeps the evidence on the disk, with an `archive` of what `--follow` no longer has in memory.
  `destination` chooses the callback's folder.
- `experiment` adds Tune's own account of its trials, for the callback.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import api
from placement_checks.attribution import Attribution
from placement_checks.checks.account import accounts_of
from placement_checks.evidence import files, writing
from placement_checks.evidence.books import RayJob
from placement_checks.inspection.cluster import InspectedCluster
from placement_checks.inspection.monitor import Monitor, Status
from placement_checks.inspection.series import FOLLOWING_INTERVAL, Series, sleep
from placement_checks.inspection.store import Store
from placement_checks.inspection.tally import Tally
from placement_checks.report.cards import CardUse, jobs_among, uses
from placement_checks.run.cluster import surroundings
from placement_checks.run.signals import interrupts, other_signals
from placement_checks.scenario.loading import read_expect


@dataclass(frozen=True)
class Inspected(api.Judged):
    """The verdict of `inspect`, with the path of its evidence."""

    cards: tuple[CardUse, ...] = ()
    """Who was on each card at the last look."""
    jobs: tuple[RayJob, ...] = ()
    """The jobs that were on a card then, or waited."""


def inspect(
    address: str | None = None,
    *,
    duration: float = 0,
    out: Path = api.DEFAULT_OUT,
    on_look: Callable[[Status], None] = lambda _: None,
    expect: Mapping[str, Any] | None = None,
) -> Inspected:
    """Look at a running cluster once, or for `duration` seconds, and judge what was seen.

    Ctrl-C, or another signal that would end the process, ends the looking, and what was seen until then is saved and
    judged. If that cuts a finite `duration` short, it cannot pass. Raises `HarnessError` if the cluster cannot be
    looked at. `expect` is as in a scenario. While the looks go on, `on_look` gets how things stand after each, or less
    often where that is costly.
    """
    checks = read_expect(expect) if expect else {}
    writing.require_folder(Path(out))
    with contextlib.closing(InspectedCluster(address)) as cluster:
        series = Series(cluster, expect=checks)
        with interrupts.held(), other_signals.as_termination():
            store = Store(Path(out), "inspect", say=surroundings.tell)
            if duration:
                _keep_looking(series, duration, store, on_look)
            else:
                with contextlib.suppress(KeyboardInterrupt):
                    series = series.confirmed()
            interrupts.forget()
            if series.recorder.unsettled:  # settling can take seconds
                store.save_on_the_way(lambda: series.evidence, at_once=True)
            with contextlib.suppress(KeyboardInterrupt):
                series.settle()
            judged = store.save(lambda: series.evidence, is_last=True)
            saved = files.load(judged.evidence)  # whose secrets are masked
            attribution, last_look = Attribution(saved), series.recorder.last_whole_look
            spent = Tally().spent(accounts_of(attribution), last_look) if duration else {}
            cards = uses(attribution, last_look, spent)
            inspected = Inspected(judged.result, judged.evidence, cards, jobs_among(saved, cards))
            interrupts.forget()
    return inspected


def _keep_looking(series: Series, duration: float, store: Store, on_look: Callable[[Status], None]) -> None:
    """Looks and saves until `duration` is over, the cluster is gone, or the user stops it."""
    until = time.monotonic() + duration
    monitor = Monitor(series, store if math.isinf(duration) else None)
    try:
        while True:
            looked_at = time.monotonic()
            left = until - looked_at
            if left <= 0:
                return
            store.save_on_the_way(lambda: series.evidence)
            monitor.update(on_look)
            interval = FOLLOWING_INTERVAL if math.isinf(left) else series.interval
            sleep(max(looked_at + min(interval, left) - time.monotonic(), 0))  # a longer pause would cut the contexts
            if not series.look(is_last=left <= interval):
                return
    except (KeyboardInterrupt, BrokenPipeError):  # the latter once nobody reads what `on_look` prints
        if math.isfinite(duration):
            series.recorder.stopped_early(left=max(until - time.monotonic(), 0))
    except BaseException:  # such as the `SystemExit` of a signal handler of the caller's own
        store.save_on_the_way(lambda: series.evidence, at_once=True)
        raise
