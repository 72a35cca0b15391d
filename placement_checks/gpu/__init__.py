"""What a machine's GPUs are, and how to ask NVML and libcuda about them. Nothing here imports Ray or knows of a run.

- `masks`: what a value of `CUDA_VISIBLE_DEVICES` means.
- `cards`: known models of card, and how a name or a selector picks one.
- `nvml`: the one gateway to NVML, which sees all the processes on a card. `rows` merges its lists.
- `libcuda`: questions to the CUDA driver about this process. `loader` tells whether that is loaded at all.
- `inventory`: the cards of this machine, and how CUDA numbers them. It asks through `throwaway`, in a new process.
- `host`: a machine's inventory, together with the cards that a run was given there.

The probe imports `masks`, `libcuda` and `loader` in the user's processes, so those keep to the standard library.
"""
