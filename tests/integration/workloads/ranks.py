"""Ray Train inside a trial. Its workers have a placement group of their own, and Train widens their masks."""

import os

import board
import ray.train
import ray.train.torch
import torch


def train_one_rank(config):
    device = ray.train.torch.get_device() if config["device"] == "own" else config["device"]
    model = torch.nn.Linear(4, 1).to(device)
    model(torch.ones(4, device=device)).backward()
    board.meet(4)


def fit(config):
    ray.train.torch.TorchTrainer(
        train_one_rank,
        train_loop_config=config,
        scaling_config=ray.train.ScalingConfig(num_workers=2, use_gpu=True),
        run_config=ray.train.RunConfig(name=f"train-{os.getpid()}", storage_path=os.getcwd()),
    ).fit()
    return {"done": True}
