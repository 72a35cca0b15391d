"""Code that calls the public helpers."""

import board
import pynvml
import ray

from placement_checks import UsageError, cap_memory_to_share, pin

MIB = 2**20


class Model:
    def __init__(self):
        import torch

        self.weights = torch.zeros(8, device="cuda")


def refusal(call, **arguments):
    try:
        call(**arguments)
    except UsageError as error:
        return str(error)
    return None


def free_gpus_reach(amount):
    board.wait_until(lambda: ray.available_resources().get("GPU", 0) == amount)


def pin_each_way(config):
    pynvml.nvmlInit()
    last = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(2))
    board.note("refusals", refusal(pin, model="GTX 1650"))
    pins = {
        "ByUuid": pin(uuid=last.upper()),
        "ByIndex": pin(index=0, num_gpus=0.5, resources={"CPU": 1}),
        "ByModel": pin(model="RTX 3090", num_gpus=0.25),
    }
    actors = [ray.remote(type(name, (Model,), {})).options(**it.options).remote() for name, it in pins.items()]
    ray.get([actor.__ray_ready__.remote() for actor in actors])
    free_gpus_reach(1.25)  # every miss has been given back
    board.note("refusals", refusal(pin, model="A100", num_gpus=0.5))
    board.note("refusals", refusal(pin, uuid=last, num_gpus=0.5, timeout=2))
    board.note("refusals", refusal(cap_memory_to_share))
    for each in pins.values():
        each.release()
    free_gpus_reach(3)
    return {"done": True}


def allocate_under_cap(config):
    import torch

    board.note("refusals", refusal(cap_memory_to_share, headroom=2048 * MIB))
    allowed = cap_memory_to_share()
    board.note("allowed", allowed)
    tensor = torch.empty(allowed + config["excess"] * MIB, dtype=torch.uint8, device="cuda")
    return {"bytes": tensor.numel()}
