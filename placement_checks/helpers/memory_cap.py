"""`cap_memory_to_share`, a remedy that users call. It holds a worker to its share of a card, as Ray does not."""

import os

from placement_checks import ray_internals
from placement_checks.errors import UsageError
from placement_checks.gpu import inventory, nvml
from placement_checks.observe import procfs
from placement_checks.units import MIB, format_size


def cap_memory_to_share(*, headroom: int = 256 * MIB, context: int | None = None) -> int:
    """Call this first thing in a trial or actor. Past its share, torch then raises its out-of-memory error.

    torch's own cap leaves out the CUDA context, so that is measured and taken off, and so is `headroom` for kernels
    that load later. Give `context`, in bytes, where NVML cannot tell this process's memory, as in some containers.
    The cap holds for torch's allocator on the current device. Returns the bytes that are left for tensors.
    """
    import ray
    import torch

    share = min(ray_internals.gpu_slots().values(), default=0) if ray.is_initialized() and ray.get_gpu_ids() else 0
    if not share:
        raise UsageError("cap_memory_to_share() must be called in a Ray worker that reserved a GPU")
    torch.zeros(1, device="cuda")  # a context cannot be measured before it exists
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    if context is None:
        context = _own_memory(str(card.uuid)) - torch.cuda.memory_reserved()
    allowed = int(share * card.total_memory) - context - headroom
    if allowed <= 0:
        raise UsageError(
            f"A share of {share:g} is {format_size(share * card.total_memory)}, which leaves nothing beside a context "
            f"of {format_size(context)} and {format_size(headroom)} of headroom"
        )
    torch.cuda.set_per_process_memory_fraction(allowed / card.total_memory)
    return allowed


def _own_memory(cuda_uuid: str) -> int:
    """Returns the bytes that NVML lists for this process on the device."""
    nvml.start()
    try:
        for gpu in nvml.gpus()[0]:
            if inventory.bare_uuid(gpu.uuid) == cuda_uuid:
                for listed_id, memory in nvml.compute_processes(gpu).items():
                    if memory and procfs.process_of_thread(listed_id) == os.getpid():
                        return memory
    finally:
        nvml.stop()
    raise UsageError("NVML does not show this process's memory; pass `context`, or run the container with --pid=host")
