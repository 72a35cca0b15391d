"""Judges a cluster that is already running, from outside: `cluster` takes looks, and `history` makes them evidence."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import api
from placement_checks.evidence import files
from placement_checks.inspection.cluster import Cluster
from placement_checks.inspection.series import FOLLOWING_INTERVAL, INTERVAL, Series, save, sleep
from placement_checks.report import artifacts
from placement_checks.report.cards import CardUse
from placement_checks.run import interrupts
from placement_checks.scenario.loading import read_expect


@dataclass(frozen=True)
class Inspected(api.Judged):
    cards: tuple[CardUse, ...] = ()
    """Who was on each card at the last look."""


def inspect(
    address: str | None = None,
    *,
    duration: float = 0,
    out: Path = api.DEFAULT_OUT,
    on_look: Callable[[Series], None] = lambda _: None,
    expect: Mapping[str, Any] | None = None,
) -> Inspected:
    """Look at a running cluster once, or for `duration` seconds, and judge what was seen.

    Ctrl-C, SIGTERM or SIGHUP ends the looking, and what was seen until then is saved and judged. If that cuts a finite
    `duration` short, it cannot pass. Raises `HarnessError` if the cluster cannot be looked at. `expect` is as in a
    scenario.
    """
    checks = read_expect(expect) if expect else {}
    with contextlib.closing(Cluster(address)) as cluster:
        series = Series(cluster, expect=checks)
        with interrupts.held(), _hang_up_as_termination():
            folder = artifacts.new_folder(Path(out), "inspect")  # now, so that a bad one costs no hour of looking
            if duration:
                _keep_looking(series, duration, on_look)
            else:
                with contextlib.suppress(KeyboardInterrupt):
                    series = series.confirmed()
            interrupts.forget()
            with contextlib.suppress(KeyboardInterrupt):
                series.settle()
            judged = save(series.evidence, folder)
            interrupts.forget()
    return Inspected(judged.result, judged.evidence, series.cards(files.load(judged.evidence)))


def _keep_looking(series: Series, duration: float, on_look: Callable[[Series], None]) -> None:
    until = time.monotonic() + duration
    try:
        while (left := until - time.monotonic()) > 0:
            on_look(series)
            sleep(FOLLOWING_INTERVAL if math.isinf(left) else min(INTERVAL, left))
            if not series.look():
                return
    except (KeyboardInterrupt, BrokenPipeError):  # the latter once nobody reads what `on_look` prints
        if math.isfinite(duration):
            series.history.stopped_early(left=max(until - time.monotonic(), 0))


@contextlib.contextmanager
def _hang_up_as_termination() -> Iterator[None]:
    """Under `nohup`, or with a handler of the caller's own, SIGHUP stays as it is."""
    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
