"""The probe's hooks on Ray's work: what a process asks Ray for, what it is given, and how trials fare."""

import os
import posix
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from placement_checks import ray_internals
from placement_checks.gpu.masks import MASK, NO_MASKS, ORDER
from placement_checks.observe.journal.events import Misfit
from placement_checks.observe.journal.journal import WORKER_VARIABLE
from placement_checks.observe.journal.work_events import (
    Assigned,
    Cancelled,
    Constructed,
    Exiting,
    GroupAsked,
    GroupRemoved,
    Joining,
    Killed,
    NodeStarted,
    Raised,
    Repeated,
    Submitted,
    TaskEnded,
    Titled,
)
from placement_checks.observe.probe.probe import Probe
from placement_checks.ray_internals import libraries
from placement_checks.startup import wrapping

if TYPE_CHECKING:
    from placement_checks.observe.probe.driver_probe import DriverProbe

_WORKER_VARIABLE, _NO_MASKS = WORKER_VARIABLE.encode(), NO_MASKS.encode()


class WorkProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._journal = probe.journal
        self._refusals: set[str] = set()
        self.on_first_actor: Callable[[], None] | None = None
        self.begin()

    def begin(self) -> None:
        self._assignments = 0
        self._running_task: str | None = None
        self._last_terms: object = None
        self._is_actor = False
        self._read_title: Callable[[], str | None] | None = None
        self._calls_ended = 0
        self.driver: DriverProbe | None = None

    def joining(self, cluster: str, worker_id: str | None) -> None:
        probe, versions = self._probe, None if worker_id else ray_internals.imported_version()
        self._journal.write(
            Joining(process=probe.process, cluster=cluster, worker_id=worker_id, by=probe.worker, versions=versions)
        )

    def node_started(self, node: str) -> None:
        self._journal.write(NodeStarted(node=node, mask=os.environ.get(MASK), order=os.environ.get(ORDER)))

    def joined_as_driver(self) -> None:
        from placement_checks.observe.probe.driver_probe import DriverProbe

        if not self._probe.is_over:
            self.driver = DriverProbe(self._probe)

    def disconnecting(self) -> None:
        driver, self.driver = self.driver, None
        if driver:
            driver.close()

    def exit_at_once(self, original: Callable[[int], None], status: int) -> None:
        try:
            if self.driver:
                wrapping.observe("os._exit", self.driver.leave)
        finally:  # whatever a signal handler raises meanwhile
            original(status)

    def assigned(self, work: str, function: str, facts: ray_internals.Facts) -> None:
        probe = self._probe
        if probe.is_over:
            return
        with probe.lock:
            self._assignments += 1
            self._calls_ended = 0
            name = probe.worker = f"{probe.process}#{self._assignments}"
            _tell_children(name)
            self._is_actor = facts["kind"] == "actor"
            self._running_task = None if self._is_actor else name
            function = libraries.function_name(function)
            self._read_title = libraries.title_reader(function) if self._is_actor else None
            no_masks = _no_masks()
            figures = probe.begin_work(has_gpus=bool(facts["slots"]))
            probe.calls.assigned(facts["ray_ids"], figures["fixed"])
            terms = no_masks, facts, figures
            if terms == self._last_terms and not (facts["slots"] or figures["contexts"] or figures["peak"]):
                self._journal.write(Repeated(process=probe.process, id=name, work=work, function=function))
            else:
                self._journal.write(
                    Assigned(
                        process=probe.process,
                        id=name,
                        work=work,
                        function=function,
                        no_masks=no_masks,
                        **facts,
                        **figures,
                    )
                )
                self._last_terms = terms
        if self._is_actor and self.on_first_actor:
            hook_calls, self.on_first_actor = self.on_first_actor, None
            hook_calls()

    def failed_assignment(self, work: str, function: str, facts: ray_internals.Facts, error: IndexError) -> None:
        self.assigned(work, function, facts)
        self.raised(error, in_constructor=True)

    def call_ended(self) -> None:
        if not self._running_task:  # a task has its own end
            self._probe.look()
            self._calls_ended += 1
            if self._is_actor and self._calls_ended == 1:
                self._journal.write(Constructed(process=self._probe.process, id=self._probe.worker or ""))
            if self._read_title and (title := self._read_title()):
                self._read_title = None
                self._journal.write(Titled(process=self._probe.process, id=self._probe.worker or "", title=title))

    def raised(self, error: BaseException, in_constructor: bool = False, is_cancelled: bool = False) -> None:
        """An error in one of an actor's method calls does not end it."""
        from placement_checks.observe.probe.holder_events import summary

        self._probe.calls.raised(getattr(error, "cause", None) or error)
        if self._running_task or (self._is_actor and in_constructor):
            text = None if is_cancelled else summary(error)
            self._journal.write(Raised(process=self._probe.process, id=self._probe.worker or "", error=text))

    def refuse(self, reason: str) -> None:
        """The job runs on, and the user hears at once that it will get no verdict."""
        if reason in self._refusals:  # several hooks may share one target
            return
        self._refusals.add(reason)
        self._journal.write(Misfit(message=reason))
        if self._probe.is_over or sys.stderr is None:  # `print` would take the job's output in its place
            return
        try:
            print(f"placement-checks: {reason}", file=sys.stderr)
        except (OSError, ValueError) as error:  # it is closed, or nobody reads it; the report says the same
            wrapping.pass_on_if_the_jobs(error)

    def exiting(self, on_purpose: bool) -> None:
        self._journal.write(Exiting(process=self._probe.process, on_purpose=on_purpose))

    def pickled(self) -> None:
        """An actor may be killed as soon as its caller has the value, which could hide a new context."""
        if self._is_actor:
            self._probe.look_for_new_context()

    def task_ended(self, early_exit: SystemExit | None) -> None:
        if early_exit:
            self.raised(early_exit)
        self._probe.end_task()
        if self._running_task:
            self._journal.write(TaskEnded(process=self._probe.process, id=self._running_task))
            self._running_task = None

    def submitted(self, handle: object, facts: ray_internals.Facts) -> None:
        self._journal.write(Submitted(by=self._probe.worker, **facts))
        if self.driver:
            self.driver.submitted(handle if "resources" in facts and not facts.get("holder") else None, facts["work"])

    def killing(self, work: str, may_restart: bool) -> None:
        self._probe.sample()
        self._journal.write(Killed(work=work, may_restart=may_restart))

    def cancelling(self, work: str, force: bool, recursive: bool) -> None:
        if force:
            self._probe.sample()
        self._journal.write(Cancelled(work=work, force=force, recursive=recursive))

    def group_made(self, group: str, name: str, bundles: list[dict[str, float]]) -> None:
        self._journal.write(GroupAsked(group=group, name=name, bundles=bundles, by=self._probe.worker))

    def removing_group(self, group: str) -> None:
        self._journal.write(GroupRemoved(group=group))

    def trial_changed(self, change: str, trial: Any, detail: Any) -> None:
        from placement_checks.observe.probe import holder_events

        if change == "status" and detail in ("TERMINATED", "ERROR"):
            self._probe.sample()
        holder_events.trial_changed(self._journal, change, trial, detail)


def _no_masks() -> str:
    """As `os.environ.get` would give it, which is slow for a variable that is not set."""
    variables = getattr(os.environ, "_data", None)
    if variables is not None and _NO_MASKS not in variables:
        return ""
    return os.environ.get(NO_MASKS, "")


def _tell_children(worker: str) -> None:
    """Sets the variable as `os.environ` would, but past the probe's own hooks on `os.putenv`, which are slow."""
    variables = getattr(os.environ, "_data", None)
    if variables is None:  # the job has put something else in its place
        os.environ[WORKER_VARIABLE] = worker
    else:
        variables[_WORKER_VARIABLE] = worker.encode()
    posix.putenv(_WORKER_VARIABLE, worker)


current: WorkProbe | None = None


def catch_up() -> None:
    """In a driver, journal what Ray's tables say by now."""
    if current and current.driver:
        current.driver.catch_up()


def install(probe: Probe) -> None:
    global current
    hooks = current = WorkProbe(probe)

    def hook_calls() -> None:
        """Only an actor needs these, and elsewhere they would slow every task."""
        ray_internals.on_call_end(hooks.call_ended)
        ray_internals.on_pickled(hooks.pickled)

    hooks.on_first_actor = hook_calls
    os.register_at_fork(after_in_child=lambda: wrapping.observe("a fork", hooks.begin))
    ray_internals.on_lost_hook(hooks.refuse)
    ray_internals.on_assignment(hooks.assigned)
    ray_internals.on_failed_assignment(hooks.failed_assignment)
    ray_internals.on_task_end(hooks.task_ended)
    ray_internals.on_error(hooks.raised)
    libraries.on_training_error(probe.calls.raised)
    ray_internals.on_exit(hooks.exiting)
    ray_internals.on_connection(hooks.joining, hooks.joined_as_driver)
    ray_internals.on_node_start(hooks.node_started)
    ray_internals.before_disconnect(hooks.disconnecting)
    wrapping.around_os(_exit=hooks.exit_at_once)
    ray_internals.before_kill(hooks.killing)
    ray_internals.before_cancel(hooks.cancelling)
    ray_internals.on_group(hooks.group_made, hooks.removing_group)
    ray_internals.on_submission(hooks.submitted)
    ray_internals.on_trial_change(hooks.trial_changed)
    ray_internals.on_old_library(hooks.refuse)
    ray_internals.keep_startup_code_in_workers()
    ray_internals.on_reuse(probe.begin_trial)
