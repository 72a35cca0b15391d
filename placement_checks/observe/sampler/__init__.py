"""The sampler: one process on each host of a run, which reads NVML and /proc and writes what changes to the journal.

- `sampler` is the program, and follows the processes that NVML lists on each device.
- `descendants` follows the run's own processes: whose they are, which lack the probe, and when they end.
- `other_jobs` tells the run's workers from those of other jobs, on a node of an existing cluster.
"""
