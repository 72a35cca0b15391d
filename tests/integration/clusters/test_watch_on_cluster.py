"""`watch` on a cluster that it did not start: one node on loopback with two simulated cards."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.integration.clusters.watched import JOBS, assert_sweep_judged, causes, complaints, started
from tests.integration.inspection.cluster import running
from tests.processes import command_of, signal_each, with_descendants
from tests.waiting import wait_for

pytestmark = pytest.mark.ray

NOSET = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
LATE_NODE = """(late := local_ray.add_node(
    {**os.environ, "CUDA_VISIBLE_DEVICES": "2"}, num_cpus=0, num_gpus=1, resources={"late": 1})).pid"""


@pytest.fixture(scope="module")
def cluster():
    with running(cards=3, gpus=2) as cluster:
        yield cluster


@pytest.fixture
def watch(cluster, tmp_path):
    """By `--address`. Afterwards nothing of the run may be left."""
    environment = dict(cluster.environment)
    address = environment.pop("RAY_ADDRESS")
    yield lambda *job: started(tmp_path, environment, *job, watch=["--address", address])
    wait_for(lambda: not left_behind(cluster), 30)
    wait_for(lambda: cluster.evaluate("ray.available_resources().get('GPU', 0) >= 2") == "True", 30)


def left_behind(cluster):
    processes = psutil.Process(cluster.head.pid).children(recursive=True)
    commands = {process.pid: " ".join(command_of(process)) for process in processes if process.is_running()}
    folders = [folder for pid in commands for folder in Path("/tmp").glob(f"pc-*-{pid}")]
    return folders + [it for it in commands.values() if "node_keeper" in it or "observe.sampler" in it]


def as_submitted(cluster, runtime_env):
    """What Ray's job supervisor gives an entrypoint."""
    config = {"runtime_env": runtime_env, "metadata": {"job_submission_id": "raysubmit_1", "job_name": "raysubmit_1"}}
    return cluster.environment | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(config), NOSET: "1"}


@pytest.mark.parametrize("kind", ["colliding", "correct"])
def test_a_sweep_is_judged_at_an_address_and_keeps_its_runtime_env(watch, tmp_path, kind):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "from_working_dir.py").write_text("WORD = 'c'")
    (tmp_path / "from_py_modules.py").write_text("WORD = 'b'")
    with watch("dressed_sweep", kind, tmp_path) as job:
        assert_sweep_judged(job, kind, "abcd")
        assert "ray.init goes without num_cpus" in job.said()
        assert "private Ray" not in job.said()


@pytest.mark.parametrize("kind", ["colliding", "correct"])
def test_a_submitted_job_joins_its_cluster_and_keeps_its_runtime_env(cluster, tmp_path, kind):
    for name, word in (("from_py_modules", "b"), ("from_working_dir", "c")):
        (tmp_path / f"{name}.py").write_text(f"WORD = {word!r}")
    runtime_env = {"py_modules": list(map(str, tmp_path.glob("*.py"))), "env_vars": {"GREETING": "a"}}
    with started(tmp_path, as_submitted(cluster, runtime_env), "sweep", kind, watch=[]) as job:
        assert_sweep_judged(job, kind, "abc")
        assert {it.node for it in job.evidence().assignments if it.reserved} == {
            cluster.evaluate("ray.get_runtime_context().get_node_id()").strip("'")
        }


@pytest.mark.slow
def test_fail_fast_prints_a_collision_on_a_cluster_and_ends_the_job(cluster, tmp_path):
    options = ["--address", cluster.environment["RAY_ADDRESS"], "--fail-fast"]
    with started(tmp_path, cluster.environment, "collide_for_ever", watch=options) as job:
        assert "mask_in_runtime_env" in causes(job.result("fail"))
        assert "placement-checks: FAIL distinct_devices" in job.said()
    wait_for(lambda: not left_behind(cluster), 30)


def test_an_entrypoint_with_a_gpu_of_its_own_is_not_blamed_for_using_it(cluster, tmp_path):
    environment = as_submitted(cluster, {}) | {"CUDA_VISIBLE_DEVICES": "1"}
    del environment[NOSET]
    with started(tmp_path, environment, "use_in_driver", watch=[]) as job:
        assert causes(job.result("inconclusive")) == {"entrypoint_gpu", "no_subject"}  # the job has no holder


def test_a_private_ray_in_a_submitted_job_sets_masks_and_says_that_it_stands_in(cluster, tmp_path):
    options = ["--address", "local", "--gpus", "simulated"]
    with started(tmp_path, as_submitted(cluster, {}), "hold", watch=options) as job:
        job.result("pass")
        assert all(it.ray_sets_mask for it in job.evidence().assignments)
        assert f"a private Ray stands in for the cluster at {cluster.environment['RAY_ADDRESS']!r}" in job.said()


def test_a_job_that_comes_later_is_neither_blamed_nor_disturbed(cluster, watch, tmp_path):
    with watch("hold") as job:
        job.reach("holding")
        with started(tmp_path, cluster.environment, "hold") as other:
            other.reach("holding")
            pid = (other.board / "pid").read_text()
            assert any("Other jobs on the cluster" in note and pid in note for note in job.result("pass")["notes"])
            assert psutil.pid_exists(int(pid))
            assert other.end() == 0


def test_another_jobs_worker_on_this_jobs_whole_card_fails_though_it_was_there_first(cluster, watch, tmp_path):
    with started(tmp_path, cluster.environment, "trespass") as other:
        other.reach("holding")
        with watch("hold") as job:
            job.reach("holding")
            assert causes(job.result("fail")) == {"other_job_on_card"}
            evidence = job.evidence()
        assert other.end() == 0
    assert [process.origin for process in evidence.processes].count("other_job") == 2
    assert not evidence.private_ray


def test_a_worker_on_a_card_that_the_cluster_lacks_fails(watch):
    with watch("leave_the_cluster") as job:
        assert "mask_in_runtime_env" in causes(job.result("fail"))
        evidence = job.evidence()
    assert list(evidence.nodes.values()) == [tuple(device.id for device in evidence.devices if device.index < 2)]


@pytest.mark.slow
def test_a_process_of_no_job_is_a_doubt(cluster, watch):
    code = "import sys; sys.argv[1:] = ['open_context', '.']; exec(open(%r).read()); print(flush=True); input()"
    on_the_machine = psutil.Process(cluster.head.pid).environ()
    with watch("hold") as job:
        job.reach("holding")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code % str(JOBS)], env=on_the_machine, **pipes) as stranger:
            stranger.stdout.readline()
            assert causes(job.result("inconclusive")) == {"unattributed_process"}
            stranger.kill()


def test_a_worker_of_the_job_that_escapes_the_probe_is_a_doubt(watch):
    with watch("escape_probe") as job:
        assert causes(job.result("inconclusive")) == {"unobserved_process"}


@pytest.mark.slow
def test_a_detached_actor_outlives_the_run(cluster, watch):
    with watch("detach") as job:
        job.result("pass")
        wait_for(lambda: not left_behind(cluster))
        model = "ray.get_actor('kept', namespace='kept')"
        assert cluster.evaluate(f"ray.get({model}.pid.remote())") == (job.board / "pid").read_text()
        cluster.evaluate(f"ray.kill({model})")


def add_late_node(cluster):
    # Until Ray notices that an earlier test's node has died, it may send work there.
    alive = "any(node['Alive'] and 'late' in node['Resources'] for node in ray.nodes())"
    wait_for(lambda: cluster.evaluate(alive) == "False")
    return cluster.evaluate(LATE_NODE.replace("\n", ""))


def kill_node(pid):
    """All at once, as when its machine goes."""
    signal_each(with_descendants(int(pid)), signal.SIGKILL)


def test_a_node_that_joins_is_observed_from_its_first_worker_and_may_leave_again(cluster, watch):
    with watch("outlive_node") as job:
        job.reach("asked")
        late = add_late_node(cluster)
        job.reach("holding")
        kill_node(late)
        job.result("pass")
        evidence = job.evidence()
    [third] = (device.id for device in evidence.devices if device.index == 2)
    [task] = (it for it in evidence.assignments if it.kind == "task")
    assert task.assigned == (third,)
    assert [it.process for it in evidence.contexts if it.device == third] == [task.process]
    assert [(gap.device, gap.kind) for gap in evidence.gaps] == [(third, "vacated")]


def test_a_node_that_dies_under_the_job_is_a_gap(cluster, watch):
    late = add_late_node(cluster)
    with watch("hold", "late") as job:
        job.reach("holding")
        kill_node(late)
        assert any("its process died" in message for _, message in complaints(job.result("fail")))
        [gap] = (gap for gap in job.evidence().gaps if gap.kind == "nvml")
        assert "left the cluster with work of the run on it" in gap.reason


def test_a_script_runs_on_the_scenarios_nodes(run_yaml, tmp_path):
    judged = run_yaml(f"""
        nodes: [{{gpus: 1, resources: {{a: 1}}}}, {{gpus: 1, resources: {{b: 1}}}}]
        script: {{file: {JOBS}, args: [pair, {tmp_path}, a, b]}}
        expect: {{distinct_devices: true}}
    """)
    assert judged.result.verdict == "pass", judged.result.message
    assert len({row.uuid for row in judged.result.placements if row.mask == "0"}) == 2
