"""Trainables that do their work in other processes. Only those that use torch import it."""

import multiprocessing
import os
import subprocess
import sys

import board
import ray


def touch():
    import torch

    return torch.ones(8, device="cuda").sum().item()


class Stage:
    def __init__(self):
        touch()


def by_behaviour(config):
    globals()[config["behaviour"]]()
    return {"done": True}


def actors_in_turn():
    """Each starts on the bundle while the one before may still be exiting."""
    for ending in ("kill", "drop", "drop"):
        stage = ray.remote(Stage).options(num_gpus=1, num_cpus=0).remote()
        ray.get(stage.__ray_ready__.remote())
        board.meet(2)
        if ending == "kill":
            ray.kill(stage)
        del stage


def tasks_in_and_out_of_the_group():
    task = ray.remote(num_gpus=1, num_cpus=0)(touch)
    ray.get([task.remote(), task.options(scheduling_strategy="DEFAULT").remote()])
    board.meet(2)


def load_data(config):
    """The loader's children are forked from a process that has a context."""
    import torch

    model = torch.nn.Linear(4, 1).to("cuda")
    loader = torch.utils.data.DataLoader(torch.rand(16, 4), batch_size=4, num_workers=2, pin_memory=True)
    loss = sum(model(batch.to("cuda", non_blocking=True)).sum().item() for batch in loader)
    board.meet(2)
    return {"loss": loss}


def brief_task():
    ray.get(ray.remote(num_cpus=0, max_calls=1)(touch).remote())


def brief_actor():
    stage = ray.remote(Stage).options(num_cpus=0).remote()
    ray.get(stage.__ray_ready__.remote())
    ray.kill(stage)


def brief_subprocess():
    # It skips Python's shutdown, in which torch would keep the context for a good part of a second.
    subprocess.run([sys.executable, "-c", "import children, os; children.touch(); os._exit(0)"], check=True)


def brief_fork():
    child = multiprocessing.get_context("fork").Process(target=touch)
    child.start()
    child.join()


def host_a_stranger(config):
    """Holds its card while the test's own process comes onto it."""
    touch()
    board.note("environment", dict(os.environ))
    board.wait_for("stranger seen")
    return {"done": True}


def fail_or_hang(config):
    board.meet(2)
    if config["fails"]:
        raise ArithmeticError("the loss is NaN")
    hang(config)


def hang(config):
    board.wait_for("a note that nobody writes")
