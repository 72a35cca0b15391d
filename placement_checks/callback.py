"""A Tune callback that looks at its own experiment from outside, for those who will not change how they launch."""

import contextlib
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune

from placement_checks.attribution import Attribution
from placement_checks.checks import wording
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Result
from placement_checks.errors import PlacementChecksError
from placement_checks.evidence.model import Evidence, Gap, Outcome, Subject
from placement_checks.evidence.redaction import Redactor
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.inspection.cluster import Cluster
from placement_checks.inspection.series import INTERVAL, Series, save
from placement_checks.observe.holder_events import bundles_of, config_of, summary
from placement_checks.ray_internals import books
from placement_checks.report import artifacts
from placement_checks.report.html import location, page
from placement_checks.scenario.loading import read_expect


class PlacementWarning(UserWarning):
    """A finding of `PlacementCallback`, or the reason why it could not decide."""


class PlacementFailedError(PlacementChecksError):
    """`PlacementCallback(fail_fast=True)` has found a fault, and stops the experiment."""


class PlacementCallback(tune.Callback):  # type: ignore[misc]
    """Judges where an experiment's trials run. Add it to Tune's `callbacks`.

    It warns once of each finding. With `fail_fast`, the first makes `fit()` raise `PlacementFailedError`. The evidence
    and the page go into a new folder under `out`, by default the experiment's own. A fault of its own is a warning and
    the verdict `error`, and never reaches the experiment. `expect` is as in a scenario.
    """

    _expect: dict[str, Any] = {}  # noqa: RUF012 (for one that an earlier release saved with its Tuner)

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
        self._observer: _Observer | None = None
        self.result: Result | None = None
        """The verdict on the last experiment or, while one runs, on its first finding."""
        self.evidence: Path | None = None

    def __getstate__(self) -> dict[str, Any]:  # a Tuner saves its callbacks
        return {**vars(self), "_observer": None}

    def setup(self, *_: Any, **__: Any) -> None:
        self.result = self.evidence = None
        self._observer = _Observer(self._expect)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if self._observer:
            self._observer.note_start(trial)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **_: Any) -> None:
        if self._observer:
            self._observer.look_at(trial, once=True)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        if self._observer:
            self._observer.look_at(trial)

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        if (observer := self._observer) and (news := observer.news()):
            self._save(trials, observer.so_far)
            _warn(news)
            if self._fail_fast:
                self.on_experiment_end(trials)
                raise PlacementFailedError(f"{news[0]} The evidence is in {self.evidence}.")

    def on_experiment_end(self, trials: list[Any], **_: Any) -> None:
        if observer := self._observer:
            self._observer = None
            self._save(trials, lambda: observer.finish(trials))
            if (result := self.result) and result.verdict in ("inconclusive", "error"):
                undecided = (it.message for it in result.checks if it.verdict == "inconclusive")
                _warn([f"{result.verdict}: {next(undecided, result.message)}"])
            elif result:
                _warn(observer.unwarned(result))

    def _save(self, trials: list[Any], gather: Callable[[], Evidence]) -> None:
        try:
            evidence = gather()
            self.result = judge(evidence)
            parent = self._out or _experiment_folder(trials)
            folder = self.evidence.parent if self.evidence else artifacts.new_folder(parent, "placement-checks")
            judged = save(evidence, folder)
            self.result, self.evidence = judged.result, judged.evidence
            if judged.result.verdict == "pass":  # any other has its page already
                page.write(Redactor.of({}).within(evidence), judged.result, location.page_for(judged.evidence))
        except Exception as error:
            self.result = self.result or judge(_broken(error))
            _warn([f"The evidence of placement could not be saved: {summary(error)}"])


class _Observer:
    """The looks at one experiment: every so often on a thread, and at once before a trial's process can go."""

    def __init__(self, expect: dict[str, Any]) -> None:
        self._expect = expect
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._cluster: Cluster | None = None
        self._series: Series | None = None
        self._fault: Exception | None = None
        self._started: set[str] = set()
        self._looked_at: set[str] = set()
        self._names: dict[str, str] = {}
        self._warned: set[object] = set()
        self._news: list[str] = []
        threading.Thread(target=self._keep_looking, name="placement-checks", daemon=True).start()

    def note_start(self, trial: Any) -> None:
        with self._guarded():
            if actor := books.actor_of(trial):
                self._names[actor] = str(trial)
            self._looked_at.discard(trial.trial_id)
            if any(bundle.get("GPU") for bundle in bundles_of(trial)):
                self._started.add(trial.trial_id)

    def look_at(self, trial: Any, *, once: bool = False) -> None:
        """A context lasts as long as its process, so a look at a trial's end sees even the briefest."""
        if not (once and trial.trial_id in self._looked_at):
            self._looked_at.add(trial.trial_id)
            self._look()

    def news(self) -> list[str]:
        """The findings since the last call."""
        return [self._news.pop(0) for _ in range(len(self._news))]

    def unwarned(self, result: Result) -> list[str]:
        messages = []
        for check in result.failed:
            for it in check.findings:
                # Not its message, in which a time or a size can grow.
                key = (check.name, it.cause, it.holders or tuple(str(row.pid) for row in it.rows))
                if key not in self._warned:
                    self._warned.add(key)
                    messages.append(Redactor.of({}).text(f"{check.name}: {it.message} {it.cause_text} {it.remedy}"))
        return messages

    def so_far(self) -> Evidence:
        with self._lock:
            if self._series is None:
                return _broken(self._fault)
            evidence = self._series.evidence
            return dataclasses.replace(evidence, outcome=_broken(self._fault).outcome) if self._fault else evidence

    def finish(self, trials: list[Any]) -> Evidence:
        self._stop.set()
        self._look()
        with self._lock:
            with self._guarded():
                if self._series and not self._fault:
                    self._series.settle()
            if self._cluster:
                self._cluster.close()
            return _with_tunes_account(self.so_far(), [it for it in trials if it.trial_id in self._started])

    def _keep_looking(self) -> None:
        self._look(unless_stopped=True)
        while not self._stop.wait(INTERVAL) and not self._fault and ray.is_initialized():
            self._look(unless_stopped=True)

    def _look(self, *, unless_stopped: bool = False) -> None:
        with self._lock, self._guarded():
            if self._fault or (unless_stopped and self._stop.is_set()):
                return
            if self._series is None:
                context = ray.get_runtime_context()
                self._cluster = Cluster(context.gcs_address)
                self._series = Series(self._cluster, name="tune", job=context.get_job_id(), expect=self._expect)
                self._series.history.assignments.trial_names = self._names
            else:
                self._series.look()
            with self._series.judging() as is_due:
                if is_due and not self._stop.is_set():
                    self._news += self.unwarned(judge(self._series.evidence))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fault = self._fault or error


def _with_tunes_account(evidence: Evidence, trials: list[Any]) -> Evidence:
    """Tune knows the trials' configs, which failed, and which had a GPU, whether or not a look saw them."""
    errors = {str(trial): summary(trial.get_error()) for trial in trials if trial.status == "ERROR"}
    configs = {str(trial): config_of(trial) for trial in trials}
    known = tuple(dataclasses.replace(it, config=configs.get(it.name, ())) for it in evidence.holders)
    evidence = dataclasses.replace(evidence, holders=known)
    users = {attempt.holder.name for attempt in Attribution(evidence).attempts if attempt.held}
    if unseen := [str(trial) for trial in trials if str(trial) not in users]:
        reason = f"{wording.some(unseen)} reserved a GPU, and was never seen using one"
        gap = Gap(device=None, start=0, end=evidence.duration, reason=reason, kind="unobserved")
        evidence = dataclasses.replace(evidence, gaps=(*evidence.gaps, gap))
    if errors.keys().isdisjoint(holder.name for holder in evidence.holders):
        return evidence
    holders = tuple(
        dataclasses.replace(it, status="failed", error=errors[it.name]) if it.name in errors else it
        for it in evidence.holders
    )
    subject = dataclasses.replace(evidence.scenario, expect={"completed": True, **evidence.scenario.expect})
    return dataclasses.replace(evidence, holders=holders, scenario=subject)


def _broken(error: Exception | None) -> Evidence:
    outcome = Outcome(kind="broken", message=f"Placement could not be observed: {summary(error)}")
    return Evidence(scenario=Subject(name="tune", path=""), gpus="real", outcome=outcome, view="outside", shows=())


def _experiment_folder(trials: list[Any]) -> Path:
    """Where storage is remote, the driver's own copy, which Tune uploads."""
    if not trials:
        return Path(RESULTS_FOLDER)
    storage = trials[0].storage
    is_local = storage.storage_filesystem.type_name == "local"
    return Path(storage.experiment_fs_path if is_local else storage.experiment_driver_staging_path)


def _warn(messages: list[str]) -> None:
    for message in messages:
        with contextlib.suppress(PlacementWarning):  # under `-W error`
            warnings.warn(message, PlacementWarning, stacklevel=2)
