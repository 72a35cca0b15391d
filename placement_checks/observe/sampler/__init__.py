"""The sampler: one process on each host, which reads NVML and /proc and journals what changes."""
