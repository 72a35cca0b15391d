"""Cleans a node of an existing cluster once the run's agent there is gone, however that went."""

import os
import shutil
import sys
from pathlib import Path

from placement_checks.run import sweep


def main() -> None:
    folder = Path(sys.argv[1])
    if os.fork():  # Ray kills a dead worker's children
        return
    sys.stdin.read()
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        try:
            sweep.end_strays(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
