"""`inspect` against a cluster that it did not start."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from tests.integration.inspection import cluster as clusters
from tests.integration.inspection.cluster import COMMAND
from tests.processes import has_ended
from tests.waiting import wait_for

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with clusters.running() as running:
        yield running


@pytest.fixture(autouse=True)
def _with_free_cards(cluster):
    wait_for(lambda: cluster.evaluate("ray.available_resources().get('GPU')") == "2.0")


def failures(answer):
    [result] = answer["results"]
    return {check["name"]: check["findings"] for check in result["checks"] if check["verdict"] == "fail"}


def occupants(answer):
    return [occupant for card in answer["cards"] for occupant in card["occupants"]]


@pytest.mark.compat
def test_a_planted_collision_is_found_and_the_sweep_finishes_unharmed(cluster, tmp_path):
    with cluster.job("colliding", tmp_path, workers=2):
        status, answer = cluster.inspect(tmp_path)
    assert (status, sorted(failures(answer))) == (1, ["distinct_devices", "uses_assigned_device"])
    [collision] = failures(answer)["distinct_devices"]
    assert sorted(name[:6] + name[-6:] for name in collision["holders"]) == ["train__00000", "train__00001"]

    def run(*arguments):
        return subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    evidence = answer["results"][0]["evidence"]
    assert json.loads(run("check", evidence, "--json").stdout)["results"][0]["checks"] == answer["results"][0]["checks"]
    assert [run(name, evidence).returncode for name in ("report", "repro")] == [0, 0]
    assert collision["holders"][0] in (tmp_path / "repro-inspect" / "issue.md").read_text()


def test_the_mended_sweep_passes_and_looking_leaves_nothing(cluster, tmp_path):
    state = "len(ray._private.state.jobs()), len(ray._private.state.actors())"
    with cluster.job("mended", tmp_path, workers=2):
        before = cluster.evaluate(state)
        status, answer = cluster.inspect(tmp_path, "--for", "1s")
        assert (status, [it["state"] for it in occupants(answer)]) == (0, ["in use", "in use"])

        following = cluster.start(tmp_path, "--follow")
        assert "GPU 0" in following.stdout.readline() + following.stdout.readline()
        following.send_signal(signal.SIGINT)
        said, _ = following.communicate(timeout=60)
        assert (following.returncode, "PASS inspect" in said, "\x1b" in said) == (0, True, False)

        killed = cluster.start(tmp_path, "--follow")
        killed.stdout.readline()
        surveys = psutil.Process(killed.pid).children()
        killed.kill()
        killed.communicate()
        assert surveys
        wait_for(lambda: all(has_ended(survey.pid) for survey in surveys))
        assert cluster.evaluate(state) == before


def test_two_jobs_on_one_card(cluster, tmp_path):
    with cluster.job("on_the_first_card", tmp_path), cluster.job("on_the_first_card", tmp_path):
        _, answer = cluster.inspect(tmp_path)
    assert [finding["cause"] for finding in failures(answer)["distinct_devices"]] == ["mask_in_runtime_env"]
    assert len({it["job"] for it in answer["cards"][0]["occupants"] if it["role"] == "serve"}) == 2


def test_idle_cards_unreserved_use_and_leftovers(cluster, tmp_path):
    with cluster.job("untidy", tmp_path):
        _, answer = cluster.inspect(tmp_path)
    assert sorted(failures(answer)) == ["no_unreserved_use", "released"]
    states = {it["role"]: it["state"] for it in occupants(answer)}
    assert states == {"Idle": "idle", "Sampler": "no reservation", "idle worker": "left by finished work"}


@pytest.mark.compat
def test_an_actors_daemon_is_its_own_and_an_actor_in_its_constructor_can_be_waived(cluster, tmp_path):
    with cluster.job("with_daemon_and_slow_constructor", tmp_path, workers=2):
        status, answer = cluster.inspect(tmp_path, "--expect", "no_unreserved_use={except: [MyEnvRunner]}")
    states = {occupant["role"]: occupant["state"] for occupant in occupants(answer)}
    assert (status, states) == (0, {"child of Server": "in use", "MyEnvRunner": "no reservation"})


@pytest.mark.slow
def test_a_function_trainable_is_a_trial_outside_its_folder_too(cluster, tmp_path):
    with cluster.job("outside_its_folder", tmp_path):
        _, answer = cluster.inspect(tmp_path)
    assert [occupant["role"] for occupant in occupants(answer)] == ["trainable"]


def test_a_drivers_daemon_has_no_reservation(cluster, tmp_path):
    with cluster.job("with_drivers_daemon", tmp_path, workers=2, **cluster.machine_variables):
        _, answer = cluster.inspect(tmp_path)
    assert [finding["cause"] for finding in failures(answer)["no_unreserved_use"]] == ["driver_uses_gpu"]


@pytest.mark.parametrize("looks", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_trials_that_come_and_go_are_never_blamed(cluster, tmp_path, looks):
    program = (
        "import collections, json, time, placement_checks as pc\n"
        f"results = [time.sleep(0.2) or pc.inspect().result for _ in range({looks})]\n"
        "print(json.dumps(collections.Counter(f'{it.verdict}: {it.message}' for it in results)))"
    )
    with cluster.job("churning", tmp_path):
        done = subprocess.run(
            [sys.executable, "-c", program], env=cluster.environment, cwd=tmp_path, capture_output=True, timeout=1200
        )
    print(done.stdout, done.stderr)
    counts = json.loads(done.stdout)
    assert sum(counts.values()) == looks
    assert {message for message in counts if not message.startswith("pass")} <= {
        "inconclusive: No trial, actor or task was seen using a GPU. Look again once one does.",
        "inconclusive: scheduled could not be decided.",
    }


def with_callback(cluster, tmp_path, job):
    command = [sys.executable, clusters.JOBS, job, tmp_path]
    done = subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "told.json").read_text()), done.stderr


@pytest.mark.compat
def test_the_callback_warns_once_of_a_collision_and_passes_the_mended_twin(cluster, tmp_path):
    (faulty, mended), complaints = with_callback(cluster, tmp_path, "with_callback")
    assert (faulty["verdict"], faulty["finished"], mended["verdict"], mended["finished"]) == ("fail", 2, "pass", 2)
    [warning] = [line for line in complaints.splitlines() if "PlacementWarning: distinct_devices" in line]
    assert all(name in warning for name in faulty["trials"])
    for told, experiment in ((faulty, "faulty"), (mended, "mended")):
        assert Path(told["evidence"]).parents[1] == tmp_path / experiment
        assert Path(told["evidence"]).with_name("report.html").exists()


def test_the_callback_stops_a_run_doubts_an_idle_trial_and_survives_its_own_faults(cluster, tmp_path):
    (stopped, idle, broken), complaints = with_callback(cluster, tmp_path, "with_callback_in_trouble")
    assert (stopped["verdict"], stopped["raised"]) == ("fail", "PlacementFailedError")
    assert (idle["verdict"], idle["finished"], "never seen using" in complaints) == ("inconclusive", 1, True)
    assert (broken["verdict"], broken["finished"], "made up for the test" in complaints) == ("error", 1, True)


def test_the_callback_passes_no_inherited_context_no_failed_trial_and_no_aborted_experiment(cluster, tmp_path):
    (reused, failed, aborted), complaints = with_callback(cluster, tmp_path, "with_callback_and_bad_trials")
    assert (reused["verdict"], "inherited a context" in complaints) == ("inconclusive", True)
    holders = files.load(Path(reused["evidence"])).holders
    assert [(holder.id, holder.status) for holder in holders] == [(trial, "completed") for trial in reused["trials"]]
    assert (failed["verdict"], "PlacementWarning: completed" in complaints) == ("fail", True)
    assert (aborted["verdict"], "aborted by ZeroDivisionError" in complaints) == ("inconclusive", True)


def test_a_killed_experiment_leaves_what_the_callback_saw_and_no_pass(cluster, tmp_path):
    saved = tmp_path / "killed" / "placement-checks" / files.FILE_NAME
    command = [sys.executable, clusters.JOBS, "with_callback_until_killed", tmp_path]
    with subprocess.Popen(command, env=cluster.environment) as job:
        try:
            wait_for(lambda: saved.exists() and files.load(saved).contexts)
        finally:
            job.kill()
    assert judge(files.load(saved)).verdict == "inconclusive"


def test_no_cluster_at_the_address(cluster, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, complaint = cluster.inspect(tmp_path, "--address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (status, complaint.startswith("No cluster answers at")) == (4, True)


def test_a_wrong_token(cluster, tmp_path):
    status, complaint = cluster.inspect(tmp_path, RAY_AUTH_TOKEN="made-up")
    assert (status, "refuses the token" in complaint, "RAY_AUTH_TOKEN" in complaint) == (4, True, True)


def test_another_version_of_ray(cluster, tmp_path):
    program = "import ray; ray.__version__ = '2.0.1'; from placement_checks.cli import main; main(['inspect'])"
    done = subprocess.run(
        [sys.executable, "-c", program], env=cluster.environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, "has Ray 2.0.1" in done.stderr, "pip install ray==" in done.stderr) == (4, True, True)


def unshared(*options):
    if subprocess.run(["unshare", *options, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    return ["unshare", *options]


def test_a_node_in_another_container_is_looked_at_by_an_actor_that_goes_again(cluster, tmp_path):
    with cluster.job("on_the_first_card", tmp_path):
        status, answer = cluster.inspect(tmp_path, prefix=unshared("--mount"))
        assert (status, [it["state"] for it in occupants(answer)]) == (0, ["in use"])
        wait_for(lambda: cluster.evaluate("{it['State'] for it in ray._private.state.actors().values()}") == "{'DEAD'}")


def test_sigterm_loses_nothing_once_inspect_has_joined_ray(cluster, tmp_path):
    with cluster.job("on_the_first_card", tmp_path):
        following = cluster.start(tmp_path, "--follow", prefix=unshared("--mount"))
        following.stdout.readline()
        following.terminate()
        said, _ = following.communicate(timeout=60)
    assert (following.returncode, "PASS inspect" in said) == (0, True)


def test_a_proc_that_hides_the_raylet(cluster, tmp_path):
    status, complaint = cluster.inspect(tmp_path, prefix=unshared("--pid", "--fork", "--mount-proc"))
    assert (status, "/proc shows no raylet" in complaint, "as the user that started Ray" in complaint) == (
        4,
        True,
        True,
    )
