"""Writes a run's evidence from its journal."""

import dataclasses

from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import Event, Journal
from placement_checks.run.job import Job

LOST_OBSERVATIONS = "Observations were lost, as the temporary folder could not be written. Is its disk full?"


def save_evidence(job: Job, outcome: Outcome, ended: float) -> None:
    journal = Journal(job.folder)
    events = journal.read_new()
    if outcome.kind not in ("broken", "interrupted") and (fault := _fault(journal, events, ended)):
        outcome = Outcome(kind="broken", message=fault)
    evidence = assemble(dataclasses.replace(job.heading, outcome=outcome), events, began=job.began, ended=ended)
    files.save(evidence, job.out / files.FILE_NAME)


def _fault(journal: Journal, events: list[Event], ended: float) -> str | None:
    """Why the record cannot be trusted, if it cannot."""
    if not journal.is_complete:
        return LOST_OBSERVATIONS
    for event in events:
        if event["event"] == "fault" and event["at"] <= ended:
            return f"The probe does not fit this Ray or this process: {event['message']}"
    probed = {event["work"] for event in events if event["event"] == "assigned"}
    actor_of = {}  # Tune names a trial's actor only once that has started
    for event in events:
        if event["event"] == "holder_actor":
            actor_of[event["holder"]] = event["work"]
        elif event["event"] == "holder_status" and event["status"] == "completed":
            actor = actor_of.get(event["holder"])
            if actor and actor not in probed:
                return (
                    "A trial or actor ran without the probe. Does its runtime_env start another Python or a container?"
                )
    return None
