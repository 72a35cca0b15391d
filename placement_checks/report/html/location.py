"""Says where a run's page lies, and writes a page or an index without overwriting a file that is not one of ours.

It stands apart from the rest of `html`, so that the terminal's report can name a page without loading Jinja.
"""

import errno
import os
from pathlib import Path

from placement_checks.evidence import writing
from placement_checks.evidence.files import FILE_NAME

INDEX = "index.html"
SIGNATURE = '<meta name="generator" content="placement-checks">'
"""The line in the head of every page by which it is known to be ours, and so safe to replace."""

_HEAD_SIZE = 1024
"""How many bytes at the start of a file are searched for that line."""


def page_for(evidence: Path) -> Path:
    """The path that the page of an evidence file, or of a run's folder, has by default."""
    if os.path.isdir(evidence):
        evidence /= FILE_NAME
    return evidence.with_name("report.html" if evidence.name == FILE_NAME else f"{evidence.stem}.html")


def existing_page(evidence: Path) -> Path | None:
    page = page_for(evidence)
    return page if _is_our_page(page) else None


def try_place(path: Path) -> None:
    """Raises `OSError` unless a page can be put there, with the loss of nothing but an earlier page."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if _is_stream(path):
        return
    if path.is_symlink() and not path.exists():
        raise FileExistsError(errno.EEXIST, "it is a link to nothing, and was left as it is")
    if path.exists() and path.stat().st_size and not _is_our_page(path):  # an empty file may be from `mktemp`
        raise FileExistsError(errno.EEXIST, "that file is not a page of placement-checks, and was left as it is")
    writing.try_folder(Path(os.path.realpath(_behind_links(path).parent, strict=True)))


def put(path: Path, page: str) -> None:
    """Writes the page, or raises `OSError` as `try_place` does. A link to an earlier page stays a link."""
    try_place(path)
    if _is_stream(path):
        path.write_text(page, encoding="utf-8")
    else:
        writing.write_text(_behind_links(path), page)


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises no `OSError` for a loop


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, such as /dev/stdout, which keeps nothing that could be overwritten."""
    return path.is_fifo() or path.is_char_device()


def _is_our_page(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_SIZE)
    except OSError:
        return False
    return head.startswith(b"<!DOCTYPE html>") and SIGNATURE.encode() in head.splitlines()
