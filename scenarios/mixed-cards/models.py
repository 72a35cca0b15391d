"""Two ways for an actor to place its model."""

import torch


def on_own_gpu():
    return torch.nn.Linear(8, 8).to("cuda")


def on_second_gpu():
    """The machine has a second card, but the actor's mask shows it only the one that Ray gave it."""
    return torch.nn.Linear(8, 8).to("cuda:1")
