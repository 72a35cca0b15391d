"""The parent of every process of a run. It keeps the deadline, cleans up and writes the evidence.

It starts before the run's temporary folder is made and has a session of its own, so it still does all that when the
harness is killed. Its standard input is a socket, over which the harness sends, in turn: the job as far as it is known;
the number of leases and their descriptors, once the whole job is in the folder; and each signal that it gets.
"""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from placement_checks.evidence.files import FILE_NAME
from placement_checks.evidence.model import EXIT_GRACE, RELEASE_GRACE, Outcome
from placement_checks.observe import procfs
from placement_checks.observe.events import Stop
from placement_checks.observe.journal import now
from placement_checks.observe.sample_requests import PATIENCE, wake
from placement_checks.run import saving, sweep
from placement_checks.run.interrupts import SIGNALS
from placement_checks.run.job import LOG_FILE, SCRIPT_ENVIRONMENT_FILE, Job, command
from placement_checks.run.live.so_far import Saver
from placement_checks.run.run_state import RunState

_TICK = 0.05
_SAMPLER_START = 60.0
_CLUSTER_START = 300.0
_BEYOND_GRACE = 1.0
_RELAY_DELAY = 0.5
_SLOW_ENDING = 2.0
_AFTER_SECOND_SIGNAL = 10.0
_SAMPLER = "placement_checks.observe.sampler"
_DRIVER = "placement_checks.run.launch.driver"
_COMPANION = "placement_checks.run.launch.companion"


class _RunEndedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Harness:
    """The keeper's end of its socket."""

    def __init__(self) -> None:
        self.connection = Connection(sys.stdin.fileno())
        self.signals: list[int] = []
        self.is_gone = False
        """Also if the keeper itself was signalled: either way, nobody is there to ask a second time."""
        for number in (*SIGNALS, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "is_gone", True))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def listen(self, seconds: float) -> None:
        try:
            if self.connection.poll(seconds):
                self.signals.append(self.connection.recv())
        except (EOFError, OSError):
            self.is_gone = True
            time.sleep(seconds)


class Keeper:
    """The processes of one run, from their start until they may be ended."""

    def __init__(self, job: Job, harness: _Harness, log: int) -> None:
        self._job = job
        self._harness = harness
        self._log = log
        self._state = RunState(job.folder)
        self._saver = Saver(job.folder, job.out, lambda: saving.save_so_far(job, self._state.samplers.values()))
        self._driver: subprocess.Popen[bytes] | None = None

    def observe(self) -> Outcome:
        """Returns once observation has ended, with the run's processes still there."""
        job = self._job
        environments = {node.host.name: node.environment for node in job.nodes}.values()
        try:
            self._await_samplers([self._start_sampler(environment) for environment in environments])
            companion = self._start_companion() if job.companion_environment else None
            self._driver = self._start_driver(self._await_cluster(companion) if companion else job.driver_environment)
            outcome = self._await_outcome(self._driver)
            if companion and companion.poll() is not None:  # only now, so that the script could finish
                raise _broken(f"The process that observed the cluster died; see {LOG_FILE}.")
            if outcome.kind == "finished":
                self._await_release()
            return outcome
        except _RunEndedError as ending:
            return ending.outcome
        finally:
            self._saver.close()
            self._stop_samplers()

    def let_driver_tidy_up(self, outcome: Outcome, ended: float) -> None:
        """On somebody else's Ray it takes back what it left there, and an interrupted script may have work to save."""
        if self._driver and self._job.address and not self._job.command:
            self._driver.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._driver.wait(PATIENCE)
        elif self._driver and self._job.command and outcome.kind in ("interrupted", "ongoing"):
            with ThreadPoolExecutor(1) as background:
                saved, began = None, now()
                is_unasked = outcome.kind == "ongoing"  # nobody is there to interrupt it a second time
                limit = "it has" if is_unasked else "a second interrupt leaves it"
                for _ in self._while_script_ends(self._driver, _AFTER_SECOND_SIGNAL if is_unasked else math.inf):
                    if saved is None and now() > began + _SLOW_ENDING:
                        # Whoever sent the signal may lose patience, and kill this process too.
                        saved = background.submit(saving.save_evidence, self._job, outcome, ended)
                        self._tell(f"waiting for the script; {limit} {_AFTER_SECOND_SIGNAL:g} s")

    def _while_script_ends(self, script: "subprocess.Popen[bytes]", at_most: float) -> Iterator[None]:
        """Passes each signal on. After the first, the script may take as long as it would unwatched."""
        harness, passed_on = self._harness, 0
        until = min(max(self._job.began + self._job.timeout, now() + PATIENCE), now() + at_most)
        # A shell that runs the script may end before it.
        while (script.poll() is None or (self._state.driver and procfs.is_alive(self._state.driver))) and now() < until:
            for number in harness.signals[passed_on:] or [signal.SIGINT] * (not passed_on):
                _pass_on(number, script)
                passed_on += 1
            if harness.is_gone or passed_on > 1:
                until = min(until, now() + (PATIENCE if harness.is_gone else _AFTER_SECOND_SIGNAL))
            yield
            harness.listen(_TICK)

    def _tell(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._job.streams[2] if self._job.streams else self._log, f"placement-checks: {text}\n".encode())

    def _start_sampler(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        sampler = command(_SAMPLER, self._job.folder)
        return subprocess.Popen(sampler, env=environment, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)

    def _start_companion(self) -> "subprocess.Popen[bytes]":
        job = self._job
        return subprocess.Popen(
            command(_COMPANION, job.folder),
            env=job.companion_environment,
            cwd=job.working_folder,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )

    def _await_cluster(self, companion: "subprocess.Popen[bytes]") -> dict[str, str]:
        """Gives the environment in which the script joins it."""
        file = self._job.folder / SCRIPT_ENVIRONMENT_FILE
        for _ in self._ticks(min(self._job.timeout, _CLUSTER_START)):
            if self._state.outcome:
                raise _RunEndedError(self._state.outcome)
            if file.exists():
                return dict(json.loads(file.read_bytes()))
            if companion.poll() is not None:
                raise _broken(f"The process that observes the cluster died as it started; see {LOG_FILE}.")
        raise _broken(f"The cluster could not be joined and observed in time; see {LOG_FILE}.")

    def _start_driver(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        job = self._job
        given, output, error = job.streams or (subprocess.DEVNULL, self._log, self._log)
        try:
            return subprocess.Popen(
                job.command or command(_DRIVER, job.folder),
                env=environment,
                cwd=job.working_folder,
                stdin=given,
                stdout=output,
                stderr=error,
                start_new_session=True,  # so that Ctrl-C can go to its whole group, as a terminal's does
            )
        except OSError as failure:
            raise _RunEndedError(Outcome(kind="bad_scenario", message=f"It cannot be started: {failure}")) from None

    def _ticks(self, seconds: float) -> Iterator[None]:
        until = now() + seconds
        while now() < until:
            self._state.update()
            if self._state.failure:
                raise _broken(self._state.failure)
            yield
            self._saver.step()
            self._harness.listen(_TICK)
            if self._harness.signals or self._harness.is_gone:
                raise _RunEndedError(saving.INTERRUPTED)

    def _await_samplers(self, samplers: "list[subprocess.Popen[bytes]]") -> None:
        for _ in self._ticks(min(_SAMPLER_START, max(self._job.timeout, PATIENCE))):
            if self._state.samplers_started == len(samplers):
                return
            if any(sampler.poll() for sampler in samplers):
                raise _broken(f"The NVML sampler died as it started; see {LOG_FILE}.")
        raise _broken("NVML does not answer.")

    def _await_outcome(self, driver: "subprocess.Popen[bytes]") -> Outcome:
        for _ in self._ticks(self._job.timeout):
            if dead := self._state.dead_daemon():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    driver.wait(0.5)  # Ray's daemons share the driver's fate, and may go first
                if driver.returncode != -signal.SIGKILL:
                    raise _broken(f"Ray's {dead} died during the run; see {LOG_FILE}.")
            if (status := driver.poll()) is not None:
                return self._after_exit(status)
            if self._state.outcome:
                return self._state.outcome
        return Outcome(kind="timeout", message=f"The run did not end within its timeout of {self._job.timeout:g} s.")

    def _after_exit(self, status: int) -> Outcome:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self._job.command:
            return Outcome(kind="broken", message=f"The Ray driver {how} before the workload ended; see {LOG_FILE}.")
        self._state.update()
        remarks = [how] * bool(status) + ["never started Ray"] * (self._state.driver is None)
        message = f"The script {' and '.join(remarks)}." if remarks else ""
        return self._state.outcome or Outcome(kind="finished", message=message, script_status=status)

    def _await_release(self) -> None:
        """Watch for as long as a context lingers, up to a little more than its grace.

        A node that has only just joined gets as long for its sampler to start, or it would leave a gap.
        """
        state = self._state
        began, lingering = now(), state.lingering
        settled_at = began + (_RELAY_DELAY if self._job.address else 0)
        for _ in self._ticks(EXIT_GRACE + RELEASE_GRACE + _BEYOND_GRACE):
            # The rows of a process that has gone get their grace from then on, however slow its exit was.
            until = max(began, lingering.last_death()) + RELEASE_GRACE
            if lingering.has_one_exiting():
                until = max(until, began + EXIT_GRACE)
            is_unsettled = state.awaited_nodes or (state.is_sampling() and lingering.processes())
            if now() > until + _BEYOND_GRACE or (now() >= settled_at and not is_unsettled):
                return

    def _stop_samplers(self) -> None:
        self._state.journal.write(Stop())
        for node in self._job.nodes:
            wake(self._job.folder, node.environment)
        until = now() + PATIENCE
        while self._state.is_sampling() and now() < until:
            time.sleep(_TICK / 5)
            self._state.update()


def _broken(message: str) -> _RunEndedError:
    return _RunEndedError(Outcome(kind="broken", message=message))


def _pass_on(number: int, script: "subprocess.Popen[bytes]") -> None:
    """SIGTERM would end a script that handles only Ctrl-C before it could save, so that one gets Ctrl-C."""
    with contextlib.suppress(OSError):
        if number == signal.SIGINT or _handled(script.pid) == {signal.SIGINT}:
            os.killpg(script.pid, signal.SIGINT)
        else:
            script.send_signal(number)


def _handled(pid: int) -> set[int]:
    bits = int(Path(f"/proc/{pid}/status").read_text(errors="replace").partition("SigCgt:")[2].split()[0], 16)
    return {number for number in SIGNALS if bits >> (number - 1) & 1}


def _keep(job: Job, harness: _Harness) -> None:
    sweep.adopt_orphans()
    with saving.log(job) as log:
        try:
            keeper = Keeper(job, harness, log)
            outcome = keeper.observe()
            ended = now()
            keeper.let_driver_tidy_up(outcome, ended)
        finally:
            sweep.end_descendants()
    saving.save_evidence(job, outcome, ended)


def main() -> None:
    folder, out = map(Path, sys.argv[1:])
    harness, job = _Harness(), None
    try:
        try:
            job = harness.connection.recv()
            for _ in range(harness.connection.recv()):
                recv_handle(harness.connection)  # the lease lasts until this process ends
        except (EOFError, OSError):
            if job:
                saving.save_heading(job, saving.INTERRUPTED)
            else:
                out.rmdir()
        else:
            try:
                _keep(Job.load(folder), harness)
            except Exception:
                (out / FILE_NAME).unlink(missing_ok=True)  # the evidence so far must not pass for that of the end
                raise
    except OSError as error:
        sys.exit(f"the evidence could not be written: {error}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
