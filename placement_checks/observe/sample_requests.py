"""How a process asks the node's sampler for a sample now, and waits for it."""

import json
import os
import socket

SOCKET_NAME = "sampler"
PATIENCE = 5.0
"""Seconds. A sampler that is silent for longer leaves a gap in the evidence."""


def request_sample(run_folder: str | os.PathLike[str]) -> list[str] | None:
    """The processes that came onto a device during the run and are still there; None if the sampler is silent."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(os.path.join(run_folder, SOCKET_NAME))
            with connection.makefile("rb") as answer:
                return list(json.load(answer))
    except (OSError, ValueError):
        return None
