"""Judging: evidence in, verdicts out. Nothing here touches Ray, NVML or a file."""
