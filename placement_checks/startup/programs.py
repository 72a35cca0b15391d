"""Builds the command lines with which this package starts a Python of its own, such as a keeper or a sampler.

Such a process imports nothing from its working folder, where a file of the user's could take the place of a module of
the standard library. Neither function uses `-m`: that puts the working folder on the path, and in a driver it has Ray
put the module's folder on every worker's.
"""

import sys


def running(code: str, *arguments: object) -> list[str]:
    """The command that runs one line of code in this interpreter, with the arguments as text in `sys.argv[1:]`."""
    # Python 3.13 imports `linecache` before it runs the code, so mending the path there would come too late.
    safe_path = ["-P"] if sys.version_info >= (3, 13) else []
    code = f"import sys; sys.path[:] = filter(None, sys.path); {code}"
    return [sys.executable, *safe_path, "-c", code, *map(str, arguments)]


def main_of(module: str, *arguments: object) -> list[str]:
    """The command that calls a module's `main()`. It holds the module's name, so /proc tells what the process is."""
    return running(f"from {module} import main; main()", *arguments)
