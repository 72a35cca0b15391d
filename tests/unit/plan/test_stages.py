import pytest

from placement_checks import build_scenario
from placement_checks.plan import stages
from placement_checks.report.plan import preview

ONE, HALF = {"GPU": 1}, {"GPU": 0.5}
TWO_NODES = {"nodes": [{"gpus": 2}, {"gpus": 2}]}


def plan(machine=None, bundles=None, strategy="PACK", steps=(), **actors):
    groups = {"placement_groups": {"pool": {"bundles": bundles, "strategy": strategy}}} if bundles else {}
    return preview(
        build_scenario({**(machine or {"gpus": 2}), **groups, "actors": actors, "steps": steps})
    ).preflight.plan


def member(gpus, count=1, **more):
    return {"num_gpus": gpus, "count": count, "group": "pool", **more}


@pytest.mark.parametrize(
    ("arguments", "at_once"),
    [
        ({"bundles": [ONE, ONE], "a": member(0.4, 4, bundle="each")}, 4),
        ({"bundles": [HALF, ONE], "a": member(1), "b": member(0.5, bundle=0)}, 2),
        ({"bundles": [{"GPU": 2}], "a": member(2)}, 1),
        ({"bundles": [{"CPU": 1}, ONE], "a": member(1)}, 1),
        ({"machine": TWO_NODES, "bundles": [ONE, ONE], "strategy": "STRICT_SPREAD", "a": {"num_gpus": 1}}, 1),
        ({"a": {"num_gpus": 2}, "b": {"num_gpus": 1, "count": 2}, "steps": [{"kill": "a"}, {"start": "b"}]}, 2),
        ({"a": {"num_gpus": 2}, "b": {"num_gpus": 2}, "steps": [{"start": "b", "wait": False}, {"kill": "a"}]}, 1),
        ({"a": {"num_gpus": 1}, "steps": [{"tasks": {"num_gpus": 1, "count": 50}}]}, 2),
        ({"bundles": [ONE, ONE], "a": {"num_gpus": 2}, "steps": [{"remove": "pool"}, {"start": "a"}]}, 1),
    ],
)
def test_what_fits_at_every_step_is_planned(arguments, at_once):
    planned = plan(**arguments)
    assert (planned.obstacles, planned.at_once) == ((), at_once)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bundles": [ONE] * 3, "a": member(1)}, "placement group pool needs 3 GPUs, but the cluster has 2"),
        ({"bundles": [ONE, ONE], "a": {"num_gpus": 0.1}}, "need 2.1 GPUs"),
        ({"bundles": [ONE, ONE], "a": member(0.6, 2, bundle=1)}, "The 1.2 GPU for a do not fit into the bundles"),
        ({"bundles": [ONE, ONE], "a": member(0.6, 3)}, "those of placement group pool have 1, 1"),
        ({"bundles": [ONE, ONE], "a": member(2)}, "The 2 GPU for a"),
        ({"bundles": [HALF, ONE], "a": member(0.6, 2, bundle="each")}, "have 0.5, 1"),
        ({"bundles": [{"GPU": 1, "CPU": 1}], "a": member(0.5, 2)}, "The 2 CPU for a"),
        ({"bundles": [ONE], "a": member(1, num_cpus=1)}, "The 1 CPU for a"),
        ({"bundles": [ONE, ONE], "strategy": "STRICT_SPREAD", "a": {}}, "a node for each of its 2 bundles"),
        ({"machine": TWO_NODES, "bundles": [ONE] * 3, "strategy": "STRICT_PACK", "a": {}}, "on one node"),
        ({"a": {"num_gpus": 2}, "b": {"num_gpus": 1}, "steps": [{"start": "b"}, {"kill": "a"}]}, "At step 1: "),
        ({"a": {"num_gpus": 2}, "steps": [{"sleep": 1}, {"tasks": {"num_gpus": 0.1}}]}, "tasks of step 2"),
        ({"bundles": [ONE, ONE], "a": member(1, bundle=1), "steps": [{"tasks": member(1, 2, bundle="each")}]}, "GPU"),
    ],
)
def test_what_can_never_fit_is_refused(arguments, words):
    assert words in plan(**arguments).refusal.message


def test_the_default_cpus_cover_the_busiest_step():
    steps = [{"kill": "few"}, {"start": "many"}, {"kill": "many"}]
    assert plan(few={"num_gpus": 1}, many={"num_gpus": 0.1, "num_cpus": 3, "count": 20}, steps=steps).cpus_at_once == 60


def test_steps_that_churn_thousands_of_actors_plan_each_stage_once(monkeypatch):
    planned, plan_stage = [], stages._plan
    monkeypatch.setattr(stages, "_plan", lambda stage, nodes: planned.append(stage) or plan_stage(stage, nodes))
    churn = [{"kill": "a"}, {"start": "a"}] * 50
    assert plan({"gpus": 8, "cpus": 8000}, steps=churn, a={"num_gpus": 0.001, "count": 8000}).at_once == 8000
    assert len(planned) == 2  # all of them, and none
