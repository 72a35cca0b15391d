"""Has ruamel.yaml decode a file's bytes and parse the text into events, from which `yaml_reader` builds a tree.

The library's errors are put into plain words, with a fix for the slips that people make most.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader, ReaderError

from placement_checks.scenario.reading.problems import Position, UnreadableError

LOOKALIKE_SPACES = "\u00a0\u2007\u2009\u200b\u202f\u2060\u3000\ufeff"


def decode(content: bytes) -> str:
    """Returns a file's text, without byte-order marks and with `\\n` for each line ending. Raises `UnreadableError`."""
    reader = Reader(None)
    try:
        reader.stream = content
    except ReaderError as error:
        encoding = str(reader.encoding)
        if error.encoding == "unicode":
            before = content.decode(encoding)[: error.position]
            cause = f"the control character U+{error.character:04X} is not allowed; save the file as plain UTF-8 text"
        else:
            before = content[: error.position].decode(encoding)
            cause = f"byte {error.character:#04x} is not {encoding.upper()} text; save the file as UTF-8"
        raise UnreadableError(Position.after(_tidy(before)), cause) from None
    return _tidy(reader.buffer.removesuffix("\0"))


def events(text: str) -> Iterator[Any]:
    """Yields the parser's events for decoded text. Raises `UnreadableError`."""
    spaced = "\n".join(map(_without_inner_tabs, text.split("\n"))) if "\t" in text else text
    try:
        yield from YAML(typ="safe", pure=True).parse(spaced)
    except MarkedYAMLError as error:
        raise _syntax_error(error, spaced) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        # The parser's own checks of `%YAML` versions and `\U` escapes carry no position.
        raise UnreadableError(Position(1, 1), f"invalid YAML: {' '.join(str(error).split())}") from None


def position_of(mark: Any) -> Position:
    return Position(mark.line + 1, mark.column + 1)


def _tidy(text: str) -> str:
    # Files joined with `cat` have a mark at the start of each part.
    return io.StringIO(text, newline=None).read().replace("\n\ufeff", "\n").lstrip("\ufeff")


def _without_inner_tabs(line: str) -> str:
    """Replaces the tabs that are not indentation with spaces, which keeps every position as it is.

    The parser refuses some tabs that YAML allows between tokens.
    """
    content = line.lstrip(" \t")
    indentation = line[: len(line) - len(content)] if content[:1] not in ("", "#") else ""
    return indentation + line[len(indentation) :].replace("\t", " ")


def _syntax_error(error: Any, text: str) -> UnreadableError:
    mark = error.problem_mark or error.context_mark
    start = text.rfind("\n", 0, mark.index) + 1
    line = text[start:].partition("\n")[0]
    # The parser often stumbles only on the line after a character that looks like a space.
    space = re.search(f"(?m)^[^#\n'\"]*?(?:^|(?<=[-: ]))([{LOOKALIKE_SPACES}])", text[: start + len(line)])
    if space:
        cause = "invalid YAML: a no-break or zero-width space; write a plain space"
        return UnreadableError(Position.after(text[: space.start(1)]), cause)
    if re.match(r" *\t", line):
        cause = "a tab in the indentation; YAML is indented with spaces"
    elif line.startswith("```"):
        cause = "invalid YAML: a Markdown fence; remove the lines with ```"
    elif re.search(r": >=? ?\d", line):
        cause = 'invalid YAML: quote a value that starts with >, as in ">=2.56"'
    elif "mapping values are not allowed" in str(error.problem):
        cause = "invalid YAML: unexpected ':'; check the indentation and the line above, or quote text that holds ': '"
    else:
        context = f" {error.context} that starts on line {error.context_mark.line + 1}" if error.context_mark else ""
        cause = f"invalid YAML: {error.problem}{context}"
    return UnreadableError(position_of(mark), cause)
