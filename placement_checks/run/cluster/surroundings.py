"""Finds the cluster that the harness is beside: a submitted job's, or the one that a bare `ray.init()` would join.

The harness asks before a run, to decide where the run goes and to tell the user if that is not where the work would
have gone. `inspect` and the driver check an address here, and the keeper (the process that supervises the run) prints
its notices with `tell`. The harness is the process that the user started.
"""

import contextlib
import json
import os
import shlex
import socket
import sys
from collections.abc import Sequence

from placement_checks.errors import HarnessError, PlacementChecksError, UsageError
from placement_checks.ray_internals import started_cluster
from placement_checks.ray_internals.conventions import JOB_CONFIG_VARIABLE
from placement_checks.run.job import Streams

_CONNECT_PATIENCE = 5.0
"""Seconds to wait for a cluster's address to accept a connection."""
_SUBMISSION_FLAGS = ("--no-wait", "-v", "--verbose", "--help")
"""The options of `ray job submit` that take no value."""


def cluster_to_join(address: str | None, *, may_follow_script: bool) -> str | None:
    """The address of the cluster on which a watched command runs, or None for a Ray on this machine.

    `address` is what the user gave. With `may_follow_script` and no address, it is the running cluster that a bare
    `ray.init()` would join.
    """
    if address is None and os.environ.get(JOB_CONFIG_VARIABLE):
        return os.environ.get("RAY_ADDRESS") or "auto"
    if address is None:
        named = os.environ.get("RAY_ADDRESS") or "auto"
        running = started_cluster() if named == "auto" else named
        return running if may_follow_script and running and _answers(running) else None
    if not address.strip():
        raise UsageError("--address is empty")  # an unset variable in CI must not turn into a local run
    return None if address == "local" else address


def check_reachable(address: str) -> None:
    """Raise unless something listens at the address. Ray itself would try a wrong one for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise UsageError(f"The address must be HOST:PORT of the cluster's GCS, or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_PATIENCE).close()
    except OSError as error:
        raise HarnessError(f"No cluster answers at {address}: {error}") from error


def _answers(address: str) -> bool:
    try:
        check_reachable(address)
    except PlacementChecksError:
        return False
    return True


def submit_command_with_watch(command: Sequence[str], options: Sequence[str]) -> str | None:
    """For a `ray job submit`, the same command with `watch` and these options as its entrypoint. Otherwise None."""
    words = [os.path.basename(word) for word in command]
    end = next((i + 3 for i in range(len(words)) if words[i : i + 3] == ["ray", "job", "submit"]), None)
    if end is None:
        return None
    while end < len(command) and command[end].startswith("-") and command[end] != "--":
        end += 1 if "=" in command[end] or command[end] in _SUBMISSION_FLAGS else 2
    entrypoint = command[end + (words[end : end + 1] == ["--"]) :] or ["python", "train.py"]
    return shlex.join([*command[:end], "--", "placement-checks", "watch", *options, "--", *entrypoint])


def is_set_by_job_supervisor(variable: str) -> bool:
    """Whether Ray's job supervisor set the variable for a submitted job's entrypoint alone.

    A Ray that inherited it would set no masks.
    """
    if not (variable.startswith("RAY_EXPERIMENTAL_NOSET_") and os.environ.get(JOB_CONFIG_VARIABLE)):
        return False
    try:
        return variable not in json.loads(os.environ[JOB_CONFIG_VARIABLE])["runtime_env"]["env_vars"]
    except (ValueError, LookupError, TypeError):
        return True


def cluster_passed_over(*, is_script: bool) -> str | None:
    """Describes the cluster that the work would have gone to if it were not observed."""
    address = os.environ.get("RAY_ADDRESS")
    if address:
        return None if address == "local" else f"the cluster at {address!r} (RAY_ADDRESS)"
    started = started_cluster()
    return f"the cluster at {started!r} (`ray start`)" if is_script and started else None


def tell(text: str, streams: Streams | None = None) -> None:
    """Print a notice for the user: to the last of the `streams` if they are given, and else to this process's own."""
    line = f"placement-checks: {text}\n"
    with contextlib.suppress(OSError):
        if streams is None and sys.stderr:
            sys.stderr.write(line)
        elif streams and streams[2] is not None:
            os.write(streams[2], line.encode())
