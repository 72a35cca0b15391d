"""Trainables with several GPUs."""

import os

import board
import ray
import torch


def pick_own_cards(config):
    """Both ways are right where Ray sets no mask."""
    ids = ray.get_gpu_ids()
    if config["by"] == "mask":
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, ids))
        ids = range(len(ids))
    shards = [torch.zeros(8, device=f"cuda:{index}") for index in ids]
    board.meet(2)
    return {"shards": len(shards)}


def use_some_cards(config):
    shards = [torch.zeros(8, device=f"cuda:{index}") for index in range(config["cards"])]
    board.meet(2)
    return {"shards": len(shards)}
