"""From a Python stack to the line of the user's that it rests on."""

import functools
import os
import sys
from collections.abc import Iterator
from io import BufferedReader, FileIO, TextIOWrapper
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import Any

from placement_checks.startup.wrapping import pass_on_if_the_jobs

Stack = list[tuple[CodeType, int, str]]
"""Each frame's code, line and module, the innermost first. Frames themselves would keep their tensors alive."""

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD = ("<frozen ", os.path.dirname(os.__file__) + os.sep)
_PLUMBING = {"os", "collections", "_collections_abc", "contextlib", "functools", "unittest", "placement_checks"}
_IMPORTING = {"importlib", "_frozen_importlib", "_frozen_importlib_external"}
_BYSTANDERS = {"ray": 1, "torch": 2, "__main__": 3}
_STAND_INS = "placement_checks.helpers."
"""Such as `hold_gpu`, which stands for the user's code and has no line to mend."""
_LONGEST_CODE = 200


def of_frame(frame: FrameType | None) -> Stack:
    stack = []
    while frame:
        stack.append((frame.f_code, frame.f_lineno or 0, module_of(frame)))
        frame = frame.f_back
    return stack


def of_error(error: BaseException) -> Stack:
    """Where it was first raised, if a library raised another from it."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    stacks = [list(_unwound(it.__traceback__))[::-1] for it in reversed(chain)]
    return next(filter(has_users, stacks), stacks[-1])


def _unwound(traceback: TracebackType | None) -> Iterator[tuple[CodeType, int, str]]:
    while traceback:
        yield traceback.tb_frame.f_code, traceback.tb_lineno or 0, module_of(traceback.tb_frame)
        traceback = traceback.tb_next


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def has_users(stack: Stack) -> bool:
    return any(is_users(code.co_filename, module) for code, _, module in stack)


@functools.cache
def is_users(file: str, module: str) -> bool:
    """Whatever is not Python's own, not this package, and not installed."""
    if file.startswith((_OURS, *_STANDARD)) or "/site-packages/" in file or "/dist-packages/" in file:
        return False
    if module == "__main__":
        return not file.startswith("<") or file in ("<string>", "<stdin>") or file.startswith("<ipython")
    if file.startswith("<") or module.partition(".")[0] == "ray":  # generated, as a dataclass's `__init__` is
        return False
    root = file
    for _ in range(module.count(".") + 1 + file.endswith("__init__.py")):
        root = os.path.dirname(root)
    return not _has_installs(root)


@functools.cache
def _has_installs(folder: str) -> bool:
    """As after `pip install --target`."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError as error:
        pass_on_if_the_jobs(error)
        return False


def site(stack: Stack, native_call: str = "") -> dict[str, Any] | None:
    """The fields of the evidence's `Site`. `native_call` is what the innermost frame was calling, if that is known."""
    users = [depth for depth, (code, _, module) in enumerate(stack) if is_users(code.co_filename, module)]
    libraries = [
        depth
        for depth, (code, _, module) in enumerate(stack)
        if not code.co_filename.startswith(("<", _OURS)) and not is_standard(module)
    ]
    # The user's own project may be installed like a library, and stand between Ray and torch.
    libraries.sort(key=lambda depth: _BYSTANDERS.get(stack[depth][2].partition(".")[0], 0))
    is_stand_in = any(module.startswith(_STAND_INS) for _, _, module in stack)
    if not (candidates := users or ([] if is_stand_in else libraries)):
        return None
    code, line, _ = stack[candidates[0]]
    caller = next((f"{stack[depth][0].co_filename}:{stack[depth][1]}" for depth in users[1:]), "")
    return {
        "path": code.co_filename,
        "line": line,
        "code": _source(code.co_filename, line),
        "call": _call(stack[: candidates[0]][::-1]) or native_call,
        "caller": caller,
        "in_library": not users,
    }


def _call(under: Stack) -> str:
    """The first function or import with a name that the user would know. The outermost frame comes first."""
    is_import = False
    for code, _, module in under:
        package, name = module.partition(".")[0], getattr(code, "co_qualname", code.co_name)
        if package in _IMPORTING:
            is_import = True
        elif name == "<module>":
            return f"import {module}"
        elif not (is_import or package in _PLUMBING or "<" in name or name.startswith("_")):
            return f"{module}.{name}".removesuffix(".__init__").removesuffix(".__post_init__")
    return ""


@functools.lru_cache(maxsize=256)
def _source(file: str, line: int) -> str:
    """Not through `linecache`, whose imports the user's folder could shadow, nor `open`, which a job may mock."""
    if not os.path.isfile(file):  # to open a script that came through a pipe would wait for ever, or take its input
        return ""
    try:
        with TextIOWrapper(BufferedReader(FileIO(file)), errors="replace", encoding="utf-8") as lines:
            text = next(islice(lines, max(line - 1, 0), None), "").strip()
    except OSError as error:
        pass_on_if_the_jobs(error)
        return ""
    return text if len(text) <= _LONGEST_CODE else text[:_LONGEST_CODE].rpartition(" ")[0] + " ..."
