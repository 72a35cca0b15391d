"""Questions that only a throwaway process may ask: starting CUDA cannot be undone, and a driver may never answer."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from placement_checks.errors import HarnessError

_Answer = TypeVar("_Answer")
_TIME_TO_DIE = 1.0


class NoAnswerError(HarnessError):
    """The process hung or crashed."""


def ask(question: Callable[[], _Answer], environment: Mapping[str, str], patience: float) -> _Answer:
    """What a module's function returns in a new process, by way of JSON. Its `HarnessError` is raised here."""
    code = f"from {__name__} import _answer; from {question.__module__} import {question.__name__} as it; _answer(it)"
    child = subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    try:
        said, complaint = child.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"no answer within {patience:.0f} s") from None
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in the driver does not die
            child.communicate(timeout=_TIME_TO_DIE)
    try:
        reply = json.loads(said.splitlines()[-1])
        if "error" in reply:
            raise HarnessError(reply["error"])
        answer: _Answer = reply["answer"]
    except (ValueError, LookupError, TypeError):
        last_words = complaint.strip().rpartition("\n")[2]
        raise NoAnswerError(f"the process ended with status {child.returncode}: {last_words}") from None
    return answer


def _answer(question: Callable[[], Any]) -> None:
    try:
        print(json.dumps({"answer": question()}))
    except (HarnessError, OSError) as error:
        print(json.dumps({"error": str(error)}))
