"""Runs the command as `python -m placement_checks`, for an environment whose scripts are not on `PATH`."""

import contextlib
import os
import sys

if __name__ == "__main__":
    # `-m` puts the working folder first on the path, where a user's `random.py` or `ray/` would hide the real module.
    # The installed command has no such entry. Nor has `-m` under `-P`, or in a folder that has been deleted.
    with contextlib.suppress(FileNotFoundError):
        if sys.path[0] == os.getcwd() and not getattr(sys.flags, "safe_path", False):
            del sys.path[0]

    from placement_checks.cli import main

    main(prog_name="placement-checks")
