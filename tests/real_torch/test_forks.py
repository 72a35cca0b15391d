"""A fork that outlives its actor keeps the actor's row in NVML's list, as it has the device files."""

import pytest

pytestmark = pytest.mark.ray

SCRIPT = """
import os
import signal
from pathlib import Path

import ray


@ray.remote(num_gpus=1)
class Trainer:
    def train(self):
        import torch

        self.weights = torch.ones(1000, device="cuda")
        reading, writing = os.pipe()
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                os.write(writing, str(os.getpid()).encode())
                signal.pause()
            os._exit(0)
        return os.read(reading, 20)


ray.init(num_cpus=1)
trainer = Trainer.remote()
Path(__file__).with_name("fork.pid").write_bytes(ray.get(trainer.train.remote()))
ray.kill(trainer)
"""


def test_a_fork_that_keeps_a_dead_actors_card_fails_released_and_is_named(run_yaml, tmp_path):
    (tmp_path / "forks.py").write_text(SCRIPT)
    result = run_yaml(f"{{gpus: 1, script: {tmp_path / 'forks.py'}}}", gpus="real").result
    [failed] = result.failed
    [finding] = failed.findings
    assert (failed.name, finding.cause) == ("released", "fork_keeps_card")
    assert f"PID {(tmp_path / 'fork.pid').read_text()}" in finding.message
