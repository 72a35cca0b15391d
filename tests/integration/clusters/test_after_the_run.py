"""What a watched script leaves on a cluster goes on as if it had never been watched."""

import pytest

from tests.integration.clusters.watched import started
from tests.integration.inspection.cluster import running
from tests.waiting import wait_for

pytestmark = pytest.mark.ray

SERVICE = "globals().setdefault('service', ray.get_actor('service', namespace='kept'))"  # older Rays need it kept
ADD_NODE = "local_ray.await_nodes([local_ray.add_node(os.environ, num_cpus=0, num_gpus=0, resources={'late': 1})])"
HAS_ONLY_ITS_OWN_JOB = "sum(not job['IsDead'] for job in ray._private.state.jobs()) == 1"


def test_a_detached_actor_restarts_and_starts_work_on_old_and_new_nodes(tmp_path, monkeypatch):
    # Ray would otherwise keep the uploaded package for ten minutes, whether or not anything still needs it.
    monkeypatch.setenv("RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S", "0")
    with running() as cluster:
        environment = dict(cluster.environment)
        with started(tmp_path, environment, "deploy", watch=["--address", environment.pop("RAY_ADDRESS")]) as job:
            job.result("pass")
        wait_for(lambda: cluster.evaluate(HAS_ONLY_ITS_OWN_JOB) == "True")
        assert cluster.evaluate(f"ray.get({SERVICE}.scale.remote({{}}), timeout=120)") == "True"

        cluster.evaluate(f"ray.kill({SERVICE}, no_restart=False)")
        pid = f"ray.get({SERVICE}.pid.options(max_task_retries=-1).remote(), timeout=120)"
        wait_for(lambda: cluster.evaluate(pid) != (job.board / "pid").read_text())

        cluster.evaluate(ADD_NODE)
        assert cluster.evaluate(f"ray.get({SERVICE}.scale.remote({{'late': 1}}), timeout=120)") == "True"
