"""Runs a function in a new process that is then thrown away. The inventory and `doctor` ask the driver in this way.

They cannot ask in their own process: to start CUDA cannot be undone, and a broken driver may never answer.
"""

import contextlib
import json
import subprocess
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from placement_checks.errors import HarnessError
from placement_checks.startup import programs

_Answer = TypeVar("_Answer")
_TIME_TO_DIE = 1.0
"""Seconds for which a killed process is waited for."""


class NoAnswerError(HarnessError):
    """The process hung or crashed."""


def ask(question: Callable[[], _Answer], environment: Mapping[str, str], patience: float) -> _Answer:
    """Returns what `question`, a function at the top of a module, returns in a new process, by way of JSON.

    Its `HarnessError` or `OSError` is raised here as a `HarnessError`. Raises `NoAnswerError` if the process crashes,
    or takes more than `patience` seconds.
    """
    name = question.__name__
    code = f"from {__name__} import _answer; from {question.__module__} import {name}; _answer({name})"
    child = subprocess.Popen(
        programs.running(code),
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    try:
        output, errors = child.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"no answer within {patience:.0f} s") from None
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in the driver does not die
            child.communicate(timeout=_TIME_TO_DIE)
    try:
        reply = json.loads(output.splitlines()[-1])  # a library may have printed before it
        if "error" in reply:
            raise HarnessError(reply["error"])
        answer: _Answer = reply["answer"]
    except (ValueError, LookupError, TypeError):
        last_words = errors.strip().rpartition("\n")[2]
        raise NoAnswerError(f"the process ended with status {child.returncode}: {last_words}") from None
    return answer


def _answer(question: Callable[[], Any]) -> None:
    """Runs in the new process, and prints the reply."""
    try:
        print(json.dumps({"answer": question()}))
    except (HarnessError, OSError) as error:
        print(json.dumps({"error": str(error)}))
