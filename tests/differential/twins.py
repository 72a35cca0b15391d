"""Runs an ordinary job twice, without `watch` and with it, and records all that its user could see of each run."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.processes import signal_each, with_variable
from tests.waiting import wait_for

JOBS = Path(__file__).with_name("jobs")
COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]
MARK = "TWIN_FOLDER"
"""A variable by which the processes of one run are found, wherever they have gone."""
_REPORT = re.compile(r"^(PASS|FAIL|INCONCLUSIVE|ERROR) \S+ \(\w+ GPUs\)$.*", re.M | re.S)


@dataclasses.dataclass
class Trace:
    files: dict[str, str]
    output: str
    error: str
    survivors: list[str]
    """Their names."""
    status: int = dataclasses.field(compare=False)
    """Under `watch` it is the verdict's unless the job failed, so each test says what it expects."""
    result: dict | None = dataclasses.field(compare=False)


class Twin:
    """One of the two runs, in a working folder and a home of its own."""

    def __init__(self, folder, environment, options):
        """`options` are those of `watch`; None for the run without it."""
        self.folder = folder / "work"
        self.out = folder / "out"
        self._streams = folder / "output", folder / "error"
        self.is_watched = options is not None
        self.watch = [*COMMAND, "watch", "--out", str(self.out), *options, "--"] if self.is_watched else []
        shutil.copytree(JOBS, self.folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(JOBS.parent.parent / "integration" / "machines" / "light_work.py", self.folder)
        self._given = set(self.folder.rglob("*"))
        (home := folder / "home").mkdir()
        if not self.is_watched:  # which keeps a Ray that is not ours from asking cloud metadata services
            (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {**environment, "HOME": str(home), MARK: str(folder)}
        self.process = None

    def start(self, command, launcher=(), **options):
        """In a session of its own, as a batch system would. `launcher` stands in front of `watch`."""
        with self._streams[0].open("w") as output, self._streams[1].open("w") as error:
            self.process = subprocess.Popen(
                [*launcher, *self.watch, *command],
                env=self.environment,
                cwd=self.folder,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": error, **options},
            )

    def reach(self, name, lines=0):
        """Wait until the job has written that file, with so many lines."""
        file = self.folder / name
        is_there = lambda: file.exists() and file.read_text().count("\n") >= lines  # noqa: E731
        wait_for(lambda: is_there() or (self.process and self.process.poll() is not None))
        assert is_there(), self._streams[1].read_text()

    def touch(self, name):
        (self.folder / name).touch()

    def processes(self):
        return with_variable(MARK, self.environment[MARK])

    def trace(self, survivors=0):
        """Once the command has ended, and no more than `survivors` processes are left."""
        status = self.process.wait(240)
        wait_for(lambda: len(self.processes()) <= survivors, 60)
        output, error = (self._local(stream.read_text()) for stream in self._streams)
        names = sorted(process.name() for process in self.processes())
        return Trace(self.files(), _REPORT.sub("", output), error, names, status, self.result())

    def files(self):
        made = (path for path in self.folder.rglob("*") if path.is_file() and path not in self._given)
        return {str(path.relative_to(self.folder)): self._local(path.read_text(errors="replace")) for path in made}

    def result(self):
        reports = list(self.out.glob("*/report.json"))
        return json.loads(reports[0].read_text())["results"][0] if reports else None

    def end(self):
        signal_each(self.processes(), signal.SIGKILL)
        if self.process:
            self.process.kill()
            self.process.wait()

    def _local(self, text):
        return text.replace(self.environment[MARK], "HERE")


@contextlib.contextmanager
def twin(folder, environment, options):
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp", ignore_cleanup_errors=True) as short:
        made = Twin(folder, {"RAY_TMPDIR": short, "TMPDIR": short, **environment}, options)
        try:
            yield made
        finally:
            made.end()


def base_environment():
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "RAY_TMPDIR", "LC_"))}
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://none"}
    return {**kept, **quiet, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
