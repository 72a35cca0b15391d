"""How a process asks its host's sampler to read NVML at once, and not only at its next interval.

The probe asks when a context has come or may be about to go. The sampler listens on a Unix socket in the run's folder.
To connect is to ask, and the sampler answers with one byte after a sample that began later.
"""

import _socket  # `socket` is slow to import, and a file beside the user's script can shadow what it imports
import os
from collections.abc import Mapping

from placement_checks.observe.journal.journal import HOST_VARIABLE
from placement_checks.startup.wrapping import pass_on_if_the_jobs

SAMPLE_TIMEOUT = 5.0
"""The most seconds to wait for a sample. A sampler that is silent for longer leaves a gap in the evidence."""


def socket_path(run_folder: str | os.PathLike[str], environment: Mapping[str, str] = os.environ) -> str:
    return os.path.join(run_folder, f"sampler{environment.get(HOST_VARIABLE, '')}")


def wake(run_folder: str | os.PathLike[str], environment: Mapping[str, str]) -> None:
    """Has the sampler of the host with this environment take a sample, without waiting for it."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.setblocking(False)
    connection.connect_ex(socket_path(run_folder, environment))
    connection.close()


def request_sample(run_folder: str | os.PathLike[str], environment: Mapping[str, str] = os.environ) -> bool:
    """Waits for a sample, and returns whether it was taken. Raises `OSError` if no descriptor is free."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(SAMPLE_TIMEOUT)
        connection.connect(socket_path(run_folder, environment))
        return bool(connection.recv(1))
    except OSError as error:
        pass_on_if_the_jobs(error)  # an alarm's `TimeoutError` is an `OSError` too
        return False
    finally:
        connection.close()
