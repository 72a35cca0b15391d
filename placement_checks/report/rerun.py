"""Builds the shell line that runs one scenario again or, without a name, a whole file. Reports and `init` print it.

The line is for pasting, so it is quoted for a shell and holds no control character. `options` are names and values
without their prefix, such as `{"gpus": "real"}`.
"""

import os
import shlex
from collections.abc import Iterable


def with_command(path: str, name: str | None, options: dict[str, str]) -> str:
    only = [] if name is None else [f"--only={name}"]
    return _line(["placement-checks", "run", _operand(path), *only, *_flags("--", options)])


def with_pytest(path: str, name: str | None, options: dict[str, str]) -> str:
    if "[" in path or "::" in path:  # pytest cannot be given such a path
        return with_command(path, name, options)
    return _line(["pytest", _operand(path) + ("" if name is None else f"::{name}"), *_flags("--placement-", options)])


def _flags(prefix: str, options: dict[str, str]) -> list[str]:
    return [f"{prefix}{name}={value}" for name, value in options.items()]


def _operand(path: str) -> str:
    """Keeps a path from being read as an option or, by pytest after `@`, as a file of further arguments."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def _line(words: Iterable[str]) -> str:
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    """Quotes the word as `$'...'`, with each byte but letters and digits in hexadecimal."""
    spelled = (chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelled)}'"
