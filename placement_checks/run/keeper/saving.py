"""Assembles a run's evidence from its journal, masks it and writes it. What has been saved is never replaced by less.

It runs in the keeper, and in the keeper's forks while the run goes on. The harness (the process that the user started)
uses it for a run that never began, and in place of a keeper that was killed.
"""

import dataclasses
from collections.abc import Iterable

from placement_checks.evidence import files, writing
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import JournalEvent, Misfit, SamplerStarted
from placement_checks.observe.journal.journal import Joined, Journal, now
from placement_checks.run import outcomes
from placement_checks.run.job import LOG_FILE, Job
from placement_checks.run.live import vouching
from placement_checks.run.masking.run_secrets import RunSecrets
from placement_checks.startup import JOURNAL_FILE


def save_at_end(job: Job, outcome: Outcome, ended: float) -> None:
    """Save the final evidence. If the results' disk does not take it, save it in a spare folder and raise `OSError`.

    The error names that folder, unless the evidence could not be saved there either.
    """
    try:
        save_evidence(job, outcome, ended)
    except OSError as error:
        if not (job.folder / JOURNAL_FILE).exists():
            raise
        try:
            spare = writing.in_spare_folder(
                lambda folder: save_evidence(dataclasses.replace(job, out=folder), outcome, ended)
            )
        except OSError:
            raise error from None
        raise OSError(f"{error.strerror or error}; it is in {spare} instead") from None


def save_evidence(job: Job, outcome: Outcome, ended: float, more: Iterable[JournalEvent] = ()) -> None:
    """Save the evidence of the run up to the moment `ended`. `more` are events to read after the journal's own."""
    if outcome.kind not in ("broken", "interrupted"):
        for event in Journal(job.folder).stream(routine=False):
            if isinstance(event, Misfit) and event.at <= ended:
                outcome = outcomes.broken(f"The probe does not fit this Ray: {event.message}")
                break
    if outcome.script_status and not job.streams:
        outcome = dataclasses.replace(outcome, log=str(job.out / LOG_FILE))
    heading = dataclasses.replace(job.heading, outcome=outcome)
    evidence = assemble(heading, Joined(Journal(job.folder), more), began=job.began, ended=ended)
    redactor = RunSecrets(job).for_evidence(evidence)  # only now, so that it knows the secrets of every event read
    if (job.out / files.FILE_NAME).exists() and not (job.folder / JOURNAL_FILE).exists():
        raise OSError(f"something has removed the run's temporary folder, {job.folder}")
    files.save(evidence, job.out / files.FILE_NAME, redactor)


def save_so_far(job: Job, samplers: Iterable[SamplerStarted]) -> None:
    """Save the evidence of a run that goes on, as if those of the `samplers` that still work had just stopped."""
    vouchers = vouching.stop_events_for_running(samplers, job.folder)
    save_evidence(job, Outcome(kind="ongoing"), now(), vouchers)


def save_heading(job: Job, outcome: Outcome) -> None:
    """Save the evidence of a run that ended before anything was observed."""
    files.save(dataclasses.replace(job.heading, outcome=outcome), job.out / files.FILE_NAME, job.redactor)
