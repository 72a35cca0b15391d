"""Jobs that use the driver in less usual ways. The probe must not harm them, and they must get their verdicts."""

import shutil

import pytest

from placement_checks.attribution.tolerances import RELEASE_GRACE
from tests import stubs

pytestmark = [pytest.mark.ray, pytest.mark.hardware]

USE = ("uses_assigned_device", "reserved_gpus_used", "released")
ACTOR = "{gpus: 1, timeout: 2m, actors: {worker: {run: user_code.py:work, num_gpus: 1}}}"


def test_a_fork_keeps_the_card_after_its_actor_is_gone(on_card):
    run = on_card(
        "{gpus: 1, timeout: 2m, script: user_code.py}",
        f"""
        import os, signal, time

        import ray

        @ray.remote(num_gpus=1)
        class Trainer:
            def train(self):
                import torch

                self.weights = torch.ones(1000, device="cuda")
                if os.fork() == 0:
                    os.setsid()
                    if os.fork() == 0:
                        signal.pause()
                    os._exit(0)
                time.sleep(1)

        trainer = Trainer.remote()
        ray.get(trainer.train.remote())
        ray.kill(trainer)
        time.sleep({RELEASE_GRACE + 5})
        """,
    )
    assert [check.name for check in run.result.failed] == ["released"], run.result.message
    assert any(process.gone and process.kept_by for process in run.evidence.processes)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_an_allocator_that_takes_the_gil_does_not_deadlock(on_card, tmp_path):
    run = on_card(
        ACTOR,
        f"""
        import torch

        kept = []

        def work():
            torch.cuda.set_device(0)
            library = "{stubs.build_allocator(tmp_path)}"
            allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")
            pool = torch.cuda.MemPool(allocator._allocator)
            kept.extend([allocator, pool])
            with torch.cuda.use_mem_pool(pool):
                kept.extend(torch.empty(12 << 20, dtype=torch.uint8, device="cuda") for _ in range(1500))
        """,
    )
    run.assert_passed(*USE)


@pytest.mark.beyond_stubs("they capture no graphs")
def test_a_graph_is_captured_while_the_probe_polls(on_card):
    """In the default mode of capture, an unsafe call from any thread of the process would spoil the graph."""
    run = on_card(
        ACTOR,
        """
        import time

        import torch

        def work():
            total = torch.zeros(8, device="cuda")
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                for _ in range(300):
                    total += torch.ones(8, device="cuda")
                    time.sleep(0.01)
            graph.replay()
            graph.replay()
            assert total.tolist() == [600] * 8
        """,
    )
    run.assert_passed(*USE)


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param("expandable_segments:True", marks=pytest.mark.beyond_stubs("they map no virtual memory")),
        "backend:cudaMallocAsync",
    ],
)
def test_use_is_seen_under_each_setting_of_the_allocator(on_card, setting):
    run = on_card(
        f"""
        gpus: 1
        env: {{PYTORCH_CUDA_ALLOC_CONF: "{setting}"}}
        actors: {{worker: {{run: user_code.py:work, num_gpus: 1}}}}
        """,
        """
        import torch

        def work():
            torch.cuda.set_device(0)
            torch.ones(2**24, device="cuda").sum().item()
        """,
    )
    run.assert_passed(*USE)
    assert [context.contents for context in run.evidence.contexts] == ["something"]
