"""Reads `module.function` lines, calls each in a fork, and answers with its exit status and output."""

import importlib
import json
import os
import signal
import sys
import tempfile
import traceback

# Imported here to spare each fork the time. Optimisers import the compiler.
import pytest  # noqa: F401
import torch._dynamo  # noqa: F401

from placement_checks.simulator.unmodelled import lookout

CASE_SECONDS = 120


def run(case, output):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    signal.alarm(CASE_SECONDS)
    module, function = case.split(".")
    try:
        getattr(importlib.import_module(module), function)()
        assert lookout.news() is None, "torch must not count as a way that is not modelled"
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as output:
            child = os.fork() or run(line.strip(), output)
            _, status = os.waitpid(child, 0)
            output.seek(0)
            print(json.dumps([status, output.read()]), flush=True)
