"""YAML text to a stream of events, or to a syntax error in plain words.

ruamel.yaml reads YAML 1.2 and words the errors, but would take most of the time of loading. So libyaml, which comes
with Ray's PyYAML, goes first, unless the text holds something that the two read differently.
"""

import re
from collections.abc import Iterator
from typing import Any

from placement_checks.scenario.problems import Position, UnreadableError

LOOKALIKE_SPACES = "\u00a0\u2007\u2009\u200b\u202f\u2060\u3000\ufeff"
_READ_DIFFERENTLY = re.compile(
    r"""
    [\t\x85\u2028\u2029\ufeff]
    | (?<!\w)[?!%]  # explicit keys, tags and directives
    | (?<!\w)[&*][\w-]+[^\w\s,\]}-]  # libyaml ends an anchor's name sooner
    | [|>][-+\d]*\#
    """,
    re.VERBOSE,
)


class DeclinedError(Exception):
    """The text must be read again from its start, by `events`."""


def quick_events(text: str) -> Iterator[Any]:
    """As `events`, but for the position of a blank value. It may raise `DeclinedError` at any point."""
    if _READ_DIFFERENTLY.search(text):
        raise DeclinedError
    try:
        from yaml import CBaseLoader, YAMLError, parse  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise DeclinedError from None
    try:
        yield from parse(text, CBaseLoader)
    except (YAMLError, ValueError):
        raise DeclinedError from None


def events(text: str) -> Iterator[Any]:
    """Raises `UnreadableError`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError
    from ruamel.yaml.reader import ReaderError

    spaced = "\n".join(map(_without_inner_tabs, text.split("\n"))) if "\t" in text else text
    try:
        yield from YAML(typ="safe", pure=True).parse(spaced)
    except MarkedYAMLError as error:
        raise _syntax_error(error, spaced) from None
    except ReaderError as error:
        cause = f"the control character U+{error.character:04X} is not allowed; is this a text file?"
        raise UnreadableError(Position.after(text[: error.position]), cause) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        # The parser's own checks of `%YAML` versions and `\U` escapes carry no position.
        raise UnreadableError(Position(1, 1), f"invalid YAML: {' '.join(str(error).split())}") from None


def kind_of(event: object) -> str:
    """Such as `Scalar` or `MappingStart`. Each parser has classes of its own, with the same names and fields."""
    return type(event).__name__.removesuffix("Event")


def position_of(mark: Any) -> Position:
    return Position(mark.line + 1, mark.column + 1)


def _without_inner_tabs(line: str) -> str:
    """The parser refuses some tabs that YAML allows between tokens. Spaces keep every position as it is."""
    content = line.lstrip(" \t")
    indentation = line[: len(line) - len(content)] if content[:1] not in ("", "#") else ""
    return indentation + line[len(indentation) :].replace("\t", " ")


def _syntax_error(error: Any, text: str) -> UnreadableError:
    mark = error.problem_mark or error.context_mark
    start = text.rfind("\n", 0, mark.index) + 1
    line = text[start:].partition("\n")[0]
    # The parser often stumbles only on the line after such a space.
    if space := re.search(f"(?m)^[^#\n'\"]*?(?:^|(?<=[-: ]))([{LOOKALIKE_SPACES}])", text[: start + len(line)]):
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
