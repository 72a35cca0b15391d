"""Asks for a password on the terminal, and stops in the debugger."""

import getpass
import os
from pathlib import Path

answer = 41
password = getpass.getpass("Password: ")
breakpoint()
Path("answer").write_text(f"{password} {answer} {os.tcgetpgrp(0) == os.getpgrp()}")
