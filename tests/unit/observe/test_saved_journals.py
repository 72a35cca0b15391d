"""Journals that real Ray 2.61 wrote on simulated GPUs. None is from a real card; `tests/hardware` keeps those."""

import json

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import SamplerStopped, from_json
from tests.unit.saved import SAVED


def replay(name, kind):
    events = [from_json(json.loads(line)) for line in (SAVED / f"journals/{name}.jsonl").read_text().splitlines()]
    subject = Subject(name=name, path=name, document={kind: ""})
    outcome = Outcome(kind="finished", script_status=0 if kind == "script" else None)
    ended = next(event.at for event in events if isinstance(event, SamplerStopped))
    return assemble(
        Evidence(scenario=subject, gpus="simulated", outcome=outcome), events, began=events[0].at, ended=ended
    )


def complaints(evidence):
    return {it.name: it.verdict for it in judge(evidence).checks if it.verdict not in ("pass", "not_applicable")}


def test_of_three_brief_trials_in_one_process_the_second_stayed_on_the_cpu():
    evidence = replay("simulated-reused-actor", "tune")
    [context] = evidence.contexts
    attempts = [attempt for holder in evidence.holders for attempt in holder.attempts]
    assert [any(it.start <= at <= it.end for at in context.allocations) for it in attempts] == [True, False, True]
    assert list(complaints(evidence)) == ["reserved_gpus_used"]


def test_two_actors_collide_behind_host_pids_beside_a_display():
    evidence = replay("simulated-collision-behind-host-pids", "actors")
    assert (
        sorted((it.source, it.graphics) for it in evidence.contexts) == [("libcuda", False)] * 2 + [("nvml", True)] * 2
    )
    assert complaints(evidence) == {"distinct_devices": "fail", "uses_assigned_device": "fail"}
    assert not evidence.gaps


def test_a_script_with_children_and_a_task_that_crashed_once():
    """Each of two actors started a Python with its own path, and one with `-I`. One was killed and one dropped."""
    evidence = replay("simulated-script", "script")
    endings = [(holder.name, [attempt.ending for attempt in holder.attempts]) for holder in evidence.holders]
    assert endings == [
        ("Model[0]", ["completed"]),
        ("Model[1]", ["completed"]),
        ("crashes_once[0]", ["failed", "completed"]),
    ]
    kinds = {work.process: work.kind for work in evidence.assignments}
    assert sorted(kinds[it.process] for it in evidence.contexts) == [
        "actor",
        "actor",
        "subprocess",
        "subprocess",
        "task",
    ]
    assert [gap.kind for gap in evidence.gaps] == ["unobserved", "unobserved", "sudden_end"]
    crash, gap = evidence.holders[-1].attempts[0], evidence.gaps[-1]
    assert crash.start <= gap.start <= crash.end
    assert judge(evidence).verdict == "inconclusive"
