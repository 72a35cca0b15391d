"""Which cards Ray's ids name in this worker."""

import functools
import os

from placement_checks.errors import HarnessError
from placement_checks.observe import inventory


@functools.cache
def node_inventory() -> inventory.Inventory:
    found = inventory.take(os.environ)
    if found is None:
        raise HarnessError("This node has no NVIDIA driver.")
    return found


def assigned_cards() -> list[inventory.Card]:
    """It does not start CUDA in this process."""
    import ray

    order = os.environ.get("CUDA_DEVICE_ORDER")
    uuids = [uuid for ray_id in ray.get_gpu_ids() for uuid in node_inventory().visible(str(ray_id), order)]
    return [card for card in node_inventory().cards if card.uuid in uuids]
