"""The parent of every process of a run. It keeps the deadline, cleans up and writes the evidence.

It has a session of its own, so it still does all that when the harness is killed: its standard input then closes.
"""

import contextlib
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from placement_checks.evidence.model import RELEASE_GRACE, Outcome
from placement_checks.observe.events import Stop
from placement_checks.observe.journal import now
from placement_checks.observe.sample_requests import PATIENCE, wake
from placement_checks.run import sweep
from placement_checks.run.job import LOG_FILE, Job, command
from placement_checks.run.record import save_evidence
from placement_checks.run.run_state import RunState

_TICK = 0.05
_SAMPLER_START = 60.0
_BEYOND_GRACE = 1.0
_RELAY_DELAY = 0.5
_SAMPLER = "placement_checks.observe.sampler"
_DRIVER = "placement_checks.run.launch.driver"


class _RunEndedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Keeper:
    def __init__(self, job: Job, log: IO[bytes]) -> None:
        self._job = job
        self._log = log
        self._state = RunState(job.folder)
        self._driver: subprocess.Popen[bytes] | None = None
        self._signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.append(number))

    def observe(self) -> Outcome:
        """Returns once observation has ended, with the run's processes still there."""
        job = self._job
        environments = {node.host.name: node.environment for node in job.nodes}.values()
        try:
            self._await_samplers([self._start_sampler(environment) for environment in environments])
            self._driver = self._start_driver()
            outcome = self._await_outcome(self._driver)
            if outcome.kind == "finished":
                self._await_release()
            return outcome
        except _RunEndedError as ending:
            return ending.outcome
        finally:
            self._stop_samplers()

    def let_driver_tidy_up(self, outcome: Outcome) -> None:
        """On somebody else's Ray it takes back what it left there, and an interrupted script may have work to save."""
        if self._driver and (self._job.address or (self._job.script and outcome.kind == "interrupted")):
            self._driver.send_signal(signal.SIGINT if self._job.script else signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._driver.wait(PATIENCE)

    def _start_sampler(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        sampler = command(_SAMPLER, self._job.folder)
        return subprocess.Popen(sampler, env=environment, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)

    def _start_driver(self) -> "subprocess.Popen[bytes]":
        job = self._job
        given, output, error = job.streams or (subprocess.DEVNULL, self._log.fileno(), self._log.fileno())
        try:
            return subprocess.Popen(
                job.script or command(_DRIVER, job.folder),
                env=job.driver_environment,
                cwd=job.working_folder,
                stdin=given,
                stdout=output,
                stderr=error,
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
            if select.select([sys.stdin], [], [], _TICK)[0] or self._signals:
                raise _RunEndedError(Outcome(kind="interrupted", message="The run was interrupted."))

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
        if not self._job.script:
            return Outcome(kind="broken", message=f"The Ray driver {how} before the workload ended; see {LOG_FILE}.")
        self._state.update()
        remarks = [how] * bool(status) + ["never started Ray"] * (self._state.driver is None)
        message = f"The script {' and '.join(remarks)}." if remarks else ""
        return self._state.outcome or Outcome(kind="finished", message=message, script_status=status)

    def _await_release(self) -> None:
        """Watch for as long as a context lingers, up to a little more than the grace."""
        settled_at = now() + (_RELAY_DELAY if self._job.address else 0)
        for _ in self._ticks(RELEASE_GRACE + _BEYOND_GRACE):
            if now() >= settled_at and not (self._state.is_sampling() and self._state.has_lingering_context()):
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


def main() -> None:
    job = Job.load(Path(sys.argv[1]))
    sweep.adopt_orphans()
    try:
        with (job.out / LOG_FILE).open("ab") as log:
            keeper = Keeper(job, log)
            outcome = keeper.observe()
        ended = now()
        keeper.let_driver_tidy_up(outcome)
    finally:
        sweep.end_descendants()
    try:
        save_evidence(job, outcome, ended)
    except OSError as error:
        sys.exit(f"the evidence could not be written: {error}")
    finally:
        shutil.rmtree(job.folder, ignore_errors=True)
