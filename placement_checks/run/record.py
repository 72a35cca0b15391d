"""Writes a run's evidence from its journal."""

import dataclasses

from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.evidence.secrets import scrub
from placement_checks.observe.assemble import assemble
from placement_checks.observe.events import Event, Fault, Misfit
from placement_checks.observe.journal import Journal
from placement_checks.observe.work_events import Assigned, HolderActor, HolderStatus
from placement_checks.run.job import LOG_FILE, Job

_TEXTS = ("error", "name")
"""The fields of events that can repeat the scenario's values."""


def save_evidence(job: Job, outcome: Outcome, ended: float) -> None:
    journal = Journal(job.folder)
    events = journal.read_new()
    if outcome.kind not in ("broken", "interrupted") and (fault := _fault(events, ended)):
        outcome = Outcome(kind="broken", message=fault)
    outcome = dataclasses.replace(outcome, message=scrub(outcome.message, job.secrets))
    if job.secrets:
        events = [
            it.replace(**{key: scrub(vars(it)[key], job.secrets) for key in _TEXTS if key in vars(it)}) for it in events
        ]
        _scrub_log(job)
    evidence = assemble(dataclasses.replace(job.heading, outcome=outcome), events, began=job.began, ended=ended)
    files.save(evidence, job.out / files.FILE_NAME)


def _scrub_log(job: Job) -> None:
    log, draft = job.out / LOG_FILE, job.out / f".{LOG_FILE}.part"
    if not log.exists():
        return
    try:
        with log.open(errors="replace") as lines, draft.open("w") as scrubbed:
            scrubbed.writelines(scrub(line, job.secrets) for line in lines)
    finally:
        log.unlink()  # better no log than one with secrets
    draft.replace(log)


def _fault(events: list[Event], ended: float) -> str | None:
    """Why the record cannot be trusted, if it cannot."""
    for event in events:
        if isinstance(event, Misfit) and event.at <= ended:
            return f"The probe does not fit this Ray: {event.message}"
    if any(isinstance(event, Fault) for event in events):
        return None  # a gap, and it may be why a worker's word is missing
    probed = {event.work for event in events if isinstance(event, Assigned)}
    actor_of = {}  # Tune names a trial's actor only once that has started
    for event in events:
        if isinstance(event, HolderActor):
            actor_of[event.holder] = event.work
        elif isinstance(event, HolderStatus) and event.status == "completed":
            actor = actor_of.get(event.holder)
            if actor and actor not in probed:
                return (
                    "A trial or actor ran without the probe. Does its runtime_env start another Python or a container?"
                )
    return None
