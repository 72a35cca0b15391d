"""Writes a run's evidence, from its journal. What has been saved is never replaced by less."""

import dataclasses
import itertools
import shutil
from collections.abc import Iterable, Iterator

from placement_checks.evidence import files, writing
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import JournalEvent, Misfit, SamplerStarted
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.run.job import LOG_FILE, Job
from placement_checks.run.live import vouching
from placement_checks.run.masking.run_secrets import RunSecrets
from placement_checks.startup import JOURNAL_FILE

INTERRUPTED = Outcome(kind="interrupted", message="The run was interrupted.")


def save_at_end(job: Job, outcome: Outcome, ended: float) -> None:
    """Raises `OSError` if the results' disk has no room. It then says where else the evidence could be put."""
    try:
        save_evidence(job, outcome, ended)
    except OSError as error:
        if not (job.folder / JOURNAL_FILE).exists():
            raise
        spare = writing.spare_folder()
        try:
            save_evidence(dataclasses.replace(job, out=spare), outcome, ended)
        except OSError:
            shutil.rmtree(spare, ignore_errors=True)
            raise error from None
        raise OSError(f"{error.strerror or error}; it is in {spare} instead") from None


def save_evidence(job: Job, outcome: Outcome, ended: float, more: Iterable[JournalEvent] = ()) -> None:
    misfits = (it for it in Journal(job.folder).stream(routine=False) if isinstance(it, Misfit) and it.at <= ended)
    if outcome.kind not in ("broken", "interrupted") and (misfit := next(misfits, None)):
        outcome = Outcome(kind="broken", message=f"The probe does not fit this Ray: {misfit.message}")
    if outcome.script_status and not job.streams:
        outcome = dataclasses.replace(outcome, log=str(job.out / LOG_FILE))
    heading = dataclasses.replace(job.heading, outcome=outcome)
    evidence = assemble(heading, _Joined(Journal(job.folder), more), began=job.began, ended=ended)
    redactor = RunSecrets(job).for_evidence(evidence)  # only now, so that it knows those of every event that was read
    if (job.out / files.FILE_NAME).exists() and not (job.folder / JOURNAL_FILE).exists():
        raise OSError(f"something has removed the run's temporary folder, {job.folder}")
    files.save(evidence, job.out / files.FILE_NAME, redactor)


def save_so_far(job: Job, samplers: Iterable[SamplerStarted]) -> None:
    vouchers = vouching.at_work(samplers, job.folder)
    save_evidence(job, Outcome(kind="ongoing"), now(), vouchers)


class _Joined:
    """Like `itertools.chain`, but it can be read several times."""

    def __init__(self, *parts: Iterable[JournalEvent]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[JournalEvent]:
        return itertools.chain(*self._parts)


def save_heading(job: Job, outcome: Outcome) -> None:
    """The evidence of a run that ended before anything was observed."""
    files.save(dataclasses.replace(job.heading, outcome=outcome), job.out / files.FILE_NAME, job.redactor)
