"""The probe's part that journals Ray's work: what a process asks Ray for, what it is given, and how trials fare.

`ray_internals` knows where to hook each release of Ray, and calls the methods of `WorkProbe` from those hooks. Several
of them run for every task or every call of an actor, so they are kept cheap.

An *assignment* is one task, or the life of one actor, in one process. Its id is the process's name with a running
number, as in `4711/123456#2`. `work` is Ray's own id for the task or the actor, which a retry or a restart shares.
"""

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
from placement_checks.observe.probe.call_probe import CallProbe
from placement_checks.observe.probe.probe import Probe
from placement_checks.ray_internals import libraries
from placement_checks.startup import wrapping

if TYPE_CHECKING:
    from placement_checks.observe.probe.driver_probe import DriverProbe

_WORKER_VARIABLE_BYTES, _NO_MASKS_BYTES = WORKER_VARIABLE.encode(), NO_MASKS.encode()


class WorkProbe:
    """Journals what Ray does in one process, be it a driver or a worker.

    `install` makes it and connects its methods to Ray. A worker's life is `joining`, and then for each task `assigned`
    and `task_ended`, or for an actor one `assigned` and a `call_ended` for the constructor and each call. A driver has
    a `DriverProbe` from `joined_as_driver` to `disconnecting`. Any process may submit, kill and cancel work.
    """

    def __init__(self, probe: Probe, calls: CallProbe) -> None:
        self._probe = probe
        self._calls = calls
        self._journal = probe.journal
        self._refusals: set[str] = set()
        self.on_first_actor: Callable[[], None] | None = None
        """Called once, when the process first becomes an actor."""
        self.begin()

    def begin(self) -> None:
        """Sets the state that a fork must not inherit: it has none of its parent's work, and is no driver."""
        self._assignments = 0
        self._running_task: str | None = None
        """The id of the task that is running. None between tasks, and in an actor."""
        self._last_terms: object = None
        """All that the last `Assigned` said, but for the names of the work."""
        self._is_actor = False
        self._read_title: Callable[[], str | None] | None = None
        """Gives what a library calls this actor, once that is known."""
        self._is_constructing = False
        self.driver: DriverProbe | None = None

    def joining(self, cluster: str, worker_id: str | None) -> None:
        """Called as the process connects to Ray. A driver has no `worker_id`."""
        probe = self._probe
        versions = None if worker_id else ray_internals.imported_version()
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
        """Stands around `os._exit`, which skips the exit handler by which a driver would tell of its end."""
        try:
            if self.driver:
                wrapping.observe("os._exit", self.driver.leave)
        finally:  # whatever a signal handler raises meanwhile
            original(status)

    def assigned(self, work: str, function: str, facts: ray_internals.Facts) -> None:
        """Called as a task or an actor begins, after Ray has set the mask and before the user's code loads.

        A task that has nothing to do with GPUs, on the same terms as the last, gets the much shorter `Repeated`.
        """
        probe = self._probe
        if probe.is_over:
            return
        with probe.lock:
            self._assignments += 1
            assignment = probe.worker = f"{probe.process}#{self._assignments}"
            _tell_children(assignment)
            self._is_actor = self._is_constructing = facts["kind"] == "actor"
            self._running_task = None if self._is_actor else assignment
            function = libraries.function_name(function)
            self._read_title = libraries.title_reader(function) if self._is_actor else None
            no_masks = _no_masks()
            reading = probe.begin_work(has_gpus=bool(facts["slots"]))
            self._calls.assigned(facts["ray_ids"], reading["fixed"])
            terms = no_masks, facts, reading
            if terms == self._last_terms and not (facts["slots"] or reading["contexts"] or reading["peak"]):
                self._journal.write(Repeated(process=probe.process, id=assignment, work=work, function=function))
            else:
                self._journal.write(
                    Assigned(
                        process=probe.process,
                        id=assignment,
                        work=work,
                        function=function,
                        no_masks=no_masks,
                        **facts,
                        **reading,
                    )
                )
                self._last_terms = terms
        if self._is_actor and self.on_first_actor:
            hook_calls, self.on_first_actor = self.on_first_actor, None
            hook_calls()

    def failed_assignment(self, work: str, function: str, facts: ray_internals.Facts, error: IndexError) -> None:
        """Called in place of `assigned` if Ray fails to set the mask, of which the worker dies."""
        self.assigned(work, function, facts)
        self.raised(error, in_constructor=True)

    def call_ended(self, early_exit: SystemExit | None = None) -> None:
        """Called when an actor's constructor or one of its methods has ended, before its caller can know.

        `early_exit` is what cut it short, if anything did. Such a constructor had no chance to use its GPU.
        """
        if self._running_task:  # a task has its own end
            return
        probe = self._probe
        probe.look()
        if self._is_constructing and not early_exit and not libraries.is_unready_replica():
            self._is_constructing = False
            self._journal.write(Constructed(process=probe.process, id=probe.worker or ""))
        title = self._read_title() if self._read_title else None
        if title:
            self._read_title = None
            self._journal.write(Titled(process=probe.process, id=probe.worker or "", title=title))

    def raised(self, error: BaseException, in_constructor: bool = False, is_cancelled: bool = False) -> None:
        """Called with each error that Ray hands to a caller. One from an actor's method does not end the actor."""
        from placement_checks.observe.probe.holder_events import summary

        self._calls.raised(getattr(error, "cause", None) or error)
        if self._running_task or (self._is_actor and in_constructor):
            text = None if is_cancelled else summary(error)
            self._journal.write(Raised(process=self._probe.process, id=self._probe.worker or "", error=text))

    def refuse(self, reason: str) -> None:
        """Called if the hooks do not fit this Ray. The job runs on, and the user hears that it gets no verdict."""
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
        """Called as a value is ready to leave. The receiver may kill the actor, which could hide a new context."""
        if self._is_actor:
            self._probe.look_for_new_context()

    def task_ended(self, early_exit: SystemExit | None) -> None:
        """Called as a task ends, while it still has its mask. `early_exit` is what cut it short, if anything did."""
        if early_exit:
            self.raised(early_exit)
        self._probe.end_task()
        if self._running_task:
            self._journal.write(TaskEnded(process=self._probe.process, id=self._running_task))
            self._running_task = None

    def submitted(self, handle: object, facts: ray_internals.Facts) -> None:
        """Called when the process has asked for a task, or for the actor of this `handle`."""
        self._journal.write(Submitted(by=self._probe.worker, **facts))
        if self.driver:
            is_plain_gpu_work = "resources" in facts and not facts.get("holder")  # a trial's actor is Tune's to end
            self.driver.submitted(handle if is_plain_gpu_work else None, facts["work"])

    def killing(self, work: str, may_restart: bool) -> None:
        """Called before `ray.kill`. The actor gets no last reading, so NVML is sampled first."""
        self._probe.sample()
        self._journal.write(Killed(work=work, may_restart=may_restart))

    def cancelling(self, work: str, force: bool, recursive: bool) -> None:
        if force:  # which kills the task's worker
            self._probe.sample()
        self._journal.write(Cancelled(work=work, force=force, recursive=recursive))

    def group_made(self, group: str, name: str, bundles: list[dict[str, float]]) -> None:
        self._journal.write(GroupAsked(group=group, name=name, bundles=bundles, by=self._probe.worker))

    def removing_group(self, group: str) -> None:
        self._journal.write(GroupRemoved(group=group))

    def trial_changed(self, change: str, trial: Any, detail: Any) -> None:
        from placement_checks.observe.probe import holder_events

        if change == "status" and detail in ("TERMINATED", "ERROR"):
            self._probe.sample()  # before Tune ends the trial's actor
        holder_events.trial_changed(self._journal, change, trial, detail)


def _no_masks() -> str:
    """Returns the variable `NO_MASKS` as `os.environ.get` would, which is slow for one that is not set."""
    variables = getattr(os.environ, "_data", None)
    if variables is not None and _NO_MASKS_BYTES not in variables:
        return ""
    return os.environ.get(NO_MASKS, "")


def _tell_children(worker: str) -> None:
    """Names the assignment in the environment, as `os.environ` would, but past the slow hook on `os.putenv`."""
    variables = getattr(os.environ, "_data", None)
    if variables is None:  # the job has put something else in its place
        os.environ[WORKER_VARIABLE] = worker
    else:
        variables[_WORKER_VARIABLE_BYTES] = worker.encode()
    posix.putenv(_WORKER_VARIABLE_BYTES, worker)


current: WorkProbe | None = None
"""This process's, once `install` has run."""


def catch_up() -> None:
    """In a driver, journals what Ray's tables say by now."""
    if current and current.driver:
        current.driver.catch_up()


def install(probe: Probe, calls: CallProbe) -> None:
    global current
    hooks = current = WorkProbe(probe, calls)

    def hook_calls() -> None:
        """Sets the hooks that only an actor needs. Elsewhere they would slow every task."""
        ray_internals.on_call_end(hooks.call_ended)
        ray_internals.on_pickled(hooks.pickled)

    hooks.on_first_actor = hook_calls
    os.register_at_fork(after_in_child=lambda: wrapping.observe("a fork", hooks.begin))
    ray_internals.on_lost_hook(hooks.refuse)
    ray_internals.on_assignment(hooks.assigned)
    ray_internals.on_failed_assignment(hooks.failed_assignment)
    ray_internals.on_task_end(hooks.task_ended)
    ray_internals.on_error(hooks.raised)
    libraries.on_training_error(calls.raised)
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
