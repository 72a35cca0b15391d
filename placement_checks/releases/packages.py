"""Runs pip to list and install releases of Ray, for the cache and for `bisect`.

pip runs with the user's configuration, so their index, mirror or folder of wheels is used.
"""

import json
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from placement_checks.errors import HarnessError
from placement_checks.ray_internals import support
from placement_checks.startup import programs

# Not with `-m`, as a file in the working folder could then take the place of one of Python's own.
_PIP = programs.running(
    "import runpy; runpy.run_module('pip', run_name='__main__')", "--disable-pip-version-check", "--no-input"
)
_MOST_ERRORS = 3
"""How many of pip's last errors a message quotes."""
_LONGEST_ERROR = 300
"""The most characters that are quoted of each."""


class UnavailableRayError(HarnessError):
    """pip cannot list or install that release, so nothing can be said about it."""


def offered() -> list[str]:
    """Lists the supported releases that pip can install for this Python, oldest first. Raises `UnavailableRayError`."""
    listing = Pip("The releases of Ray cannot be listed").run("index", "versions", "--only-binary=:all:", "ray")
    listed = next((line for line in listing if line.startswith("Available versions:")), "").partition(":")[2]
    versions = sorted(map(Version, re.findall(r"[^\s,]+", listed)))
    return [str(version) for version in versions if version >= Version(support.OLDEST)]


@dataclass(frozen=True)
class Pip:
    """A way to run this Python's pip. Each method raises `UnavailableRayError` if pip fails."""

    failure: str
    """How the message of an error begins."""
    on_line: Callable[[str], None] = lambda _: None
    scratch: Path | None = None
    """Takes pip's temporary files, which it would leave behind if it were killed."""
    lock: tuple[int, ...] = ()
    """A descriptor that pip inherits, so that the lock is held for as long as anything writes."""

    def install(self, requirements: Sequence[str], target: Path) -> None:
        """Installs just these packages into `target`, without what they depend on."""
        self.run("install", "--no-deps", "--no-user", "--target", str(target), *requirements)

    def lacking(self, requirements: Sequence[str], report: Path) -> list[str]:
        """Returns what pip would add to this environment, or replace in it, to meet the requirements."""
        self.run("install", "--dry-run", "--report", str(report), *requirements)
        return [
            "{name}=={version}".format_map(entry["metadata"]) for entry in json.loads(report.read_text())["install"]
        ]

    def run(self, *arguments: str) -> list[str]:
        """Runs pip, hands each line of its output to `on_line` as it comes, and returns them all."""
        # These two guards of pip protect the environment, into which nothing is installed here.
        environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
        lines = []
        with subprocess.Popen(
            [*_PIP, *arguments],
            env=environment | ({"TMPDIR": str(self.scratch)} if self.scratch else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self.lock,
            text=True,
            errors="replace",
        ) as pip:
            try:
                for line in filter(None, map(str.strip, pip.stdout or ())):
                    lines.append(line)
                    self.on_line(line)
            except BaseException:
                pip.kill()
                raise
        if pip.returncode:
            raise UnavailableRayError(f"{self.failure}. pip says: {_complaint(lines)}")
        return lines


def _complaint(lines: list[str]) -> str:
    """Picks pip's last errors out of its output, without the long list of versions that it adds."""
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")] or lines[-1:]
    said = (re.sub(r" \(from versions: .*", "", error)[:_LONGEST_ERROR] for error in errors[-_MOST_ERRORS:])
    return "; ".join(said) or "nothing"
