"""A Tune callback that judges its own experiment, for those who will not change how they launch it.

It has no probe. It looks at the cluster from outside, as `inspect` does (see `inspection/`), and adds what Tune tells
it of the trials. `PlacementCallback` is what Tune calls, and `_Observer` does the looking.
"""

import contextlib
import dataclasses
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune

from placement_checks.checks.explain.waiting import Teller
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Result
from placement_checks.errors import PlacementChecksError
from placement_checks.evidence import writing
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.evidence.redaction import Redactor
from placement_checks.inspection import pace
from placement_checks.inspection.assignments import Trial
from placement_checks.inspection.cluster import InspectedCluster
from placement_checks.inspection.destination import Destination
from placement_checks.inspection.experiment import Experiment
from placement_checks.inspection.series import INTERVAL, Series
from placement_checks.inspection.store import Store, marked_unfinished
from placement_checks.inspection.told import Told
from placement_checks.observe.probe.holder_events import summary
from placement_checks.ray_internals import books
from placement_checks.scenario.loading import read_expect

_HAND_OVER = 15.0
"""For so many seconds after a trial has started or ended, looks may be closer together, to date its successor well."""


class PlacementWarning(UserWarning):
    """A finding of `PlacementCallback`, the reason for a long wait, or the reason why it could not decide."""


class PlacementFailedError(PlacementChecksError):
    """`PlacementCallback(fail_fast=True)` has found a fault, and stops the experiment."""


class PlacementCallback(tune.Callback):  # type: ignore[misc]
    """Judges where an experiment's trials run. Add it to Tune's `callbacks`.

    It warns once of each finding, and of each long wait that is not merely a turn. With `fail_fast`, the first finding
    makes `fit()` raise `PlacementFailedError`. The evidence and the page go into a new folder under `out`, by default
    the experiment's own. A fault of its own is a warning and the verdict `error`, and never reaches the experiment.
    `expect` is as in a scenario. A bad `expect` or `out` raises `UsageError` here, before any experiment has begun.
    """

    def __init__(
        self,
        *,
        fail_fast: bool = False,
        out: str | os.PathLike[str] | None = None,
        expect: Mapping[str, Any] | None = None,
    ) -> None:
        self._fail_fast = fail_fast
        self._expect = read_expect(expect)
        self._out = None if out is None else Path(out).absolute()
        if self._out:
            writing.require_folder(self._out, needs_space=False)  # a full disk is no reason to keep a job from starting
        self._observer: _Observer | None = None
        self.result: Result | None = None
        """The verdict on the last experiment or, while one runs, on its first finding."""
        self.evidence: Path | None = None

    def __getstate__(self) -> dict[str, Any]:  # a Tuner saves its callbacks
        return {**vars(self), "_observer": None}

    def setup(self, *_: Any, **__: Any) -> None:
        self.result = self.evidence = None
        if self._observer:  # Tune does not end an experiment that a second Ctrl-C has left
            self._observer.close()
        self._observer = _Observer(self._expect, self._out)

    def on_step_begin(self, iteration: int, trials: list[Any], **_: Any) -> None:
        if self._observer:
            self._observer.note_step_begin(trials)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if self._observer:
            self._observer.note_start(trial)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **_: Any) -> None:
        if self._observer:
            self._observer.look_at(trial, once=True)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if self._observer:
            self._observer.look_at(trial)

    on_trial_error = on_trial_recover = on_trial_complete

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        observer = self._observer
        if observer is None:
            return
        observer.note_step_end(trials)
        _warn(observer.complaints())
        news = observer.news()
        if news:
            self._save(observer, trials, is_last=False)
            _warn(news)
            if self._fail_fast:
                self.on_experiment_end(trials)
                raise PlacementFailedError(f"{news[0]} The evidence is in {self.evidence}.")

    def on_experiment_end(self, trials: list[Any], **_: Any) -> None:
        observer, self._observer = self._observer, None
        if observer is None:
            return
        result = self._save(observer, trials, is_last=True)
        if result.verdict in ("inconclusive", "error"):
            undecided = (check.message for check in result.checks if check.verdict == "inconclusive")
            reason = observer.why_cut_short or next(undecided, result.message)
            _warn([Redactor.of({}).text(f"{result.verdict}: {reason}")])
        else:
            _warn(observer.unwarned(result))

    def _save(self, observer: "_Observer", trials: list[Any], *, is_last: bool) -> Result:
        """Saves and judges the evidence, and sets `result` and `evidence`. A failure to save is only a warning."""

        def gather() -> Evidence:
            evidence = observer.finish() if is_last else observer.so_far()
            # This result stands if nothing can be saved.
            self.result = judge(evidence if is_last else marked_unfinished(evidence))
            return evidence

        try:
            judged = observer.store_for(trials).save(gather, is_last=is_last, always_with_page=True)
            self.result, self.evidence = judged.result, judged.evidence
            if is_last:
                Destination.of(trials, self._out).upload(judged.evidence.parent)
        except Exception as error:
            self.result = self.result or judge(_broken(error))
            _warn([f"The evidence of placement could not be saved: {summary(error)}"])
        _warn(observer.complaints())
        return self.result


class _Observer:
    """The looks at one experiment: every so often on a thread, and at once before a trial's process can go.

    The callback makes one as an experiment begins. In Tune's thread it tells it of each step and trial, collects its
    `news` and `complaints` after each step, and calls `finish` at the end. The first exception in here stops the
    looking, and makes the outcome `broken`.

    The thread also saves the evidence so far. It holds the store's lock and then this one's, never the other way round.
    """

    def __init__(self, expect: dict[str, Any], out: Path | None) -> None:
        self._expect, self._out = expect, out
        self._store: Store | None = None
        self._complaints: list[str] = []
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._cluster: InspectedCluster | None = None
        self._series: Series | None = None
        self._error: Exception | None = None
        self._experiment = Experiment()
        self._handled_before = sys.exc_info()[1]
        """The caller's own exception, if it runs `fit()` in an `except` block."""
        self.why_cut_short = ""
        """After `finish`, why the experiment or its observation did not reach its end, if it did not."""
        self._trials_looked_at: set[str] = set()
        self._trial_of_actor: dict[str, Trial] = {}
        self._changed_at = self._looked_at = time.monotonic()
        """When a trial last started or ended, and when the last look was."""
        self._told = Told()
        self._judging = pace.Pace(pace.brisk)
        self._news: list[str] = []
        self._teller = Teller()
        threading.Thread(target=self._keep_looking, name="placement-checks", daemon=True).start()

    def note_step_begin(self, trials: list[Any]) -> None:
        with self._guarded():
            self._experiment.step_begins(trials)
            if trials:
                self.store_for(trials)

    def note_step_end(self, trials: list[Any]) -> None:
        with self._guarded():
            self._experiment.step_ends(trials)

    def note_start(self, trial: Any) -> None:
        with self._guarded():
            self._changed_at = time.monotonic()
            self._experiment.trial_starts(trial)
            self._trials_looked_at.discard(trial.trial_id)
            actor = books.actor_of(trial)
            if actor:
                if actor in self._trial_of_actor:
                    self._look()  # so that what the actor's last trial left is not credited to this one
                self._trial_of_actor[actor] = Trial(trial.trial_id, str(trial))

    def look_at(self, trial: Any, *, once: bool = False) -> None:
        """Looks now, unless `once` is set and the trial has had such a look since it started.

        A context lasts as long as its process, so a look at a trial's end sees even the briefest.
        """
        if not once:
            self._changed_at = time.monotonic()
        if not (once and trial.trial_id in self._trials_looked_at):
            self._trials_looked_at.add(trial.trial_id)
            self._look()

    def news(self) -> list[str]:
        """The messages of the findings since the last call. They are taken one by one, as the thread may be adding."""
        return [self._news.pop(0) for _ in range(len(self._news))]

    def complaints(self) -> list[str]:
        """What has come up since the last call that is no finding: the store's troubles, and long waits."""
        return [self._complaints.pop(0) for _ in range(len(self._complaints))]

    def store_for(self, trials: list[Any]) -> Store:
        """The experiment's store, which the first call makes. That is done in Tune's thread, as it reads a trial."""
        if self._store is None:
            where = Destination.of(trials, self._out)
            self._store = Store(where.parent, where.name, self._complaints.append, where.drafts)
        return self._store

    def unwarned(self, result: Result) -> list[str]:
        """A message for each new sign of a fault. What has followed from it is named there, and gets no remedy."""
        messages = []
        for fault in result.faults:
            signs = [
                f"{sign.check}: {sign.finding.message} {sign.finding.cause_text} {sign.finding.remedy}"
                for sign in filter(self._told.is_news, fault.signs)
            ]
            followed = " ".join(sign.finding.message for sign in filter(self._told.is_news, fault.consequences))
            if followed:
                first = signs[0] if signs else f"{fault.signs[0].check}: {fault.root.message}"
                signs[:1] = [f"{first} What followed from it: {followed}"]
            messages += signs
        redactor = self._experiment.redactor(self._expect)
        return [redactor.text(message) for message in messages]

    def so_far(self) -> Evidence:
        """The evidence of an experiment that goes on."""
        return self._experiment.add_trials_to(self._of_looks(), None, is_over=False)

    def _of_looks(self) -> Evidence:
        """The evidence of the looks alone. Its secrets are not masked yet."""
        with self._lock:
            if self._series is None:
                return _broken(self._error)
            evidence = self._series.evidence
            return dataclasses.replace(evidence, outcome=_broken(self._error).outcome) if self._error else evidence

    def finish(self) -> Evidence:
        """Takes the last looks, and gives the final evidence.

        If `fit()` was aborted, Tune calls this while it handles the exception, and says nothing of it.
        """
        handled = sys.exc_info()[1]
        abort = None if handled is self._handled_before else handled
        self._stop.set()
        self._look()
        with self._lock:
            with self._guarded():
                if self._series and not self._error:
                    self._series.settle()
            self.close()
            evidence = self._experiment.add_trials_to(self._of_looks(), abort)
        self.why_cut_short = evidence.outcome.message
        return evidence

    def close(self) -> None:
        self._stop.set()
        with self._lock:
            if self._cluster:
                self._cluster.close()

    def _keep_looking(self) -> None:
        self._look(unless_stopped=True)
        while self._series and not self._stop.wait(self._series.interval) and not self._error and ray.is_initialized():
            now = time.monotonic()
            if now - self._changed_at > _HAND_OVER and now - self._looked_at < INTERVAL:
                continue
            self._look(unless_stopped=True)
            if self._store and not self._stop.is_set():
                with contextlib.suppress(Exception):  # Tune may change its trials as they are read; the next save does
                    self._store.save_on_the_way(self.so_far)

    def _look(self, *, unless_stopped: bool = False) -> None:
        with self._lock, self._guarded():
            if self._error or (unless_stopped and self._stop.is_set()):
                return
            self._looked_at = time.monotonic()
            if self._series is None:
                context = ray.get_runtime_context()
                job, trials = context.get_job_id(), self._trial_of_actor
                self._cluster = InspectedCluster(context.gcs_address, job)
                self._series = Series(self._cluster, name="tune", job=job, expect=self._expect, trials=trials)
            else:
                self._series.look(is_last=self._stop.is_set())
            with self._judging.turn() as is_due:
                if is_due and not self._stop.is_set():
                    so_far = self._experiment.without_secrets(self._series.evidence)
                    result = judge(marked_unfinished(so_far), in_full=False)
                    self._news += self.unwarned(result)
                    self._complaints += (f"Waiting: {text}" for text in self._teller.untold(result.waiting))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Keeps an exception from reaching the experiment, and remembers the first."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error


def _broken(error: Exception | None) -> Evidence:
    """Evidence that shows nothing but this error."""
    outcome = Outcome(kind="broken", message=f"Placement could not be observed: {summary(error)}")
    return Evidence(scenario=Subject(name="tune", path=""), gpus="real", outcome=outcome, view="outside", shows=())


def _warn(messages: list[str]) -> None:
    for message in messages:
        # Under `-W error` a warning is raised, and so is a `ValueError` if the job has closed its standard error.
        with contextlib.suppress(PlacementWarning, ValueError):
            warnings.warn(message, PlacementWarning, stacklevel=2)
