"""Ray runs a worker's setup hook before it sets the worker's mask."""

import torch


def announce():
    print("This worker has CUDA:", torch.cuda.is_available())
