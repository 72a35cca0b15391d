"""The course of a watched script. It runs in the keeper, which must not disturb the user's own job.

The script joins the caller's process group, with the caller's terminal, descriptors and signal mask, so signals reach
it as they would unwatched; `signal_relay` passes on those that were sent to the harness (the process that the user
started) alone. The keeper keeps all signals blocked, as do the observers, since a batch system may send one to every
process of a job. Whatever becomes of the observation, the script runs on. Only `--timeout` and `--fail-fast` end it,
and what outlives it is left alive.
"""

import contextlib
import dataclasses
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence

from placement_checks.evidence.model import Outcome
from placement_checks.observe import ids, procfs
from placement_checks.observe.journal.journal import now
from placement_checks.observe.journal.sample_requests import SAMPLE_TIMEOUT
from placement_checks.run import outcomes
from placement_checks.run.cluster import surroundings
from placement_checks.run.harness_link import HarnessLink, ScriptEnded, ScriptStarted
from placement_checks.run.job import Job, Watched
from placement_checks.run.keeper import saving, survivors, sweep
from placement_checks.run.keeper.observers import TICK, Observers, RunEndedError
from placement_checks.run.masking import log_pipe
from placement_checks.run.masking.run_secrets import RunSecrets
from placement_checks.run.outcomes import broken
from placement_checks.run.signals import witness

_TIME_TO_SAVE = 10.0
"""Seconds between Ctrl-C and the kill, for a script that the user has asked to have ended."""


def keep(job: Job, harness: HarnessLink) -> None:
    """Run the script to its own end, and save its evidence."""
    assert job.watched
    try:
        with log_pipe.opened(job) as log:
            run = _WatchedRun(job, job.watched, harness, log)
            outcome, ended = run.observe()
        saving.save_at_end(job, outcome, ended)
    finally:
        has_machine = any(job.work_folder.glob("*"))
        if not (has_machine and sweep.descendants()):  # a survivor may still need the simulated machine
            shutil.rmtree(job.work_folder, ignore_errors=True)


class _WatchedRun:
    """One watched script, and its observers. `keep` calls `observe` once, which takes it from start to end."""

    def __init__(self, job: Job, watched: Watched, harness: HarnessLink, log: int) -> None:
        self._job = job
        self._watched = watched
        self._harness = harness
        self._log = log
        self._observers = Observers(job, harness, log)
        self._state = self._observers.state
        self._harness_pid = os.getppid()
        self._script: subprocess.Popen[bytes] | None = None
        self._witness: subprocess.Popen[bytes] | None = None
        self._failed_start: Outcome | None = None
        """Why the script runs unobserved, if it does."""
        self._refusal: Outcome | None = None
        """Why some trial can never be placed.

        If the script is cut short, this is the run's outcome. If it ends by itself, its outcome keeps these obstacles.
        """

    def observe(self) -> tuple[Outcome, float]:
        """Run the script, and return how the run ended and when, once the script and the observers have ended."""
        try:
            self._launch(self._start_observers())
            assert self._script
            outcome = self._follow(self._script)
        except RunEndedError as ending:
            outcome = ending.outcome
        except Exception as error:  # a fault of ours is no reason to end the job
            outcome = broken(f"Observation failed: {error!r}")
        self._observers.stop()
        ended = now()
        sweep.end_trees(self._observers.pids)
        if self._script is None:
            return outcome, ended
        if outcome.kind in ("timeout", "ongoing"):
            self._end_script(self._script)
        elif self._script.poll() is None:
            self._tell(f"{outcome.message} The script runs on.")
            self._harness.send(ScriptEnded(self._script.wait()))
        if self._witness:
            self._witness.kill()
            self._witness.wait()
        if self._refusal and outcome.kind in ("timeout", "ongoing", "interrupted"):
            outcome = self._refusal
        elif self._refusal and outcome.kind == "finished":
            outcome = dataclasses.replace(outcome, obstacles=self._refusal.obstacles)
        return survivors.with_survivors(self._failed_start or outcome), ended

    def _start_observers(self) -> dict[str, str]:
        """Start the observers, and return the script's environment.

        If they fail, a job that chooses its own Ray runs unobserved. Any other needs them to reach the Ray that the
        user named, so the `RunEndedError` ends its run.
        """
        try:
            return self._observers.start()
        except RunEndedError as ending:
            if ending.outcome.kind == "interrupted" or not self._watched.chooses_its_ray:
                raise
            self._failed_start = broken(ending.outcome.message)
            self._tell(f"the script runs unobserved: {ending.outcome.message}")
            return self._job.driver_environment

    def _launch(self, environment: dict[str, str]) -> None:
        """Start the witness, and then the script, which may signal its group at once."""
        job, watched = self._job, self._watched
        with contextlib.suppress(OSError):  # the harness then passes every signal on
            self._witness = subprocess.Popen(
                [sys.executable, "-I", "-S", witness.__file__, str(self._harness_pid), *job.command],
                stdin=watched.witnesses_socket,
                stdout=watched.witnesses_socket,
                stderr=subprocess.DEVNULL,
                preexec_fn=self._join_callers_group,
            )
        at = now()
        try:
            self._script = self._start_script(job.command, environment)
        except OSError as error:
            raise RunEndedError(outcomes.of_failed_start(error)) from None
        script = procfs.key(self._script.pid) or ids.nameless(self._script.pid)
        self._harness.send(ScriptStarted(script, at, self._witness.pid if self._witness else os.getpid()))
        os.setpgrp()  # if the caller's group has no number here, the keeper has stayed in it until now
        # Whoever is at the other end of a pipe must notice when the script closes it.
        for descriptor in (watched.witnesses_socket, *watched.descriptors, *(job.streams or ())[:2]):
            if descriptor is not None:
                os.close(descriptor)

    def _start_script(self, command: Sequence[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        """Start the command as the caller's shell would: in its process group, with its streams and signal mask."""
        job, streams = self._job, self._job.streams or (subprocess.DEVNULL, self._log, self._log)

        def prepare_child() -> None:
            self._join_callers_group()
            for number, stream in enumerate(streams):
                if stream is None:
                    os.close(number)
            signal.pthread_sigmask(signal.SIG_SETMASK, job.blocked_signals)

        try:
            return subprocess.Popen(
                command,
                env=environment,
                cwd=job.working_folder,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=self._watched.descriptors,
                preexec_fn=prepare_child,
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # As a shell does with a file that has no `#!` line.
        return self._start_script(["/bin/sh", "-c", 'exec "$@"', "sh", *command], environment)

    def _join_callers_group(self) -> None:
        if self._watched.process_group:
            os.setpgid(0, self._watched.process_group)

    def _follow(self, script: "subprocess.Popen[bytes]") -> Outcome:
        """Observe until the script ends, or is to be ended. Raises `RunEndedError`."""
        harness, deadline, signals_seen = self._harness, now() + self._job.timeout, 0
        while script.poll() is None:
            self._observers.step(script, self._witness)
            failure = self._reason_to_end()
            if failure:
                return failure
            if now() > deadline:
                return outcomes.of_timeout(self._job.timeout)
            if len(harness.signals) > signals_seen:  # whoever sent it may lose patience, and kill this process too
                signals_seen = len(harness.signals)
                self._observers.saver.hurry()
            # A harness that stands in for the script dies only of SIGKILL, which was meant for the job.
            if harness.is_gone and self._job.streams:
                script.kill()
            harness.listen(TICK)
        return self._after_exit(script.returncode)

    def _reason_to_end(self) -> Outcome | None:
        """The outcome if `--fail-fast` has met a failure, and otherwise None.

        The user hears of a trial that can never be placed in any case.
        """
        self._note_refusal()
        outcome = self._state.outcome
        if not (outcome and self._watched.fail_fast) or self._failed_start:
            return None
        return outcome if outcome.kind == "ongoing" else outcomes.ENDED_EARLY

    def _note_refusal(self) -> None:
        """Tell the user of the first trial that can never be placed, and remember why for the run's outcome."""
        outcome = self._state.outcome
        if outcome and outcome.kind == "refused" and not self._refusal:
            self._refusal = outcome
            self._tell(f"FAIL scheduled: {outcome.message}")

    def _after_exit(self, status: int) -> Outcome:
        """The outcome of a script that has ended. The harness is asked first whether a signal interrupted it."""
        harness = self._harness
        harness.send(ScriptEnded(status))
        if self._job.streams and os.getppid() == self._harness_pid:
            os.kill(self._harness_pid, signal.SIGCONT)  # it stops with the script, which may have been woken alone
        until = now() + SAMPLE_TIMEOUT
        while not (harness.has_told_all or harness.is_gone) and now() < until:
            harness.listen(TICK)
        if harness.signals or harness.is_gone:
            return outcomes.INTERRUPTED
        self._state.update()
        self._note_refusal()  # Ray may reject such a trial with an error, which ends the script within one tick
        failure = self._failed_start or self._observers.failure()
        if failure:
            return failure
        self._observers.await_release()
        return outcomes.of_script(status, has_started_ray=self._state.driver is not None)

    def _end_script(self, script: "subprocess.Popen[bytes]") -> None:
        """End the script with Ctrl-C, and then with a kill. A daemon, which has a session of its own, is spared."""
        sessions = {os.getsid(0), script.pid}  # the script itself may have made one

        def in_job() -> set[int]:
            script.poll()
            detached = sweep.descendants(lambda pid: os.getsid(pid) not in sessions)
            return sweep.descendants() - sweep.with_descendants(detached)

        def has_ended() -> bool:  # a shell that runs the script may end before it
            return script.poll() is not None and not self._state.is_driver_alive()

        with contextlib.suppress(ProcessLookupError):
            group = os.getpgid(script.pid)
            sweep.send(sweep.descendants(lambda pid: os.getpgid(pid) == group), signal.SIGINT)
        sweep.wait_until(has_ended, _TIME_TO_SAVE)
        sweep.kill_until_gone(in_job)

    def _tell(self, text: str) -> None:
        """Print a masked notice to the script's error stream, or else to the log."""
        secrets = RunSecrets(self._job)
        secrets.catch_up()
        surroundings.tell(secrets.redactor.text(text), self._job.streams or (None, None, self._log))
