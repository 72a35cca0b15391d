"""Makes torch use the simulated driver. A "CUDA" tensor is a CPU tensor whose memory is booked to a simulated device.

`simulator/install.py` imports this package once a process has imported torch, and calls `install`. The package calls a
tensor that claims to be on a GPU *placed*, and the number by which CUDA knows a device its *ordinal*.

The base:

- `runtime` keeps the process's current device, contexts and memory limits.
- `tensors` places a tensor, and books its memory.
- `patching` replaces a function or a class of torch.

Computing with placed tensors:

- `operations` handles each call of torch that has a placed argument.
- `operands` refuses operands on different devices, by the table in `device_rules`.
- `gradients` and `generators` refuse a gradient or a random generator of the wrong device.
- `autocast` casts as torch does on CUDA.
- `tracking` places the tensors that torch makes without calling `operations`.

The rest of torch's CUDA interface:

- `native` stands in for the native functions under `torch.cuda`, and `streams` for streams and events.
- `factories` makes tensors on a device, and `transfers` moves them.
- `saving` saves, pickles, copies and prints them.
- `data_parallel` and `nccl` serve training on several devices.
"""

from placement_checks.simulator.driver import SimulatedDriver
from placement_checks.simulator.torch_cuda import (
    data_parallel,
    factories,
    generators,
    native,
    nccl,
    operations,
    saving,
    streams,
    tracking,
    transfers,
)
from placement_checks.simulator.torch_cuda.runtime import runtime


def install(driver: SimulatedDriver) -> None:
    """Patches this process's torch. Call it once."""
    runtime.attach(driver)
    for part in (operations, native, streams, tracking, transfers, factories, generators, saving, data_parallel, nccl):
        part.install()
