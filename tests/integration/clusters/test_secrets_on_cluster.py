"""A made-up secret that only a worker of an existing cluster knows."""

import subprocess

import pytest

from tests.integration.inspection.cluster import COMMAND, running

pytestmark = pytest.mark.ray

JOB = """
import os, ray

@ray.remote(num_gpus=1, num_cpus=0, max_retries=0)
def upload():
    os.environ["WANDB_KEY"] = key = "2222aaaa1111PUEDAM"[::-1]
    print("using", key, flush=True)
    raise ValueError(f"refused {key}")

ray.get(upload.remote())
"""


def test_a_workers_own_secret_reaches_no_result(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "s.yaml").write_text("gpus: 1\nscript: job.py\n")
    with running(cards=1, gpus=1) as cluster:
        environment = dict(cluster.environment)
        command = [*COMMAND, "run", "s.yaml", "--address", environment.pop("RAY_ADDRESS")]
        ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    texts = {file.name: file.read_text() for file in (tmp_path / "placement-results" / "s").iterdir()}
    assert "refused <masked>" in texts["evidence.json"]
    assert "refused <masked>" in texts["ray.log"]
    assert [name for name, text in (texts | {"output": ran.stdout + ran.stderr}).items() if "MADEUP" in text] == []
