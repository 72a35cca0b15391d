"""How a process asks its host's sampler for a sample now, and waits for it."""

import os
import socket

from placement_checks.observe.journal import HOST_VARIABLE

PATIENCE = 5.0
"""Seconds. A sampler that is silent for longer leaves a gap in the evidence."""


def socket_path(run_folder: str | os.PathLike[str]) -> str:
    return os.path.join(run_folder, f"sampler{os.environ.get(HOST_VARIABLE, '')}")


def request_sample(run_folder: str | os.PathLike[str]) -> bool:
    """Whether the sample was taken."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(socket_path(run_folder))
            return bool(connection.recv(1))
    except OSError:
        return False
