"""Ray jobs are the same, watched or not. Ray's own messages have times and PIDs, so standard error is not compared."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.differential.twins import base_environment
from tests.integration.inspection.cluster import running

pytestmark = pytest.mark.ray

PYTHON = sys.executable


def left_by_sweep(twin, trace):
    """Whether each thing is where an unwatched job would look for it."""
    model, session = (Path((twin.folder / name).read_text().strip()) for name in ("up", "session"))
    experiment = Path(twin.environment["HOME"], "ray_results", "sweep")
    return {
        "model": model.read_text(),
        "in RAY_TMPDIR": session.is_relative_to(twin.environment["RAY_TMPDIR"]),
        "logs": (session / "logs" / "raylet.out").exists(),
        "can be restored": bool(list(experiment.glob("experiment_state-*.json"))),
        "last line": trace.output.splitlines()[-1],
        "survivors": trace.survivors,
    }


LEFT_BY_SWEEP = {
    "model": "weights",
    "in RAY_TMPDIR": True,
    "logs": True,
    "can be restored": True,
    "last line": "trials: 1",
    "survivors": [],
}


@pytest.mark.compat
@pytest.mark.ray_from("2.44")
def test_a_sweep_keeps_its_files_and_its_logs(both):
    def use(twin):
        twin.start([PYTHON, "sweep.py"])
        trace = twin.trace()
        return left_by_sweep(twin, trace), trace.status, trace.result and trace.result["notes"]

    assert both(use) == [(LEFT_BY_SWEEP, 0, None), (LEFT_BY_SWEEP, 0, [])]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 4), (signal.SIGUSR1, 0)], ids=["ctrl-c", "usr1"])
def test_tune_saves_at_its_first_signal(both, number, status):
    def use(twin):
        twin.start([PYTHON, "sweep.py", "long"])
        twin.reach("up", lines=1)
        (os.killpg if number == signal.SIGINT else os.kill)(twin.process.pid, number)
        trace = twin.trace()
        return left_by_sweep(twin, trace), trace.status

    assert both(use) == [(LEFT_BY_SWEEP, 0), (LEFT_BY_SWEEP, status)]


def ask_service(twin):
    command = [PYTHON, "service.py", "ask"]
    return subprocess.run(command, env=twin.environment, cwd=twin.folder, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="class")
def cluster():
    with running() as cluster:
        yield cluster


class TestOnACluster:
    def test_a_job_goes_to_its_cluster_and_its_detached_service_lives_on(self, both, cluster):
        def use(twin):
            twin.start([PYTHON, "service.py", "deploy"])
            trace = twin.trace()
            return trace.output, trace.status, ask_service(twin).stdout

        assert both(use, {**base_environment(), **cluster.environment}) == [("42\n", 0, "42\n")] * 2

    @pytest.mark.parametrize("advice", ["--address local", "give its address with --address"])
    def test_a_job_that_goes_elsewhere_than_expected_runs_there_and_does_not_pass(self, watched, cluster, advice):
        twin = watched()
        twin.environment |= {name: value for name, value in cluster.environment.items() if name.startswith("RAY_")}
        address = "local" if advice == "--address local" else twin.environment.pop("RAY_ADDRESS")
        twin.start([PYTHON, "service.py", "deploy", address])
        trace = twin.trace()
        assert (trace.output, trace.status) == ("42\n", 3)
        assert advice in trace.error
        assert address == "local" or ask_service_at(twin, address) == "42\n"


def ask_service_at(twin, address):
    twin.environment["RAY_ADDRESS"] = address
    return ask_service(twin).stdout


def test_a_head_that_the_job_starts_is_observed_and_left_running(watched):
    twin = watched()
    twin.start(["sh", "-c", "ray start --head --port=0 --num-cpus=1 >&2 && python service.py deploy"])
    assert twin.process.wait(240) == 0, twin.result()
    assert any("raylet (PID" in note for note in twin.result()["notes"])
    assert ask_service(twin).stdout == "42\n"


def test_a_launcher_that_leaves_a_driver_behind_does_not_pass(watched):
    twin = watched()
    later = "import ray, time; open('imported', 'w'); time.sleep(600)"
    leave = f'python -c "{later}" & until [ -e imported ]; do sleep 0.1; done'
    twin.start(["sh", "-c", f"python service.py deploy; {leave}"])
    trace = twin.trace(survivors=1)
    assert (trace.status, trace.survivors) == (3, ["python"])
    assert "which uses Ray" in trace.result["message"]


@pytest.mark.slow
def test_a_job_has_its_dashboard_which_asks_no_metadata_service(watched, tmp_path):
    """Only with ray[default]. A proxy of the test's own would get any request to such a service."""
    pytest.importorskip("aiohttp_cors")

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        twin = watched()
        twin.environment |= {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": "127.0.0.1"}
        twin.start([PYTHON, "dashboard.py"])
        trace = twin.trace()
        assert (trace.output, trace.status) == ("nodes: 1\n", 0), trace.error
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
