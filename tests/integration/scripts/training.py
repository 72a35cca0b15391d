"""Two ranks under Ray Train. With `fault`, both take cuda:0, which under Train's widened mask is one card."""

import os
import sys

import ray.train.torch
import torch
from ray.train import RunConfig, ScalingConfig


def loop(config):
    weights = torch.zeros(8, device="cuda:0" if config["fault"] else ray.train.torch.get_device())
    torch.distributed.barrier()
    return weights.sum().item()


ray.train.torch.TorchTrainer(
    loop,
    train_loop_config={"fault": sys.argv[2] == "fault"},
    scaling_config=ScalingConfig(num_workers=2, use_gpu=True),
    run_config=RunConfig(storage_path=os.path.abspath("results")),
).fit()
