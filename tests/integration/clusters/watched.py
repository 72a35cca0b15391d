"""The `watch` command on one of `jobs.py`, as a test drives it."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from placement_checks.evidence import files
from tests.integration.inspection.cluster import COMMAND
from tests.waiting import wait_for

JOBS = Path(__file__).with_name("jobs.py")


class Running:
    def __init__(self, process, board):
        self.process = process
        self.board = board

    def reach(self, name):
        wait_for(lambda: (self.board / name).exists() or self.process.poll() is not None, 120)
        assert (self.board / name).exists(), self.said()

    def said(self):
        logs = [self.board / "said", *self.board.glob("out/*/ray.log")]
        return "\n".join(file.read_text()[-6000:] for file in logs)

    def end(self):
        """Its exit status, once it has been let go."""
        (self.board / "holding.go").touch()
        return self.process.wait(180)

    def result(self, verdict):
        status = self.end()
        assert (self.board / "printed").read_text(), self.said()
        [result] = json.loads((self.board / "printed").read_text())["results"]
        expected = {"pass": 0, "fail": 1, "inconclusive": 3}[verdict]
        assert (result["verdict"], status) == (verdict, expected), (result["message"], complaints(result), self.said())
        return result

    def evidence(self):
        return files.load(next(self.board.glob("out/*/evidence.json")))


def complaints(result):
    return {(it["cause"], it["message"]) for check in result["checks"] for it in check["findings"]}


def causes(result):
    return {cause for cause, _ in complaints(result)}


@contextlib.contextmanager
def started(folder, environment, job, *arguments, watch=None, prefix=()):
    """`watch` are the options under which the job is watched; with None it runs by itself."""
    board = Path(tempfile.mkdtemp(dir=folder))
    watching = [] if watch is None else [*COMMAND, "watch", "--json", "--out", board / "out", *watch, "--"]
    command = [*prefix, *watching, sys.executable, JOBS, job, board, *arguments]
    with (board / "printed").open("w") as printed, (board / "said").open("w") as said:
        process = subprocess.Popen(command, env=environment, cwd=board, stdout=printed, stderr=said)
    try:
        yield Running(process, board)
    finally:
        process.kill()
        process.wait()


def assert_sweep_judged(running, kind, greeting="none"):
    """A colliding sweep fails with both trials named, its twin passes, and each gets to its end."""
    result = running.result("fail" if kind == "colliding" else "pass")
    assert (running.board / "finished").read_text() == f"{greeting} {greeting}"
    if kind == "colliding":
        trials = [file.read_text() for file in running.board.glob("*.trial")]
        assert len(trials) == 2
        assert any(all(trial in message for trial in trials) for _, message in complaints(result)), complaints(result)
