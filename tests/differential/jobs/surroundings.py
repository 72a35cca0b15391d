"""Prints what a process inherits."""

import json
import os
import resource
import sys
from pathlib import Path

status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
descriptors = [number for number in range(100) if os.path.exists(f"/proc/self/fd/{number}")]
facts = {
    "arguments": sys.argv,
    "folder": os.getcwd(),
    "signals": [status[name] for name in ("SigBlk", "SigIgn")],
    "umask": status["Umask"],
    "files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "niceness": os.nice(0),
    "descriptors": descriptors,
    "is in the caller's group and session": os.getpgrp() == os.getsid(0),
    "inherited": [Path(name).read_text() for name in sys.argv[1:] if name.startswith("/dev/fd/")],
}
Path("facts.json").write_text(json.dumps(facts))
