"""Starts a node's survey beside its raylet, and passes questions to it.

It travels to other nodes by value, as an actor, so it imports nothing but the standard library.
"""

import contextlib
import json
import os
import select
import subprocess
import sys

_NOT_INHERITED = ("PYTHONHOME", "PLACEMENT_CHECKS_RUN", "PLACEMENT_CHECKS_SCRIPT")


def find_raylet(node_id: str) -> int | None:
    """Its PID, if it is in this process's container and /proc shows its environment."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if _read(pid, "comm") == b"raylet\n" and f"--node_id={node_id}".encode() in _read(pid, "cmdline"):
                spaces = [(f"/proc/{pid}/ns/{it}", f"/proc/self/ns/{it}") for it in ("pid", "mnt")]
                if _read(pid, "environ") and all(os.readlink(its) == os.readlink(own) for its, own in spaces):
                    return int(pid)
    return None


class Surveyor:
    """Every answer is a line of JSON. The survey ends when this process does, however that goes."""

    def __init__(self, node_id: str, code: bytes | None = None) -> None:
        """`code` is a zip file of the survey's modules, for a node that lacks them. It stays in memory."""
        self._survey: subprocess.Popen[bytes] | None = None
        if (raylet := find_raylet(node_id)) is None:
            return
        entries = (os.fsdecode(entry).partition("=") for entry in _read(str(raylet), "environ").split(b"\0") if entry)
        environment = {name: value for name, _, value in entries if name and name not in _NOT_INHERITED}
        if code is not None:
            self._code = open(_nameless_file(), "wb")  # noqa: SIM115 - it is imported from while this lives
            self._code.write(code)
            self._code.flush()
            in_memory = f"/proc/{os.getpid()}/fd/{self._code.fileno()}"
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [in_memory, environment.get("PYTHONPATH")]))
        self._survey = subprocess.Popen(
            [sys.executable, "-B", "-c", "from placement_checks.observe.survey import main; main()", str(raylet)],
            env=environment,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=code is None,  # out of reach of the Ctrl-C that ends `--follow`
        )

    def ask(self, pids: list[int] | None, patience: float) -> bytes:
        """With None, which comes first and once, the answer describes the machine."""
        survey = self._survey
        if survey is None or survey.stdin is None or survey.stdout is None:
            return _error(
                "its raylet's files in /proc cannot be read, even by Ray's own user. Mount /proc there without hidepid,"
                " and for the PID namespace that Ray runs in"
            )
        with contextlib.suppress(OSError):
            if pids is not None:
                os.write(survey.stdin.fileno(), json.dumps(pids).encode() + b"\n")
            if not select.select([survey.stdout], [], [], patience)[0]:
                self.close()  # a late answer would be taken for the next one's
                return _error(f"NVML did not answer within {patience:.0f} s")
            if answer := survey.stdout.readline():
                return answer
        return _error(f"the process that reads its cards ended with status {survey.wait()}")

    def close(self) -> None:
        if self._survey:
            self._survey.kill()


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # conda builds its Pythons for a C library that lacks it
        return os.memfd_create("survey")
    return os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)


def _read(pid: str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def _error(message: str) -> bytes:
    return json.dumps({"error": message}).encode()
