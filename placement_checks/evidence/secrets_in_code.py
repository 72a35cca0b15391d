"""Masks the secrets in Python source: a whole file, or one line that a finding quotes.

Code that parses stays valid, and keeps its line numbers. Code that does not, such as a line from the middle of a
statement or a file for a newer Python, has no tree to go by, so more of its strings are masked.
"""

import ast
import contextlib
import copy
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator

from placement_checks.evidence import secret_literals, secrets
from placement_checks.evidence.secret_literals import text_of
from placement_checks.evidence.secrets import MASKED, Change, Span

_LEXEME = re.compile(
    r"""(?P<name>[^\W\d]\w*)|(?P<opening>[(\[{])|(?P<closing>[)\]}])|\\\n|(?P<end>\n)"""
    r"""|(?P<quote>"{3}|'{3})(?P<long>(?s:.*?))(?:(?P=quote)|\Z)"""
    r"""|(?P<mark>["'])(?P<short>(?:\\.|[^\n\\])*?)(?:(?P=mark)|$)""",
    re.M,
)
_TELLING = 8
"""A shorter secret is masked only where it has its name, as elsewhere it would match ordinary text."""


class PythonSource:
    """Some Python code, and the secrets that it spells out."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parsed(text)
        self._literals: set[ast.Constant] = set()
        """Those of the tree that are secrets."""
        self._spans: list[Span] = []
        """Where the secrets are, if there is no tree."""
        if self.tree:
            self.find_together([self])
        else:
            self._spans = list(_spans_without_tree(text))

    @staticmethod
    def find_together(sources: "Iterable[PythonSource]") -> None:
        """Also finds the literals that one of these files defines, and that only another uses as a secret."""
        trees = {source: source.tree for source in sources if source.tree}
        found = set(secret_literals.found_in(list(trees.values())))
        for source, tree in trees.items():
            source._literals = {node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node in found}

    @property
    def secrets(self) -> set[str]:
        """Those that are telling enough to be masked wherever else they stand."""
        values = [*map(text_of, self._literals), *(self.text[start:end] for start, end in self._spans)]
        return {value for value in values if len(value) >= _TELLING and value != MASKED}

    def masked(self, in_text: Change = lambda text: text) -> str:
        """The code without its secrets. `in_text` masks those within any other string, and in comments."""
        if self.tree is None:
            return in_text(_spliced(self.text, dict.fromkeys(self._spans, MASKED)))
        lines = list(io.StringIO(self.text, newline=""))
        starts = [0, *itertools.accumulate(map(len, lines))]

        def offset(line: int, column_in_bytes: int) -> int:
            return starts[line - 1] + len(lines[line - 1].encode()[:column_in_bytes].decode())

        changes: dict[Span, str] = {}
        for string in _strings(self.tree):
            if values := self._masked_values(string, in_text):
                start = offset(string.lineno, string.col_offset)
                end = offset(string.end_lineno or 0, string.end_col_offset or 0)
                changes[start, end] = _rewritten(self.text[start:end], string, values)
        return _with_comments_masked(_spliced(self.text, changes), in_text)

    def _masked_values(self, string: ast.expr, in_text: Change) -> dict[str, str]:
        """What becomes of each literal that changes. An f-string has several."""
        values = {}
        for literal in _literals_in(string):
            values[text_of(literal)] = MASKED if literal in self._literals else in_text(text_of(literal))
        if isinstance(string, ast.JoinedStr):  # a URL's password and the `@` after it may lie in different literals
            outline = "".join(text_of(part) if isinstance(part, ast.Constant) else "\0" for part in string.values)
            before, after = outline.split("\0"), in_text(outline).split("\0")
            if len(before) == len(after):
                values |= {old: new for old, new in zip(before, after, strict=True) if values.get(old) == old}
        return {old: new for old, new in values.items() if old != new}


def parsed(text: str) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of odd escapes in the user's strings
        return ast.parse(text)
    return None


def in_line(line: str) -> list[str]:
    """The secrets of a line that is a statement, a block's heading, or an item of a call or a dict."""
    if "'" not in line and '"' not in line:
        return []
    code = re.sub("^el(?=if )", "", line.strip())
    for completed in (code, f"{code} pass", f"f({code})", f"f({code}", f"{{{code}}}"):
        if tree := parsed(completed):
            return [text_of(literal) for literal in secret_literals.found_in([tree])]
    return []


def _strings(tree: ast.AST) -> Iterator[ast.expr]:
    """Each f-string as a whole, since before Python 3.12 the tree does not say where its parts are."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        match node:
            case ast.Constant(value=str() | bytes()) | ast.JoinedStr():
                yield node
            case ast.expr() if type(node).__name__ == "TemplateStr":
                yield node
            case _:
                waiting.extend(ast.iter_child_nodes(node))


def _literals_in(string: ast.expr) -> list[ast.Constant]:
    return [node for node in ast.walk(string) if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)]


def _rewritten(written: str, string: ast.expr, values: dict[str, str]) -> str:
    """A string's source with other values. It keeps the user's spelling, unless an escape or a join is in the way."""
    wanted = copy.deepcopy(string)
    for literal in _literals_in(wanted):
        text = values.get(text_of(literal), text_of(literal))
        literal.value = text.encode("latin-1") if isinstance(literal.value, bytes) else text
    line_ends = "\n" * written.count("\n")
    respelled = written
    for old, new in values.items():
        respelled = respelled.replace(old, new)
    spellings = [respelled] if respelled.count("\n") == len(line_ends) else []
    with contextlib.suppress(ValueError):
        spellings.append(f"({ast.unparse(wanted)}{line_ends})" if line_ends else ast.unparse(wanted))
    for spelling in spellings:
        match parsed(f"({spelling})"):
            case ast.Module(body=[ast.Expr(value=value)]) if ast.dump(value) == ast.dump(wanted):
                return spelling
    return f'("{MASKED}"{line_ends})'


def _with_comments_masked(text: str, in_text: Change) -> str:
    if "#" not in text:
        return text
    starts = [0, *itertools.accumulate(map(len, io.StringIO(text, newline="")))]
    changes: dict[Span, str] = {}
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            if token.type == tokenize.COMMENT:  # which may be a statement that was commented out
                start = starts[token.start[0] - 1] + token.start[1]
                masked = _spliced(token.string, dict.fromkeys(_after_secret_names(token.string), MASKED))
                changes[start, start + len(token.string)] = in_text(masked)
    return _spliced(text, changes)


def _spans_without_tree(text: str) -> Iterator[Span]:
    """The strings that follow a secret's name in their statement, and those that a line's own tree gives away."""
    yield from _after_secret_names(text)
    start = 0
    for line in text.splitlines(keepends=True):
        for value in in_line(line):
            for match in re.finditer(rf"""(?<=["']){re.escape(value)}(?=["'])""", line):
                yield start + match.start(), start + match.end()
        start += len(line)


def _after_secret_names(text: str) -> Iterator[Span]:
    name, depth = "", 0
    for lexeme in _LEXEME.finditer(text):
        group = "long" if lexeme["quote"] else "short"
        string = lexeme[group] or ""
        word = lexeme["name"] or (string if re.fullmatch(r"[\w.-]+", string) else "")
        if name and any(secret_literals.is_secret(name, part, is_sure=False) for part in string.split()):
            yield lexeme.span(group)
        elif secrets.may_name_secret(word):
            name = word
        elif lexeme["opening"] or lexeme["closing"]:
            depth = max(0, depth + (1 if lexeme["opening"] else -1))
        elif lexeme["end"] and not depth:
            name = ""


def _spliced(text: str, changes: dict[Span, str]) -> str:
    parts, position = [], 0
    for (start, end), new in sorted(changes.items()):
        if start >= position:
            parts += [text[position:start], new]
        position = max(position, end)
    return "".join([*parts, text[position:]])
