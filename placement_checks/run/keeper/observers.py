"""Starts, follows and stops the processes that observe a run. It runs in the keeper, for both kinds of run.

Each host has a sampler, which reads NVML. A script that joins a cluster also has a companion, a second driver that
starts that cluster or observes it.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from placement_checks.attribution.tolerances import EXIT_GRACE, RELEASE_GRACE
from placement_checks.evidence.model import Outcome
from placement_checks.observe.journal.events import Stop
from placement_checks.observe.journal.journal import now
from placement_checks.observe.journal.sample_requests import SAMPLE_TIMEOUT, wake
from placement_checks.run.harness_link import HarnessLink
from placement_checks.run.job import LOG_FILE, SCRIPT_ENVIRONMENT_FILE, Job
from placement_checks.run.keeper import saving, sweep
from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.live.so_far import Saver
from placement_checks.run.outcomes import INTERRUPTED, broken
from placement_checks.startup import programs

TICK = 0.05
"""Seconds between two of the keeper's looks at its run."""

_SAMPLER_START = 60.0
_CLUSTER_START = 300.0
"""These two are the most seconds that the samplers, and the companion with its cluster, may take to start."""
_BEYOND_GRACE = 1.0
"""Seconds for which a lingering context is watched past its grace, so that the evidence shows it to be late."""
_RELAY_DELAY = 0.5
"""Seconds that the last events of an existing cluster's nodes get to reach the journal."""
_SAMPLER = "placement_checks.observe.sampler.sampler"
_COMPANION = "placement_checks.run.launch.companion"


class RunEndedError(Exception):
    """Observation cannot go on, and the run ends with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Observers:
    """The observation of one run.

    The keeper calls `start` before the workload, `step` or `ticks` while that runs, `await_release` after it, and
    `stop` in any case.
    """

    def __init__(self, job: Job, harness: HarnessLink, log: int) -> None:
        self._job = job
        self._harness = harness
        self._log = log
        self.state = RunState(job.folder)
        self.saver = Saver(job.folder, job.out, lambda: saving.save_so_far(job, self.state.samplers.values()))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._companion: subprocess.Popen[bytes] | None = None

    def start(self) -> dict[str, str]:
        """Start the observers, and return the workload's environment once every host is observed.

        Raises `RunEndedError`.
        """
        job = self._job
        environments = {node.host.name: node.environment for node in job.nodes}.values()
        self._await_samplers([self._start(_SAMPLER, environment) for environment in environments])
        if job.companion_environment is None:
            return job.driver_environment
        self._companion = self._start(_COMPANION, job.companion_environment, job.working_folder)
        return self._await_cluster(self._companion)

    def step(self, *others: "subprocess.Popen[bytes] | None") -> None:
        """Follow the journal, save the evidence so far if that is due, and collect the orphans that have ended.

        `others` are the keeper's other children.
        """
        self.state.update()
        self.saver.step()
        children = [*self._processes, *filter(None, others)]
        running = {child.pid for child in children if child.poll() is None}
        sweep.reap_orphans(spare={*running, self.saver.child})

    def ticks(self, seconds: float, workload: "subprocess.Popen[bytes] | None" = None) -> Iterator[None]:
        """Take a `step` and yield, again and again, for that many seconds.

        Raises `RunEndedError` if a sampler fails or the run is interrupted.
        """
        until = now() + seconds
        while now() < until:
            self.step(workload)
            if self.state.failure:
                raise RunEndedError(broken(self.state.failure))
            yield
            self._harness.listen(TICK)
            if self._harness.signals or self._harness.is_gone:
                raise RunEndedError(INTERRUPTED)

    def failure(self) -> Outcome | None:
        """The outcome of a run whose observation has broken down. None while it works."""
        if self.state.failure:
            return broken(self.state.failure)
        if self._companion and self._companion.poll() is not None:
            return broken(f"The process that observed the cluster died; see {LOG_FILE}.")
        return None

    def await_release(self) -> None:
        """Watch for as long as a context lingers, up to a little more than its grace. Raises `RunEndedError`.

        A node that has only just joined gets as long for its sampler to start, or it would leave a gap.
        """
        state = self.state
        began, lingering = now(), state.lingering
        settled_at = began + (_RELAY_DELAY if self._job.address else 0)
        for _ in self.ticks(EXIT_GRACE + RELEASE_GRACE + _BEYOND_GRACE):
            # The rows of a process that has gone get their grace from then on, however slow its exit was.
            until = max(began, lingering.last_death()) + RELEASE_GRACE
            if lingering.has_one_exiting():
                until = max(until, began + EXIT_GRACE)
            is_unsettled = state.awaited_nodes or (state.is_sampling() and lingering.processes())
            if now() > until + _BEYOND_GRACE or (now() >= settled_at and not is_unsettled):
                return

    def stop(self) -> None:
        """End the observation. The companion lives on, as the run's Ray may be its own."""
        self.saver.close()
        self.state.journal.write(Stop())
        for node in self._job.nodes:
            wake(self._job.folder, node.environment)
        until = now() + SAMPLE_TIMEOUT
        while self.state.is_sampling() and now() < until:
            time.sleep(TICK / 5)
            self.state.update()

    @property
    def pids(self) -> set[int]:
        """The PIDs of the observers that still run."""
        return {process.pid for process in self._processes if process.poll() is None}

    def _start(self, module: str, environment: dict[str, str], folder: Path | None = None) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            programs.main_of(module, self._job.folder),
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            preexec_fn=sweep.end_with_parent,
        )
        self._processes.append(process)
        return process

    def _await_samplers(self, samplers: "list[subprocess.Popen[bytes]]") -> None:
        for _ in self.ticks(min(_SAMPLER_START, max(self._job.timeout, SAMPLE_TIMEOUT))):
            if self.state.samplers_started == len(samplers):
                return
            if any(sampler.poll() for sampler in samplers):
                raise RunEndedError(broken(f"The NVML sampler died as it started; see {LOG_FILE}."))
        raise RunEndedError(broken("NVML does not answer."))

    def _await_cluster(self, companion: "subprocess.Popen[bytes]") -> dict[str, str]:
        """Wait until the companion has the cluster ready, and return the environment in which the script joins it."""
        file = self._job.folder / SCRIPT_ENVIRONMENT_FILE
        for _ in self.ticks(min(self._job.timeout, _CLUSTER_START)):
            if self.state.outcome:
                raise RunEndedError(self.state.outcome)
            if file.exists():
                return dict(json.loads(file.read_bytes()))
            if companion.poll() is not None:
                raise RunEndedError(broken(f"The process that observes the cluster died at its start; see {LOG_FILE}."))
        raise RunEndedError(broken(f"The cluster could not be joined and observed in time; see {LOG_FILE}."))
