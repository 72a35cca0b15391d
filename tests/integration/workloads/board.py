"""How a workload's processes wait for each other, and tell the test what they saw."""

import json
import os
import time
from pathlib import Path


def note(topic, value=None):
    folder = _folder(topic)
    folder.mkdir(exist_ok=True)
    draft = _folder(f"{time.monotonic_ns()}-{os.getpid()}")
    draft.write_text(json.dumps(value))
    draft.rename(folder / draft.name)


def count(topic):
    return len(list(_folder(topic).glob("*")))


def wait_until(condition):
    """The scenario's timeout bounds the wait."""
    while not condition():
        time.sleep(0.02)


def wait_for(topic, notes=1):
    wait_until(lambda: count(topic) >= notes)


def meet(expected, topic="meeting"):
    """The first `expected` callers overlap for certain. Later ones go straight on."""
    note(topic)
    wait_for(topic, expected)


def is_first_time(topic):
    note(topic)
    return count(topic) == 1


def _folder(topic):
    return Path(os.environ["WORKLOAD_BOARD"], topic)
