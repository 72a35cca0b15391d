"""Trainables that end up on a card that is not theirs, or fail trying."""

import os
import signal

import board
import ray
from children import touch
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def overwrite_mask(config):
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    touch()
    board.meet(2)


def index_by_ray_id(config):
    import torch

    board.meet(2)  # so that one of the two has the id 1
    torch.zeros(8, device=f"cuda:{ray.get_gpu_ids()[0]}")


def reorder_devices(config):
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    touch()


@ray.remote(num_gpus=1, num_cpus=0, max_calls=0)
def reusable_task():
    touch()
    return os.getpid()


def reuse_a_worker(config):
    """Runs tasks on two cards in turn, until Ray has given both cards to one worker."""
    group = ray.util.get_current_placement_group()
    on_bundle = [PlacementGroupSchedulingStrategy(group, index) for index in (1, 2)]
    served = [set(), set()]
    while not served[0] & served[1]:
        for strategy, pids in zip(on_bundle, served, strict=True):
            pids.add(ray.get(reusable_task.options(scheduling_strategy=strategy).remote()))
            board.wait_until(lambda: is_idle(group))
    for pid in served[0] | served[1]:  # idle workers would keep their contexts, which is another finding
        os.kill(pid, signal.SIGKILL)


def is_idle(group):
    """Whether the last task's worker is back in Ray's pool."""
    return ray.available_resources().get(f"GPU_group_{group.id.hex()}") == 2
