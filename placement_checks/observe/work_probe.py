"""The probe's hooks on Ray's work: what a process asks Ray for, what it is given, and how trials fare."""

import os
from typing import Any

from placement_checks import ray_internals
from placement_checks.observe.journal import WORKER_VARIABLE
from placement_checks.observe.probe import Probe
from placement_checks.observe.work_events import Assigned, Repeated, Submitted, TaskEnded


class WorkProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._journal = probe.journal
        self.begin()

    def begin(self) -> None:
        self._assignments = 0
        self._running_task: str | None = None
        self._last_terms: object = None
        self._is_actor = False

    def assigned(self, work: str, function: str, facts: ray_internals.Facts) -> None:
        probe = self._probe
        with probe.lock:
            self._assignments += 1
            name = probe.worker = os.environ[WORKER_VARIABLE] = f"{probe.process}#{self._assignments}"
            self._is_actor = facts["kind"] == "actor"
            self._running_task = None if self._is_actor else name
            no_masks = os.environ.get("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "")
            figures = probe.begin_work(has_gpus=bool(facts["slots"]))
            terms = no_masks, facts, figures
            if terms == self._last_terms and not (facts["slots"] or figures["contexts"] or figures["peak"]):
                self._journal.write(Repeated(process=probe.process, id=name, work=work, function=function))
            else:
                self._last_terms = terms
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

    def call_ended(self) -> None:
        if not self._running_task:  # a task has its own end
            self._probe.look()

    def pickled(self) -> None:
        """An actor may be killed as soon as its caller has the value, which could hide a new context."""
        if self._is_actor:
            self._probe.look_for_new_context()

    def task_ended(self) -> None:
        with self._probe.lock:
            self._probe.end_task()
            if self._running_task:
                self._journal.write(TaskEnded(process=self._probe.process, id=self._running_task))
                self._running_task = None

    def submitted(self, work: str, holder: str | None) -> None:
        self._journal.write(Submitted(work=work, by=self._probe.worker, holder=holder))

    def trial_changed(self, change: str, trial: Any, detail: Any) -> None:
        from placement_checks.observe import holder_events

        if change == "status" and detail in ("TERMINATED", "ERROR"):
            self._probe.sample()
        holder_events.trial_changed(self._journal, change, trial, detail)


def install(probe: Probe) -> None:
    hooks = WorkProbe(probe)
    os.register_at_fork(after_in_child=hooks.begin)
    ray_internals.on_assignment(hooks.assigned)
    ray_internals.on_call_end(hooks.call_ended)
    ray_internals.on_task_end(hooks.task_ended)
    ray_internals.on_pickled(hooks.pickled)
    ray_internals.before_kill(probe.sample)
    ray_internals.on_submission(hooks.submitted)
    ray_internals.on_trial_change(hooks.trial_changed)
    ray_internals.keep_startup_code_in_workers()
    ray_internals.on_reuse(probe.begin_trial)
