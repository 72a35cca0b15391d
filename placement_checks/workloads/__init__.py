"""The kinds of workload. `kinds` finds a scenario's, and `workload` says what it can be asked.

Nothing is imported here, since every worker that runs `hold_gpu` imports this package.
"""
