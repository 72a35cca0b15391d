"""A stand-in for NVIDIA's driver, so that real Ray and the user's real code can run on a machine without GPUs.

A process is listed on a simulated device only because it used that device. The simulator knows nothing of Ray or of
what a scenario expects. docs/simulator.md says what it models, and what it does not.

The machine, which all processes share:

- `machine` makes and opens the folder that describes the cards.
- `quirks` lists the ways in which it can behave like a particular real driver.
- `ledger` records who has a context on which device.
- `activity` records when each context kept its device busy.
- `tenant` and `graphics` stand in for another user's process and for a renderer.

Inside each process:

- `install` hooks `ctypes` and torch as Python starts.
- `driver` keeps the process's own devices, contexts and memory.
- `libraries` opens the two simulated libraries, `libcuda` and `nvml`, and `abi` presents them to `ctypes`.
- `process_lists` turns the ledger into the rows that NVML lists.
- `utilisation` turns the record of activity into NVML's figures.
- `torch_cuda` makes torch use the driver, and `kernels` keeps a device busy without torch.
- `unmodelled` notices code that looks for a GPU in any other way.
"""
