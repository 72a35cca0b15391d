"""Shell lines that run one scenario or, without a name, a whole file."""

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
    """pytest reads further arguments from a file named after `@`."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def _line(words: Iterable[str]) -> str:
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    return "$'" + "".join(chr(it) if bytes([it]).isalnum() else f"\\x{it:02x}" for it in os.fsencode(word)) + "'"
