"""Keeps a run's secrets out of its log and its evidence. To mask means here to hide a secret, and not a GPU.

- `run_secrets` gathers the secrets, some of which become known only as the run goes on.
- `masked_log` writes a log file without them.
- `log_pipe` leads the output of the run's processes into that file.
"""
