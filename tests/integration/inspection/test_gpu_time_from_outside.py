"""The account that `inspect --for` and the callback give, against jobs whose timelines are known."""

import json
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from placement_checks.accounting.model import PARTS
from placement_checks.simulator.machine import Machine
from placement_checks.units import GIB
from tests.integration.inspection import cluster as clusters
from tests.integration.inspection.cluster import COMMAND, V100
from tests.waiting import wait_for

pytestmark = pytest.mark.ray
TIMELINES = Path(__file__).with_name("timelines.py")


def start(cluster, folder, job, **variables):
    command = [sys.executable, TIMELINES, job, folder]
    return subprocess.Popen(command, env=cluster.environment | variables, stderr=subprocess.PIPE, text=True)


def inspected(cluster, folder, *jobs, expect=(), **options):
    """Runs the jobs at once under `inspect --for`. Gives its result, and what it and they said on standard error."""
    looking = cluster.start(folder, "--json", "--for", "10m", *(f"--expect={it}" for it in expect), **options)
    try:
        wait_for((folder / "placement-results/inspect/evidence.json").exists)
        running = [start(cluster, folder, job, NAME=f"Model{number}") for number, job in enumerate(jobs)]
        complaints = [job.communicate(timeout=180)[1] for job in running]
        assert not any(job.returncode for job in running), complaints
        wait_for(
            lambda: cluster.evaluate("ray.available_resources()['GPU'] == ray.cluster_resources()['GPU']") == "True"
        )
        looking.send_signal(signal.SIGINT)
        said, alarms = looking.communicate(timeout=60)
    finally:
        looking.kill()
    return json.loads(said)["results"][0], alarms.splitlines(), "".join(complaints)


def truth_in(folder):
    truth = defaultdict(Counter)
    for owner, part, seconds in map(json.loads, (folder / "truth").read_text().splitlines()):
        truth[owner][part] += seconds
    return truth


def assert_near(result, truth):
    """Each part of each owner is within 10% or 1 s for each of its holders."""
    assert truth
    for owner, parts in truth.items():
        entries = [entry for entry in result["gpu_time"] if entry["holder"].startswith(owner)]
        seen = {part: sum(entry[part] for entry in entries) for part in PARTS}
        print(owner, {part: f"{seen[part]:.2f} of {parts[part]:.2f}" for part in PARTS})
        assert seen == pytest.approx({part: parts[part] for part in PARTS}, rel=0.1, abs=len(entries)), owner


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result["checks"]}


def unknown_once_open(parts):
    return Counter(starting=parts["starting"], unknown=parts["busy"] + parts["idle"])


def test_an_actor_a_task_and_an_empty_group(tmp_path):
    with clusters.running(cards=3, gpus=3) as cluster:
        result, alarms, _ = inspected(cluster, tmp_path, "actor_task_and_group", expect=["max_idle=3s"])
    assert_near(result, truth_in(tmp_path))
    assert sum("placement-checks: FAIL max_idle: the placement group pool had a GPU" in it for it in alarms) == 1


@pytest.mark.slow
def test_two_jobs_and_fractions(tmp_path):
    with clusters.running() as cluster:
        result, alarms, _ = inspected(cluster, tmp_path, "one_actor", "fractions")
    assert_near(result, truth_in(tmp_path))
    assert (len({entry["job"] for entry in result["gpu_time"]}), alarms) == (2, [])


@pytest.mark.slow
def test_a_sweep_from_inspect_and_from_the_callback(tmp_path):
    with clusters.running() as cluster:
        result, alarms, warnings = inspected(cluster, tmp_path, "sweep", expect=["max_idle=13s", "min_busy=40%"])
    checked = subprocess.run([*COMMAND, "check", tmp_path / "evidence", "--json"], capture_output=True, timeout=60)
    assert_near(result, truth_in(tmp_path))
    [of_callback] = json.loads(checked.stdout)["results"]
    assert_near(of_callback, truth_in(tmp_path))
    warned = [line.partition("PlacementWarning: ")[2] for line in warnings.splitlines() if "PlacementWarning" in line]
    for final, said in ((result, [alarm.partition("FAIL ")[2] for alarm in alarms]), (of_callback, warned)):
        # On a loaded machine the trial that works may start so slowly that it fails too.
        failed = [check for check in final["checks"] if check["verdict"] == "fail"]
        failures = {(check["name"], it["holders"][0][-5:]) for check in failed for it in check["findings"]}
        told = [(line.split(":")[0], line.split()[1][-5:]) for line in said]
        assert len(told) == len(set(told))
        assert {("max_idle", "00000"), ("min_busy", "00000")} <= set(told) <= failures


@pytest.mark.slow
@pytest.mark.parametrize(
    "quirks",
    [{"host_pids": True}, {"mps": "clients"}, {"mps": "server"}, {"process_utilisation_unsupported": True}],
    ids=str,
)
def test_the_cards_figure_serves_only_a_holder_that_has_it_alone(tmp_path, quirks):
    with clusters.running(**quirks) as cluster:
        result, _, _ = inspected(cluster, tmp_path, "alone_and_sharing", expect=["min_busy=10%"])
    assert_near(result, {"Model0": truth_in(tmp_path)["Model0"]})
    for entry in result["gpu_time"]:
        if entry["holder"].startswith("Half"):
            assert entry["busy"] + entry["idle"] <= 1 < entry["unknown"]
    assert verdicts(result)["min_busy"] == "inconclusive"


@pytest.mark.slow
def test_under_mig_the_time_is_unknown(tmp_path):
    with clusters.running(cards=1, gpus=1, card=replace(V100, mig=(8 * GIB,))) as cluster:
        result, alarms, _ = inspected(cluster, tmp_path, "one_actor", expect=["max_idle=5s", "min_busy=10%"])
    assert_near(result, {"Model0": unknown_once_open(truth_in(tmp_path)["Model0"])})
    assert (verdicts(result)["max_idle"], verdicts(result)["min_busy"], alarms) == ("inconclusive", "inconclusive", [])


@pytest.mark.slow
def test_a_second_node_that_is_read_through_an_actor(tmp_path):
    prefix = ["unshare", "--mount"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    machine = Machine.create(tmp_path / "machine", [replace(V100, serial="second")])
    with clusters.running(cards=1, gpus=1) as cluster:
        variables = dict(machine.environment(cluster.environment).items() - cluster.environment.items())
        cluster.evaluate(
            f"local_ray.await_nodes([local_ray.add_node(os.environ | {variables}, num_cpus=0, num_gpus=1)])"
        )
        result, _, _ = inspected(cluster, tmp_path, "two_actors", prefix=prefix)
    assert_near(result, truth_in(tmp_path))
