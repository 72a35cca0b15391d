"""Gives a small PPO the appetite of a large one.

torch's cache and cuDNN's workspaces grow with the memory that is on offer, and make do with less when they must. The
simulator models neither, so these callbacks take a block of memory in the same way.
"""

import torch
from ray.rllib.callbacks.callbacks import RLlibCallback

from placement_checks import cap_memory_to_share


def largest_block(size):
    try:
        return torch.empty(size, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return largest_block(size // 2)


class Workspace(RLlibCallback):
    def on_algorithm_init(self, **_):
        self.block = largest_block(2500 * 2**20)


class CappedWorkspace(Workspace):
    def on_algorithm_init(self, **_):
        cap_memory_to_share()
        super().on_algorithm_init()
