"""Runs a command on stub cards. With STUB_LOG=1 they print which call started CUDA or opened a context."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import stubs


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stubs", description=__doc__)
    parser.add_argument("cards", type=int, choices=range(1, stubs.MOST_CARDS + 1))
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("a command is needed")
    if reason := stubs.why_unavailable():
        parser.error(reason)
    with tempfile.TemporaryDirectory(prefix="stubs-") as folder:
        environment = os.environ | stubs.Stubs(folder).variables(arguments.cards, Path(folder))
        # `python` and `pytest` are then those with the CUDA build of torch, without activating its environment.
        environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment.get("PATH", os.defpath)])
        try:
            command = subprocess.Popen(arguments.command, env=environment)
        except OSError as error:
            parser.error(str(error))
        # The libraries must stay until the command has ended. Ctrl-C reaches it by itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: command.terminate())
        status = command.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
