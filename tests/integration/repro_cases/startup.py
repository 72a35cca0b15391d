"""A setup hook that starts CUDA before Ray has set the mask."""


def log_environment():
    import torch

    print("Has CUDA:", torch.cuda.is_available())
