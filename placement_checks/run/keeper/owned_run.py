"""The course of a scenario, from the start of its workload to its saved evidence. It runs in the keeper.

A scenario is a test, so the keeper owns its processes and ends every one of them. `watched_run` is the counterpart for
a user's own job.
"""

import contextlib
import dataclasses
import math
import os
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from placement_checks.evidence.model import Outcome
from placement_checks.observe.journal.journal import now
from placement_checks.observe.journal.sample_requests import SAMPLE_TIMEOUT
from placement_checks.run import outcomes
from placement_checks.run.harness_link import HarnessLink
from placement_checks.run.job import LOG_FILE, Job
from placement_checks.run.keeper import leftovers, saving, sweep
from placement_checks.run.keeper.observers import TICK, Observers, RunEndedError
from placement_checks.run.masking import log_pipe
from placement_checks.run.outcomes import broken
from placement_checks.run.signals.interrupts import SIGNALS
from placement_checks.startup import programs

_SLOW_ENDING = 2.0
"""Seconds after which the evidence is saved without waiting any longer for an interrupted script to end."""
_AFTER_SECOND_SIGNAL = 10.0
"""Seconds that a script has left once it is interrupted a second time."""
_DRIVER = "placement_checks.run.launch.driver"


def keep(job: Job, harness: HarnessLink) -> None:
    """Run the scenario, end what is left of it, and save its evidence and its files."""
    # A signal to the keeper itself counts like the harness's end: nobody is there to interrupt a second time.
    for number in (*SIGNALS, signal.SIGHUP):
        signal.signal(number, lambda *_: setattr(harness, "is_gone", True))
    signal.pthread_sigmask(signal.SIG_SETMASK, job.blocked_signals)
    try:
        with log_pipe.opened(job) as log:
            try:
                run = _OwnedRun(job, harness, log)
                outcome = run.observe()
                ended = now()
                run.let_driver_tidy_up(outcome, ended)
            finally:
                sweep.end_descendants()
        save(job, outcome, ended)
    finally:
        leftovers.remove_all_but_saved(job.work_folder)


def save(job: Job, outcome: Outcome, ended: float) -> None:
    """Save the evidence of a scenario whose processes have ended, and then Ray's logs."""
    if leftovers.saved_by_workload(job.work_folder):
        outcome = dataclasses.replace(outcome, saved_in=str(job.work_folder))
    try:
        saving.save_at_end(job, outcome, ended)
    finally:
        leftovers.copy_logs(job)


class _OwnedRun:
    """The processes of one scenario, from their start until they may be ended.

    `keep` calls `observe`, then `let_driver_tidy_up`, and then ends whatever is left.
    """

    def __init__(self, job: Job, harness: HarnessLink, log: int) -> None:
        self._job = job
        self._harness = harness
        self._log = log
        self._observers = Observers(job, harness, log)
        self._state = self._observers.state
        self._driver: subprocess.Popen[bytes] | None = None

    def observe(self) -> Outcome:
        """Run the workload under observation, and return how it ended. The run's processes are then still there."""
        try:
            self._driver = self._start_driver(self._observers.start())
            outcome = self._await_outcome(self._driver)
            outcome = self._observers.failure() or outcome  # only now, so that a script could finish
            if outcome.kind == "finished":
                self._observers.await_release()
            return outcome
        except RunEndedError as ending:
            return ending.outcome
        finally:
            self._observers.stop()

    def let_driver_tidy_up(self, outcome: Outcome, ended: float) -> None:
        """Give the driver time to end by itself, in the two cases where killing it would do harm.

        On somebody else's Ray it takes back what it left there, and an interrupted script may have work to save.
        """
        if self._driver is None:
            return
        if self._job.address and not self._job.command:
            self._driver.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._driver.wait(SAMPLE_TIMEOUT)
        elif self._job.command and outcome.kind in ("interrupted", "ongoing"):
            with ThreadPoolExecutor(1) as background:
                saved, began = None, now()
                is_fail_fast = outcome.kind == "ongoing"  # nobody is there to interrupt it a second time
                limit = "it has" if is_fail_fast else "a second interrupt leaves it"
                for _ in self._while_script_ends(self._driver, _AFTER_SECOND_SIGNAL if is_fail_fast else math.inf):
                    if saved is None and now() > began + _SLOW_ENDING:
                        # Whoever sent the signal may lose patience, and kill this process too.
                        saved = background.submit(saving.save_evidence, self._job, outcome, ended)
                        notice = f"placement-checks: waiting for the script; {limit} {_AFTER_SECOND_SIGNAL:g} s\n"
                        os.write(self._log, notice.encode())

    def _while_script_ends(self, script: "subprocess.Popen[bytes]", at_most: float) -> Iterator[None]:
        """Pass each signal on to the script, and yield at every tick until it has ended or its time is up.

        After the first signal, the script may take until the scenario's timeout.
        """
        harness, passed_on = self._harness, 0
        until = min(max(self._job.began + self._job.timeout, now() + SAMPLE_TIMEOUT), now() + at_most)
        # A shell that runs the script may end before it.
        while (script.poll() is None or self._state.is_driver_alive()) and now() < until:
            for number in (harness.signals or [signal.SIGINT])[passed_on:]:  # Ctrl-C if none came
                _pass_on(number, script)
                passed_on += 1
            if harness.is_gone or passed_on > 1:
                until = min(until, now() + (SAMPLE_TIMEOUT if harness.is_gone else _AFTER_SECOND_SIGNAL))
            yield
            harness.listen(TICK)

    def _start_driver(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        job = self._job
        try:
            return subprocess.Popen(
                job.command or programs.main_of(_DRIVER, job.folder),
                env=environment,
                cwd=job.working_folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # so that Ctrl-C can go to its whole group, as a terminal's does
            )
        except OSError as error:
            raise RunEndedError(outcomes.of_failed_start(error)) from None

    def _await_outcome(self, driver: "subprocess.Popen[bytes]") -> Outcome:
        """Wait until the workload ends or its time is up. Raises `RunEndedError` if a daemon of Ray dies first."""
        for _ in self._observers.ticks(self._job.timeout, driver):
            dead = self._state.dead_daemon()
            if dead:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    driver.wait(0.5)  # Ray's daemons share the driver's fate, and may go first
                if driver.returncode != -signal.SIGKILL:
                    raise RunEndedError(broken(f"Ray's {dead} died during the run; see {LOG_FILE}."))
            if driver.poll() is not None:
                return self._after_exit(driver.returncode)
            if self._state.outcome:
                return self._state.outcome
        return outcomes.of_timeout(self._job.timeout)

    def _after_exit(self, status: int) -> Outcome:
        """The outcome once the first process has exited. A script may do that, but our own driver waits to be ended."""
        if not self._job.command:
            return broken(f"The Ray driver {outcomes.ending_of(status)} before the workload ended; see {LOG_FILE}.")
        self._state.update()
        return self._state.outcome or outcomes.of_script(status, has_started_ray=self._state.driver is not None)


def _pass_on(number: int, script: "subprocess.Popen[bytes]") -> None:
    """Send the script a signal. One that handles only Ctrl-C gets Ctrl-C, as SIGTERM would end it before it saves."""
    with contextlib.suppress(OSError):
        if number == signal.SIGINT or _handled(script.pid) == {signal.SIGINT}:
            os.killpg(script.pid, signal.SIGINT)
        else:
            script.send_signal(number)


def _handled(pid: int) -> set[int]:
    """Which of Ctrl-C and SIGTERM the process has a handler for."""
    bits = int(Path(f"/proc/{pid}/status").read_text(errors="replace").partition("SigCgt:")[2].split()[0], 16)
    return {number for number in SIGNALS if bits >> (number - 1) & 1}
