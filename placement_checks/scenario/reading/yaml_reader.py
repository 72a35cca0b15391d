"""Builds trees with positions from the YAML parser's events, for `loading`.

It uses events rather than the library's loader, so that no tag can construct anything, an alias is counted before it is
followed, and scalars reach the fields as they were typed. It also reports what is valid YAML and yet plainly not what
its author meant, such as curly quotes or a decimal comma.
"""

import itertools
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml.events import AliasEvent, CollectionEndEvent, DocumentStartEvent, MappingStartEvent, ScalarEvent

from placement_checks.scenario.reading.problems import PlacedProblem, Position, UnreadableError, describe
from placement_checks.scenario.reading.tree import MAX_DEPTH, MAX_VALUES, PlacedDict, PlacedList, Unquoted, is_blank
from placement_checks.scenario.reading.yaml_parser import LOOKALIKE_SPACES, decode, events, position_of

_TAG_PREFIX = "tag:yaml.org,2002:"
_HARMLESS_TAGS = {"str", "int", "float", "bool", "null", "map", "seq"}
_NULLS = {"null", "Null", "NULL", "~"}
_COLON = re.compile(r"\s*:")
_FIXES_OF_A_LONE_KEY = (
    ("=", "write NAME: value"),
    (":", "put a space after the colon"),
    ("", "quote a value that holds a comma"),
)
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


class Tree(NamedTuple):
    """One YAML document of a file."""

    root: Any
    position: Position
    size: int
    """Its keys and values, with aliases counted in full."""


class _YamlNode(NamedTuple):
    """A value that has been built, with the offsets of its first event in the text, and how deeply it nests."""

    value: Any
    position: Position
    start: int
    end: int
    height: int = 0


def read_documents(content: bytes, problems: list[PlacedProblem]) -> list[Tree]:
    """Returns the documents of a file that are not empty.

    A problem that leaves the rest readable is added to `problems`. Any other raises `UnreadableError`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(_TreeBuilder(decode(content), problems).documents())


class _TreeBuilder:
    """A reader of the events of one file, which counts values against the limits as it builds them.

    `read_documents` makes one, and goes through `documents` once.
    """

    def __init__(self, text: str, problems: list[PlacedProblem]) -> None:
        self._text = text
        self._stream = events(text)
        self._problems = problems
        self._anchors: dict[str, tuple[_YamlNode, int]] = {}
        """Each anchor's node, and how many keys and values an alias of it stands for."""
        self._size = 0

    def documents(self) -> Iterator[Tree]:
        for event in self._stream:
            if isinstance(event, DocumentStartEvent):
                self._anchors.clear()
                size_before = self._size
                root = self._node(next(self._stream), depth=0)
                if not is_blank(root.value):
                    yield Tree(root.value, root.position, self._size - size_before)

    def _report(self, position: Position, cause: str) -> None:
        self._problems.append(PlacedProblem(position, cause))

    def _node(self, event: Any, depth: int) -> _YamlNode:
        """Builds the value that begins with this event, and takes the rest of its events from the stream."""
        position = position_of(event.start_mark)
        if isinstance(event, AliasEvent):
            return self._alias(event, position, depth)
        size_before = self._size
        self._count(1, depth, position)
        value: Any
        if isinstance(event, ScalarEvent):
            value, height = self._scalar(event, position), 0
        else:
            self._tag(event, position)
            children = list(self._children(depth + 1))
            build = self._mapping if isinstance(event, MappingStartEvent) else self._list
            value = build(children, bool(event.flow_style))
            height = 1 + max((child.height for child in children), default=0)
        node = _YamlNode(value, position, event.start_mark.index, event.end_mark.index, height)
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size_before
        return node

    def _children(self, depth: int) -> Iterator[_YamlNode]:
        for event in self._stream:
            if isinstance(event, CollectionEndEvent):
                return
            yield self._node(event, depth)

    def _alias(self, event: Any, position: Position, depth: int) -> _YamlNode:
        if event.anchor not in self._anchors:
            raise UnreadableError(
                position, f"*{event.anchor} needs a finished &{event.anchor} above it in this document"
            )
        node, size = self._anchors[event.anchor]
        self._count(size, depth + node.height, position)
        return _YamlNode(node.value, position, event.start_mark.index, event.end_mark.index, node.height)

    def _count(self, size: int, depth: int, position: Position) -> None:
        self._size += size
        if depth > MAX_DEPTH:
            raise UnreadableError(position, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._size > MAX_VALUES:
            raise UnreadableError(position, f"more than the limit of {MAX_VALUES:,} keys and values, counting aliases")

    def _tag(self, event: Any, position: Position) -> str | None:
        """Returns the short name of the event's tag, if it has one, and reports a tag that is not allowed."""
        if event.tag is None:
            return None
        name = str(event.tag).removeprefix(_TAG_PREFIX)
        if name not in _HARMLESS_TAGS:
            written = str(event.tag).replace(_TAG_PREFIX, "!!")
            self._report(position, f"the tag {written} is not allowed; a scenario holds plain data only")
        return name

    def _scalar(self, event: Any, position: Position) -> str | None:
        value: str = event.value
        tag = self._tag(event, position)
        if "\t" in self._text[event.start_mark.index : event.end_mark.index]:
            self._report(position, 'a tab inside a value; write a space, or \\t within "double quotes"')
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON's escaped pairs
        if tag == "str" or (event.style and tag is None):
            return value
        if tag == "float" and value.lstrip("+-").isdecimal():
            value += ".0"
        cause = _lookalike_problem(value)
        if cause:
            self._report(position, cause)
        return None if value in _NULLS or tag == "null" else Unquoted(value)

    def _list(self, items: list[_YamlNode], flow: bool) -> PlacedList:
        result = PlacedList()
        for item in items:
            result.add(item.value, item.position)
        if flow:
            self._check_decimal_commas(items)
        return result

    def _check_decimal_commas(self, items: list[_YamlNode]) -> None:
        """Reports commas that may be decimal. `[0,5]` is two numbers, but whoever typed `[0,5, 0,25]` meant two too."""
        gaps = [(self._text[left.end : right.start], left, right) for left, right in itertools.pairwise(items)]
        if any(gap != "," and "\n" not in gap for gap, _, _ in gaps):
            for gap, left, right in gaps:
                if gap == "," and self._text[left.end - 1].isdigit() and self._text[right.start].isdigit():
                    cause = "is ambiguous; write decimals with a point, or put a space after every comma"
                    self._report(left.position, f"{self._text[left.start : right.end]!r} {cause}")

    def _mapping(self, children: list[_YamlNode], flow: bool) -> PlacedDict:
        pairs = list(zip(children[::2], children[1::2], strict=True))
        result = PlacedDict()
        merges = []
        for key, value in self._rejoin_commas(pairs) if flow else pairs:
            if not isinstance(key.value, str) or is_blank(key.value):
                self._report(key.position, f"a key must be a name, not {describe(key.value)}")
            elif key.value == "<<" and isinstance(key.value, Unquoted):
                merges.append(value)
            elif key.value in result:
                first = result.key_positions[key.value].line
                self._report(key.position, f"duplicate key {key.value!r}; it is also on line {first}")
            else:
                result.put(key.value, value.value, key.position, value.position)
        for merge in merges[1:]:
            self._report(merge.position, "duplicate key '<<'; merge several with <<: [*first, *second]")
        for merge in merges:
            self._merge(result, merge)
        return result

    def _merge(self, result: PlacedDict, merge: _YamlNode) -> None:
        """Adds what `<<` names to `result`, except for the keys that are there already."""
        for source in merge.value if isinstance(merge.value, list) else [merge.value]:
            if not isinstance(source, PlacedDict):
                self._report(merge.position, f"<< merges mappings, not {describe(source)}")
                continue
            for key in source:
                if key not in result:
                    result.take(source, key)

    def _rejoin_commas(self, pairs: list[tuple[_YamlNode, _YamlNode]]) -> list[tuple[_YamlNode, _YamlNode]]:
        """Joins a list of devices that YAML has split at its commas, and reports any other key without a value.

        To YAML, `{CUDA_VISIBLE_DEVICES: 0,1}` has the value `0` and a key `1`. To its author the value is `0,1`.
        """
        joined: list[tuple[_YamlNode, _YamlNode]] = []
        for key, value in pairs:
            if not is_blank(value.value) or _COLON.match(self._text, key.end) or not isinstance(key.value, str):
                joined.append((key, value))
            elif joined and self._continues(joined[-1][1], key):
                previous_key, previous = joined.pop()
                whole = Unquoted(f"{previous.value},{key.value}")
                joined.append((previous_key, previous._replace(value=whole, end=key.end)))
            else:
                fix = next(fix for mark, fix in _FIXES_OF_A_LONE_KEY if mark in key.value)
                self._report(key.position, f"{key.value!r} is a key without a value; {fix}")
        return joined

    def _continues(self, value: _YamlNode, key: _YamlNode) -> bool:
        """Whether a key without a value is really the next device of the list in `value`."""
        unquoted = isinstance(value.value, Unquoted) and isinstance(key.value, Unquoted)
        is_mask_entry = re.match(r"-?\d|GPU-|MIG-", key.value) is not None and ":" not in key.value
        is_adjacent = not is_blank(value.value) and self._text[value.end : key.start] == ","
        return unquoted and is_mask_entry and is_adjacent


def _lookalike_problem(value: str) -> str | None:
    """Reports what a word processor or a web page left in an unquoted scalar, where YAML takes it for text."""
    if value.isascii():
        return None
    if value[0] in LOOKALIKE_SPACES or value[-1] in LOOKALIKE_SPACES or re.search(f":[{LOOKALIKE_SPACES}]", value):
        return f"{describe(value)} holds a no-break or zero-width space; write a plain space"
    if value[0] in _CURLY_QUOTES and value[-1] in _CURLY_QUOTES:
        return f"{value} is in curly quotes, which YAML takes for text; write straight ones"
    if re.match(r"[\u2212\u2013][\d.]|[\d.]+[eE][\u2212\u2013]\d", value):
        return f"{describe(value)} holds a typographic minus; write a plain -"
    return None
