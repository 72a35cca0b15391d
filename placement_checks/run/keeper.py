"""The parent of every process of a run. It keeps the deadline, cleans up and writes the evidence.

It has a session of its own, so it still does all that when the harness is killed: its standard input then closes.
"""

import contextlib
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from placement_checks.evidence.model import RELEASE_GRACE, Ask, Obstacle, Outcome
from placement_checks.observe import procfs
from placement_checks.observe.journal import Event, Journal, now
from placement_checks.observe.sample_requests import PATIENCE, request_sample
from placement_checks.run import sweep
from placement_checks.run.job import LOG_FILE, Job, command
from placement_checks.run.record import save_evidence

_TICK = 0.05
_SAMPLER_START = 60.0
_BEYOND_GRACE = 1.0


class _RunEndedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Keeper:
    def __init__(self, job: Job, log: IO[bytes]) -> None:
        self._job = job
        self._log = log
        self._journal = Journal(job.folder)
        self._latest: dict[str, Event] = {}
        self._has_context: dict[str, bool] = {}
        self._signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.append(number))

    def run(self) -> Outcome:
        """Returns once observation has ended, with the run's processes still there."""
        sampler = self._start("placement_checks.observe.sampler", self._job.node_environment, Path("/"))
        try:
            self._await_sampler(sampler)
            job = self._job
            outcome = self._await_outcome(
                self._start("placement_checks.run.launch.driver", job.driver_environment, job.working_folder)
            )
            if outcome.kind == "finished":
                self._await_release()
            return outcome
        except _RunEndedError as ending:
            return ending.outcome
        finally:
            sampler.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                sampler.wait(PATIENCE)

    def _start(self, module: str, environment: dict[str, str], folder: Path) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command(module, self._job.folder),
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )

    def _ticks(self, until: float) -> Iterator[None]:
        while now() < until:
            for event in self._journal.read_new():
                self._latest[event["event"]] = event
                if "contexts" in event:
                    self._has_context[event["process"]] = bool(event["contexts"])
            yield
            if select.select([sys.stdin], [], [], _TICK)[0] or self._signals:
                raise _RunEndedError(Outcome(kind="interrupted", message="The run was interrupted."))

    def _await_sampler(self, sampler: "subprocess.Popen[bytes]") -> None:
        for _ in self._ticks(now() + min(_SAMPLER_START, max(self._job.timeout, PATIENCE))):
            if "sampler_started" in self._latest:
                return
            if "sampler_failed" in self._latest:
                raise _broken(self._latest["sampler_failed"]["message"])
            if sampler.poll():
                raise _broken(f"The NVML sampler died as it started; see {LOG_FILE}.")
        raise _broken("NVML does not answer.")

    def _await_outcome(self, driver: "subprocess.Popen[bytes]") -> Outcome:
        for _ in self._ticks(now() + self._job.timeout):
            if "finished" in self._latest:
                told = self._latest["finished"]["outcome"]
                obstacles = tuple(Obstacle(**obstacle) for obstacle in told["obstacles"])
                return Outcome(**{**told, "obstacles": obstacles, "asks": tuple(Ask(**ask) for ask in told["asks"])})
            if not self._journal.is_complete:
                return Outcome(kind="finished")  # `save_evidence` says why that is an error
            for name, daemon in self._latest.get("ray_started", {}).get("daemons", {}).items():
                if not procfs.is_alive(daemon) and driver.poll() is None:
                    raise _broken(f"Ray's {name} died during the run; see {LOG_FILE}.")
            if (status := driver.poll()) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                raise _broken(f"The Ray driver {how} before the workload ended; see {LOG_FILE}.")
        return Outcome(kind="timeout", message=f"The run did not end within its timeout of {self._job.timeout:g} s.")

    def _await_release(self) -> None:
        """Watch for as long as a context lingers, up to a little more than the grace."""
        driver = self._latest.get("driver", {}).get("process")
        for _ in self._ticks(now() + RELEASE_GRACE + _BEYOND_GRACE):
            claimed = {process for process, has in self._has_context.items() if has and procfs.is_alive(process)}
            if not (claimed | set(request_sample(self._job.folder) or ())) - {driver}:
                return


def _broken(message: str) -> _RunEndedError:
    return _RunEndedError(Outcome(kind="broken", message=message))


def main() -> None:
    job = Job.load(Path(sys.argv[1]))
    sweep.adopt_orphans()
    try:
        with (job.out / LOG_FILE).open("ab") as log:
            outcome = Keeper(job, log).run()
        ended = now()
    finally:
        sweep.end_descendants()
    try:
        save_evidence(job, outcome, ended)
    except OSError as error:
        sys.exit(f"the evidence could not be written: {error}")
    finally:
        shutil.rmtree(job.folder, ignore_errors=True)
