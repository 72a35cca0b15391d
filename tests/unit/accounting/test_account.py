"""The five parts of reserved time, on literal records. A trace's numbers are half seconds."""

import json
from dataclasses import replace

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.evidence.anonymise import Anonymiser
from placement_checks.evidence.redaction import Redactor
from placement_checks.report import account, json_report
from tests.unit.records import Run, attempt
from tests.unit.saved import EVIDENCE_FILES


def parts(run, **changes):
    """By owner, the parts that are not 0."""
    entries = judge(replace(run.evidence(), **changes)).gpu_time
    named = ((it.holder, it.times._asdict().items()) for it in entries)
    return {name: {part: round(it, 3) for part, it in own if it and part != "load"} for name, own in named}


def worker(run, name="a", card=0, levels="t6_6", **fields):
    """From 1 s to 9 s, with a context from 2 s to 8 s."""
    work = run.trial(name, [card], **fields)
    if levels:
        run.trace(work, card, work.start + (work.end - work.start) / 8, levels)
    return work


def said(run, **changes):
    return " ".join(account.sentences(judge(replace(run.evidence(), **{"private_ray": True} | changes)).account))


def test_a_trial_has_its_groups_time_too():
    run = Run()
    worker(run, group="g")
    run.place("g", 1, 0, 9.5, is_tunes=True)
    assert parts(run) == {"a": {"empty": 1.5, "starting": 1, "busy": 3, "idle": 4}}


def test_time_is_weighted_by_share_and_by_cards():
    run = Run(3)
    worker(run, reserved=0.25)
    both = run.trial("b", [1, 2], uses=[1])
    run.trace(both, 1, 2, "j12")
    assert parts(run) == {"a": {"starting": 0.25, "busy": 0.75, "idle": 1}, "b": {"starting": 9, "busy": 6, "idle": 1}}


def test_a_users_group_has_only_what_its_workers_leave():
    run = Run()
    run.group("pool", 1, 1)
    run.place("pool", 2, 0, 20)
    run.trace(run.actor("m-0", [0], group="pool"), 0, 2, "t12")
    assert parts(run) == {"pool": {"empty": 32}, "m-0": {"starting": 1, "busy": 6, "idle": 1}}


def test_the_rest_of_a_bundle_with_a_worker_is_as_busy_as_that_worker():
    run = Run(min_busy=0.15)
    run.place("pool", 2, 1, 9, smallest=1)
    run.trace(run.actor("m-0", [0], group="pool", reserved=0.25), 0, 2, "t6_6")
    assert parts(run) == {
        "pool": {"empty": 8, "starting": 0.75, "busy": 2.25, "idle": 3},
        "m-0": {"starting": 0.25, "busy": 0.75, "idle": 1},
    }
    assert run.verdict("min_busy") == "pass"


def test_a_second_small_bundle_on_the_workers_card_is_empty():
    run = Run()
    run.place("pool", 1, 1, 9, smallest=0.5)
    run.trace(run.actor("m-0", [0], group="pool", reserved=0.5), 0, 2, "t12")
    assert parts(run)["pool"] == {"empty": 4}


def test_a_trials_bundle_that_no_worker_takes_is_the_trials():
    run = Run()
    run.trial("a", [], group="g")
    run.place("g", 1, 0, 10, is_tunes=True)
    assert parts(run) == {"a": {"empty": 10}}


def test_a_reused_actor_is_each_trials_until_the_next_begins():
    run = Run()
    work = run.work([0], start=0, end=16, group="g")
    run.holder("a", attempt(work, 0, 6))
    run.holder("b", attempt(work, 8, 15))
    run.trace(work, 0, 2, "t8_8t8")
    run.place("g", 1, 0, 17, is_tunes=True)
    assert parts(run) == {"a": {"starting": 2, "busy": 4, "idle": 2}, "b": {"empty": 1, "busy": 4, "idle": 4}}


def test_a_worker_holds_its_card_until_its_exit_begins():
    run = Run()
    run.exits(worker(run), 7)
    assert parts(run) == {"a": {"starting": 1, "busy": 3, "idle": 2}}


@pytest.mark.parametrize("helper", [Run.subprocess, Run.child])
def test_work_that_a_holder_started_keeps_its_card_busy(helper):
    run = Run()
    parent = worker(run, levels="t2_10")
    run.trace(helper(run, parent, uses=[0]), 0, 2, "t4_4t4")
    assert parts(run) == {"a": {"starting": 1, "busy": 4, "idle": 3}}


@pytest.mark.parametrize(("expect", "busy"), [({"borrows": {"Rollout": "Rank"}}, 6), ({}, 3)])
def test_only_a_declared_borrowers_use_is_the_lenders(expect, busy):
    run = Run(**expect)
    run.trace(run.trial("r", [0], role="Rank", holder={"kind": "actor", "group": "Rank"}), 0, 2, "t6_6")
    run.trace(run.trial("e", uses=[0], role="Rollout", holder={"kind": "actor", "group": "Rollout"}), 0, 2, "_6t6")
    assert parts(run)["r"]["busy"] == busy


def test_a_neighbours_work_is_not_the_holders():
    run = Run()
    worker(run, "a", levels="_12", reserved=0.5)
    worker(run, "b", levels="t12", reserved=0.5)
    run.trace(None, 0, 0, "t60")
    assert parts(run)["a"] == {"starting": 0.5, "idle": 3.5}


def test_work_on_another_card_leaves_the_reserved_one_unopened():
    run = Run()
    run.trace(run.trial("a", [0], uses=[1]), 1, 2, "t12")
    assert parts(run) == {"a": {"starting": 8}}


@pytest.mark.parametrize("levels", [None, "?12", "!12"])
def test_a_context_without_a_level_is_unknown(levels):
    run = Run()
    worker(run, levels=levels)
    assert parts(run) == {"a": {"starting": 1, "unknown": 6, "idle": 1}}


def test_the_cards_figure_counts_only_while_the_holder_is_alone():
    run = Run()
    worker(run, levels="?12")
    run.use(run.process("miner", origin="before"), 0, 0, 4)
    run.use(run.process("nvidia-cuda-mps", origin="mps"), 0, 0, 30)
    run.trace(None, 0, 0, "t12_48")
    assert parts(run) == {"a": {"starting": 1, "unknown": 2, "busy": 2, "idle": 3}}


def test_two_holders_on_one_card_do_not_share_its_figure():
    run = Run()
    worker(run, "a", levels=None, reserved=0.5)
    worker(run, "b", levels=None, reserved=0.5)
    run.trace(None, 0, 0, "t60")
    assert parts(run) == {name: {"starting": 0.5, "unknown": 3, "idle": 0.5} for name in "ab"}


def test_a_trace_under_a_pid_that_nvml_did_not_list_is_not_the_workers():
    run = Run()
    work = run.trial("a", [0], uses=[])
    run.use(work, 0, source="libcuda")
    run.trace(work, 0, 2, "t12")
    assert parts(run)["a"]["unknown"] == 6


def test_a_gap_in_the_readings_overrules_the_trace():
    run = Run()
    worker(run, levels="t12")
    run.gap(0, 4, index=0)
    run.gap(0, 30, index=1)
    assert parts(run) == {"a": {"unknown": 3, "busy": 4, "idle": 1}}


def test_a_busy_process_that_may_be_the_holders_makes_its_idle_time_unknown():
    run = Run()
    worker(run, levels="t2_10")
    stranger = run.process(origin="unknown")
    run.use(stranger, 0, 0, 30)
    run.trace(stranger, 0, 0, "_4t8_48")
    assert parts(run) == {"a": {"starting": 1, "busy": 1, "unknown": 3, "idle": 3}}


def test_a_worker_whose_ids_name_no_card_is_unknown():
    run = Run()
    run.trial("a", reserved=1, ray_ids=("7",))
    assert parts(run) == {"a": {"unknown": 8}}


def test_a_card_that_is_booked_twice_counts_once():
    run = Run()
    worker(run, "a", levels="t12")
    worker(run, "b", levels="_12")
    assert parts(run) == {"a": {"starting": 0.5, "busy": 3, "idle": 0.5}, "b": {"starting": 0.5, "idle": 3.5}}


def sweep(*pauses):
    """One trial after the other on the first card, each busy for 2 s and then idle for its pause."""
    run, start = Run(), 0
    for number, pause in enumerate(pauses):
        work = run.trial(
            f"train_ab123_0000{number}",
            [0],
            uses=[],
            start=start,
            end=start + 2 + pause,
            job="01000000",
            holder={"config": (f"pause={pause}", "lr=0.1")},
        )
        run.use(work, 0, work.start, work.end)
        run.trace(work, 0, start, f"j4_{2 * pause}")
        start = work.end
    return run


def test_the_summary_names_the_largest_waste_and_what_limited_the_sweep():
    run = sweep(1, 11, 2)
    run.queue(0, 16, "CPU")
    assert said(run) == (
        "20 s reserved (simulated): 30% busy (at 50% utilisation), 70% idle. Most wasted: 14 s by trials of train;"
        " 11 s by trials with pause=11. Work waited for 16 s while a card was not busy. 20 s of GPU time went"
        " unreserved, 16 s of it while work waited for CPUs."
    )


def test_work_that_waits_for_busy_cards_does_not_wait_beside_idle_ones():
    run = sweep(1, 11, 2)
    run.devices.pop()
    run.queue(0, 16, "GPU")
    result = judge(replace(run.evidence(), private_ray=True)).account
    assert (result.waited_beside_idle, result.unreserved, result.limited_by) == (12, 0, None)


def test_cards_of_a_shared_cluster_that_the_job_never_had_are_not_its_waste():
    assert "unreserved" not in said(sweep(2, 2), private_ray=False)
    assert "20 s of GPU time went unreserved, mostly with no more work asked for." in said(sweep(8, 8))


def test_a_card_counts_as_unreserved_only_while_its_node_is_there():
    run = sweep(8, 8)
    run.trace(None, 1, 15, "_60")
    assert judge(replace(run.evidence(), private_ray=True)).account.unreserved == 5


def test_waste_is_told_by_job_where_there_are_several():
    run = sweep(2, 2)
    run.trace(run.actor("Server-0", [1], start=0, end=24, job="02000000"), 1, 3, "_36")
    assert "Most wasted: 24 s by actors Server; 24 s in job 02000000." in said(run)


def test_real_figures_have_no_label_and_unknown_time_is_not_called_unbusy():
    run = Run()
    worker(run, levels=None)
    assert said(run, gpus="real").startswith("8.0 s reserved: 75% unknown, ")


def test_json_has_the_largest_waste_first():
    report = json.loads(json.dumps(json_report.as_json(sweep(1, 11, 2).judged(), None)))
    assert report["gpu_time"][0] == {
        "holder": "train_ab123_00001",
        "kind": "trial",
        "job": "01000000",
        "config": ["pause=11", "lr=0.1"],
        "reserved": 13,
        "empty": 0,
        "starting": 0,
        "busy": 2,
        "idle": 11,
        "unknown": 0,
        "utilisation": 50,
    }
    assert [(it["name"], it["idle"]) for it in report["account"]["by_config"]] == [
        ("pause=11", 11),
        ("pause=2", 2),
        ("pause=1", 1),
    ]


@pytest.mark.parametrize("path", EVIDENCE_FILES, ids=lambda path: path.stem)
def test_evidence_without_utilisation_is_never_called_busy(path):
    evidence = files.load(path)
    result = judge(evidence)
    assert not evidence.keeps_older_rules or not any(entry.times.busy for entry in result.gpu_time)
    assert bool(result.gpu_time) == any(it.reserved and it.counted and it.start < it.end for it in evidence.assignments)


def test_work_that_waits_for_no_one_resource_is_still_work_that_was_asked_for():
    run = sweep(8, 8)
    run.queue(0, 16)
    assert said(run).endswith("20 s of GPU time went unreserved, 16 s of it while work waited.")


def test_published_evidence_does_not_name_the_node_that_work_waited_for():
    run = sweep(8, 8)
    run.queue(0, 16, "node:10.1.2.3")
    evidence = run.evidence()
    assert Anonymiser(evidence, Redactor()).evidence(evidence).queued[0].short_of == ("node:address-1",)


def test_a_job_without_an_id_is_not_named():
    run = Run()
    worker(run, job="01000000")
    run.trace(run.actor("Server-0", [1], start=0, end=24), 1, 3, "_36")
    assert "Most wasted: 24 s by actors Server. " in said(run)
