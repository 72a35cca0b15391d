"""Makes text from users and their programs safe for a terminal, and fits it to a width.

Names, errors and paths can hold control characters, which would move the cursor or forge a line of a report.
"""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import TypeVar

from rich.cells import cell_len, set_cell_size

from placement_checks.errors import without_colours

FILE_WIDTH = 110
"""The width of a report that goes into a file or to pytest, where there is no terminal to ask."""

_Item = TypeVar("_Item")


def plain(text: str) -> str:
    """The text as one line without control characters. Ray colours its errors, so whole colour codes are dropped."""
    return printable(" ".join(without_colours(text).split()))


def shorten(text: str, width: int) -> str:
    """Fits the text into `width` columns. It cuts out the middle, since trials' names differ at their ends."""
    if cell_len(text) <= width:
        return text
    tail = text[-(width // 2) :]
    while cell_len(tail) > width // 2:
        tail = tail[1:]
    return set_cell_size(text, width - cell_len(tail) - 1) + "~" + tail


def wrap(text: str, width: int, *, most: int | None = None, has_paths: bool = False) -> list[str]:
    """The text as at `most` so many plain lines, all indented and the later ones further.

    With `has_paths` no word is broken, however long, so that a path can be copied.
    """
    text = plain(text if most is None else text[: 4 * most * width])
    return textwrap.wrap(
        text,
        width,
        initial_indent="  ",
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=not has_paths,
        max_lines=most,
        placeholder=" ...",
    )


def printable(text: str | Path) -> str:
    """Puts `?` for each control character and leaves spaces as they are, which a path needs."""
    text = str(text)
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)


def in_turn(sources: Iterable[Iterable[_Item]]) -> Iterator[_Item]:
    """The first item of each source, then the second of each, and so on, so that a cut leaves some of every source."""
    return filter(None, chain.from_iterable(zip_longest(*sources)))
