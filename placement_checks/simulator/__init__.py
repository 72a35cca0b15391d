"""A stand-in NVIDIA driver for machines without GPUs. See docs/simulator.md."""
