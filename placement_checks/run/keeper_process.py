"""Starts the keeper, and follows it until the run's evidence is saved. It runs in the harness, and `runner` uses it.

While it waits, it reports progress and passes signals on. If the keeper is killed, it saves the evidence and tidies up
in the keeper's place. `harness_link` says what passes between the two. The harness is the process that the user
started. The keeper is the process that supervises a run.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

from placement_checks.errors import HarnessError
from placement_checks.evidence import files
from placement_checks.observe.journal.journal import now
from placement_checks.run import outcomes
from placement_checks.run.cluster import surroundings
from placement_checks.run.job import Job
from placement_checks.run.keeper import leftovers, owned_run, saving, sweep
from placement_checks.run.launch.script import NOTICES_FILE
from placement_checks.run.progress import Progress, ProgressReader
from placement_checks.run.signals import interrupts
from placement_checks.run.signals.signal_relay import SignalRelay
from placement_checks.startup import programs

OnProgress = Callable[[Progress], None]

_LONGEST_TEMPORARY_PARENT = 24  # we add 13 characters and Ray up to 70, and a socket's path can have 107
_STEP = 0.2
"""Seconds that the harness waits for the keeper before it reports progress and passes signals on again."""
_KILLED = outcomes.broken("The process that kept the run was killed.")


class KeeperProcess:
    """The harness's handle on the keeper of one run.

    The runner calls `send` with the job as far as it is known, then `keep` with the whole job, and `close` in any case.
    """

    def __init__(self, out: Path, descriptors: Sequence[int]) -> None:
        """Start the keeper, which inherits the `descriptors` under their own numbers."""
        parent = _short_folder(tempfile.gettempdir())
        self.folder = parent / f"pc-{secrets.token_urlsafe(6)}"
        """The run's temporary folder. The runner makes it, and `work_folder` too."""
        self.work_folder = _short_folder(os.environ.get("RAY_TMPDIR"), parent) / f"pc-w{secrets.token_urlsafe(6)}"
        self._has_job = self._is_left_alone = False
        self._connection, theirs = Pipe()
        with theirs, interrupts.all_blocked() as self.blocked_signals:
            self._process = subprocess.Popen(
                programs.main_of("placement_checks.run.keeper.keeper", self.folder, out),
                cwd="/",
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
                # Not a session: a watched script can join the caller's group only from within the caller's session.
                preexec_fn=os.setpgrp if os.getpgrp() else None,
            )

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `keep` finds out what became of the keeper
            self._connection.send(message)

    def keep(self, job: Job, leases: Sequence[int], on_progress: OnProgress, relay: SignalRelay | None) -> None:
        """Hand the keeper the descriptors of the leases, which starts the run, and return once the evidence is saved.

        A watched script has a `relay` for its signals. Raises `HarnessError` if the keeper could not save everything.
        """
        self._has_job = True
        try:
            self.send(len(leases))
            with contextlib.suppress(ConnectionError):
                for descriptor in leases:
                    send_handle(self._connection, descriptor, self._process.pid)
            self._follow(job, on_progress, relay)
        finally:
            if relay:
                relay.leave_keeper()
            self._connection.close()  # which tells a scenario's keeper to stop, if it is still running
            # If the calling program has raised an error of its own, its job runs on, and the keeper finishes alone.
            self._is_left_alone = relay is not None and relay.is_script_alive
            complaint = "" if self._is_left_alone else self._await_end(job)
        if not (job.out / files.FILE_NAME).exists():
            raise HarnessError(f"The run left no evidence: {complaint}")
        if self._process.returncode > 0:
            raise HarnessError(f"At the run's end, {complaint}\nWhat was saved before that is in {job.out}")

    def _await_end(self, job: Job) -> str:
        """Wait for the keeper to end, and return the last line of its error output."""
        errors = self._process.communicate()[1].decode(errors="replace")
        if self._process.returncode < 0 and job.folder.exists():
            _finish_for_keeper(job)
        return errors.strip().rpartition("\n")[2]

    def close(self) -> None:
        """Remove the run's folder unless the keeper still needs it, and end a keeper that never got its whole job."""
        if not self._is_left_alone:
            shutil.rmtree(self.folder, ignore_errors=True)
        if not self._has_job:
            self._process.kill()
            self._process.communicate()
            self._connection.close()
            shutil.rmtree(self.work_folder, ignore_errors=True)

    def _follow(self, job: Job, on_progress: OnProgress, relay: SignalRelay | None) -> None:
        """Report progress and pass signals on, until the keeper and a watched script have both ended."""
        progress, notices, passed_on = ProgressReader(job.folder), _Notices(job.folder), 0
        # If the harness stands in for the script, its end is the job's too. An error in mere progress must not end it.
        ignored_errors = (Exception,) if job.streams else ()
        if relay:
            relay.start(self._connection)
        while self._process.poll() is None:
            with contextlib.suppress(*ignored_errors):
                on_progress(progress.read())
            if not job.streams:
                notices.pass_on()
            if relay:
                relay.step(_STEP)
                continue
            for number in interrupts.received()[passed_on:]:
                self.send(number)
                passed_on += 1
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STEP)
        # The caller is waiting for the job, whatever has become of its keeper.
        while relay and relay.is_script_alive:
            relay.step(0)
            time.sleep(_STEP)


class _Notices:
    """What the probe has told a script's user, which would otherwise be only in the log."""

    def __init__(self, run_folder: Path) -> None:
        self._file = run_folder / NOTICES_FILE
        self._printed: set[str] = set()

    def pass_on(self) -> None:
        """Print each notice that has not been printed yet."""
        with contextlib.suppress(OSError):
            for line in self._file.read_text(errors="replace").splitlines():
                if line not in self._printed:
                    self._printed.add(line)
                    surroundings.tell(line)


def _short_folder(wanted: str | None, otherwise: Path = Path("/tmp")) -> Path:
    """The wanted folder, if it exists and its path leaves room for Ray's sockets."""
    if wanted and os.path.isabs(wanted) and os.path.isdir(wanted):
        return Path(wanted) if len(os.fsencode(wanted)) <= _LONGEST_TEMPORARY_PARENT else otherwise
    return otherwise


def _finish_for_keeper(job: Job) -> None:
    """Save the evidence and tidy up in place of a keeper that was killed. Its observers have ended with it."""
    ended = now()
    if job.watched:
        saving.save_evidence(job, _KILLED, ended)
        shutil.rmtree(job.work_folder, ignore_errors=True)
    else:
        sweep.end_strays(job.folder)
        owned_run.save(job, _KILLED, ended)
        leftovers.remove_all_but_saved(job.work_folder)
