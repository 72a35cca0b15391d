"""The cluster that the harness finds itself beside: a submitted job's, or the one that `ray.init()` would join."""

import contextlib
import json
import os
import shlex
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from placement_checks.errors import HarnessError, PlacementChecksError, UsageError
from placement_checks.run.job import Streams
from placement_checks.run.launch.script import JOB_VARIABLE, NOTICES_FILE, started_cluster

_CONNECT_PATIENCE = 5.0
_SUBMISSION_FLAGS = ("--no-wait", "-v", "--verbose", "--help")
"""The options of `ray job submit` that take no value."""


def cluster_to_join(address: str | None, *, may_follow_script: bool) -> str | None:
    """The address for a watched command; None for a Ray on this machine.

    With `may_follow_script` and no address, it is the running cluster that a bare `ray.init()` would join.
    """
    if address is None and os.environ.get(JOB_VARIABLE):
        return os.environ.get("RAY_ADDRESS") or "auto"
    if address is None:
        named = os.environ.get("RAY_ADDRESS") or "auto"
        found = started_cluster() if named == "auto" else named
        return found if may_follow_script and found and _answers(found) else None
    if not address.strip():
        raise UsageError("--address is empty")  # an unset variable in CI must not turn into a local run
    return None if address == "local" else address


def check_reachable(address: str) -> None:
    """Ray would try a wrong address for minutes."""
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


def watching_from_inside(command: Sequence[str], options: Sequence[str]) -> str | None:
    """For a `ray job submit`, the one whose entrypoint is `watch` with these options. None for any other command."""
    words = [os.path.basename(word) for word in command]
    end = next((i + 3 for i in range(len(words)) if words[i : i + 3] == ["ray", "job", "submit"]), None)
    if end is None:
        return None
    while end < len(command) and command[end].startswith("-") and command[end] != "--":
        end += 1 if "=" in command[end] or command[end] in _SUBMISSION_FLAGS else 2
    entrypoint = command[end + (words[end : end + 1] == ["--"]) :] or ["python", "train.py"]
    return shlex.join([*command[:end], "--", "placement-checks", "watch", *options, "--", *entrypoint])


def is_supervisors(variable: str) -> bool:
    """Whether Ray set it for a submitted job's entrypoint alone. A Ray that inherited it would set no masks."""
    if not (variable.startswith("RAY_EXPERIMENTAL_NOSET_") and os.environ.get(JOB_VARIABLE)):
        return False
    try:
        return variable not in json.loads(os.environ[JOB_VARIABLE])["runtime_env"]["env_vars"]
    except (ValueError, LookupError, TypeError):
        return True


def cluster_passed_over(*, is_script: bool) -> str | None:
    """In words, the cluster that the work would have gone to if it were not observed."""
    if (address := os.environ.get("RAY_ADDRESS")) and address != "local":
        return f"the cluster at {address!r} (RAY_ADDRESS)"
    if is_script and not address and (started := started_cluster()):
        return f"the cluster at {started!r} (`ray start`)"
    return None


def tell(text: str, streams: Streams | None = None) -> None:
    line = f"placement-checks: {text}\n"
    with contextlib.suppress(OSError):
        if streams is None and sys.stderr:
            sys.stderr.write(line)
        elif streams and streams[2] is not None:
            os.write(streams[2], line.encode())


class Notices:
    """What the probe has told a script's user, which would otherwise be only in the log."""

    def __init__(self, run_folder: Path) -> None:
        self._file = run_folder / NOTICES_FILE
        self._told: set[str] = set()

    def pass_on(self) -> None:
        with contextlib.suppress(OSError):
            for line in self._file.read_text(errors="replace").splitlines():
                if line not in self._told:
                    self._told.add(line)
                    tell(line)
