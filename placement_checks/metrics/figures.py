"""Turns each `Status` of a cluster into Prometheus's metrics, in a number of series that only the cards can raise."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from placement_checks.accounting.model import PARTS, Times, total
from placement_checks.checks.facts import collect
from placement_checks.inspection.monitor import Status
from placement_checks.report.cards import CardUse
from placement_checks.report.text import plain, shorten

MOST_KINDS, MOST_HOLDERS = 20, 50
OVERFLOW = "(other)"
"""The value of a label that stands for all those for which there is no room."""
STALE_AFTER = 120.0
"""Seconds after the last good look from which no figure is given as the present one. `alerts.yml` has it too."""
_KEPT_FOR = 300.0
"""Seconds for which the counters of a kind outlast its last holder, so that their last rise is scraped."""
_SHORTEST_LULL = 10.0
"""A holder has a series only once it has been idle for so long. Otherwise every trial would make a new one."""
_LONGEST_LABEL = 100
_PREFIX = "placement_checks_"

_Samples = Mapping[Any, float]
"""Values by their labels: a tuple of them, or the only one."""


class Figures(Collector):
    """The metrics. One thread calls `take` with each status and `end` at last, and any may `collect` meanwhile."""

    def __init__(self) -> None:
        self._times = Times()
        self._by_kind: dict[tuple[str, str], Times] = {}
        self._counted_at: dict[tuple[str, str], float] = {}
        self._failures: Counter[str] = Counter()
        self._is_following = True
        self._latest: tuple[float, list[Metric], list[Metric]] = 0, [], []
        """The time of the last good look, the metrics of the past, and those of the present. They change as one."""

    def take(self, status: Status) -> None:
        self._count(status)
        self._latest = status.looked_at, list(self._of_past(status)), list(_of_present(status))

    def end(self) -> None:
        self._is_following = False

    def collect(self) -> Iterator[Metric]:
        looked_at, past, present = self._latest
        yield _gauge("following", "1 while inspect --follow runs, and 0 once it has ended.", self._is_following)
        yield _gauge("last_look_timestamp_seconds", "When the cards were last read; 0 if never.", looked_at)
        yield from past
        if self._is_following and time.time() - looked_at <= STALE_AFTER:
            yield from present

    def _count(self, status: Status) -> None:
        self._times = total([self._times, *(entry.times for entry in status.counted)])
        for key in [key for key, at in self._counted_at.items() if at < status.looked_at - _KEPT_FOR]:
            del self._counted_at[key], self._by_kind[key]
        for entry in status.counted:
            key = entry.job or "", _label(entry.alike)
            if key in self._counted_at or len(self._counted_at) < MOST_KINDS:
                self._counted_at[key] = status.looked_at
            else:
                key = OVERFLOW, OVERFLOW
            self._by_kind[key] = total([self._by_kind.get(key, Times()), entry.times])
        self._failures.update(alarm.check for alarm in status.alarms)

    def _of_past(self, status: Status) -> Iterator[Metric]:
        yield _gauge(
            "simulated", "1 if the GPUs are simulated, and so are all figures about them.", status.is_simulated
        )
        by_part = dict(zip(PARTS, self._times, strict=False))
        yield _counter("reserved_gpu_seconds", "Reserved GPU time, weighted by share.", ["part"], by_part)
        by_kind = {
            (*key, part): seconds
            for key, times in self._by_kind.items()
            for part, seconds in zip(PARTS, times, strict=False)
        }
        about = "Reserved GPU time, weighted by share, of one kind of holder in one job."
        yield _counter("kind_gpu_seconds", about, ["ray_job", "kind", "part"], by_kind)
        failures = {check: self._failures[check] for check in status.checks}
        yield _counter("check_failures", "Failures that have been found.", ["check"], failures)


def _of_present(status: Status) -> Iterator[Metric]:
    yield _gauge("observation_gaps", "Nodes, cards and workers that the last look could not observe.", status.gaps)
    failing = {alarm.check for alarm in status.failing}
    checks = {check: check in failing for check in status.checks}
    yield _gauges("check_failing", "1 if the check has failed within the last minute.", ["check"], checks)
    yield from _of_cards(status)
    yield _of_lulls(status)
    waits = collect((wait.reason, wait) for wait in status.waits)
    counts = {reason: sum(wait.count for wait in alike) for reason, alike in waits.items()}
    yield _gauges("waiting_requests", "Trials, actors, tasks and placement groups that wait.", ["reason"], counts)
    longest = {reason: max(wait.waited for wait in alike) for reason, alike in waits.items()}
    yield _gauges("longest_wait_seconds", "For how long the oldest of those has waited.", ["reason"], longest)


def _of_cards(status: Status) -> Iterator[Metric]:
    def of_each(name: str, about: str, values: Iterable[tuple[CardUse, float | None]]) -> Metric:
        samples = {_labels_of(card): value for card, value in values if value is not None}
        return _gauges(name, about, ["host", "gpu", "uuid"], samples)

    def reserved(card: CardUse) -> float:
        # Only Ray's books have the empty bundles, and they may not have been read since the last change.
        by_books = 0 if card.booking.free is None else 1 - card.booking.free
        return round(max(by_books, status.reserved.get(card.device.id, 0)), 4)

    def utilisation(card: CardUse) -> float | None:
        return None if card.device.utilisation is None else card.device.utilisation / 100

    def used(card: CardUse) -> float | None:
        sizes = [occupant.memory for occupant in card.occupants if card.label in occupant.used]
        return None if None in sizes else sum(filter(None, sizes))

    cards = [card for card in status.cards if card.device.id in status.read]
    yield of_each("gpu_reserved_ratio", "The share that Ray has given out.", ((it, reserved(it)) for it in cards))
    yield of_each("gpu_utilisation_ratio", "NVML's figure for the card.", ((it, utilisation(it)) for it in cards))
    yield of_each("gpu_memory_used_bytes", "What the processes on the card hold.", ((it, used(it)) for it in cards))
    yield of_each("gpu_memory_bytes", "The card's size.", ((it, it.device.memory) for it in cards))


def _of_lulls(status: Status) -> Metric:
    cards = {card.device.id: _labels_of(card)[:2] for card in status.cards}
    seconds: dict[tuple[str, ...], float] = defaultdict(float)
    for lull in sorted(status.lulls, key=lambda lull: -lull.seconds):
        if lull.seconds >= _SHORTEST_LULL:
            labels = _label(lull.holder), lull.job, *cards.get(lull.device or "", ("", ""))
            labels = labels if len(seconds) < MOST_HOLDERS else (OVERFLOW, OVERFLOW, "", "")
            seconds[labels] = max(seconds[labels], round(lull.seconds, 1))
    about = "For how long a holder or placement group has now had a GPU without keeping it busy."
    return _gauges("holder_idle_seconds", about, ["holder", "ray_job", "host", "gpu"], seconds)


def _labels_of(card: CardUse) -> tuple[str, str, str]:
    return _label(card.device.host), str(card.device.index), card.device.uuid


def _label(text: str) -> str:
    return shorten(plain(text), _LONGEST_LABEL)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, about, float(value))


def _gauges(name: str, about: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, about, labels=labels), samples)


def _counter(name: str, about: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, about, labels=labels), samples)


def _filled(metric: GaugeMetricFamily | CounterMetricFamily, samples: _Samples) -> Metric:
    for labels, value in samples.items():
        metric.add_metric(labels if isinstance(labels, tuple) else [labels], float(value))
    return metric
