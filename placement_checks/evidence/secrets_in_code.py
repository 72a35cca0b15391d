"""Masks the secrets in Python source: a whole file in a bug report, or one line that a finding quotes.

`secret_literals` says which strings are secrets, and this module rewrites them. Code that parses stays valid, and keeps
its line numbers. Code that does not, such as a line from the middle of a statement or a file for a newer Python, has no
tree to go by, so more of its strings are masked.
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
from operator import attrgetter

from placement_checks.evidence import secret_literals, secrets
from placement_checks.evidence.secret_literals import text_of
from placement_checks.evidence.secrets import MASKED, TELLING_LENGTH, Change, TextSpan, replaced

_LEXEME = re.compile(
    r"""(?P<name>[^\W\d]\w*)|(?P<opening>[(\[{])|(?P<closing>[)\]}])|\\\n|(?P<end>\n)"""
    r"""|(?P<quote>"{3}|'{3})(?P<long>(?s:.*?))(?:(?P=quote)|\Z)"""
    r"""|(?P<mark>["'])(?P<short>(?:\\.|[^\n\\])*?)(?:(?P=mark)|$)""",
    re.M,
)


class PythonSource:
    """Some Python code, and the secrets that it spells out.

    The constructor finds those that the code alone gives away. For the files of one program, call `find_together`
    before reading `secrets` or calling `masked`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parsed(text)
        self._literals: set[ast.Constant] = set()
        """The literals of the tree that are secrets."""
        self._spans: set[TextSpan] = set()
        """Where the secrets are, if there is no tree."""
        if self.tree:
            self.find_together([self])
        else:
            self._spans = set(_spans_without_tree(text))

    @staticmethod
    def find_together(sources: "Iterable[PythonSource]") -> None:
        """Also finds the literals that one of these files defines, and that only another uses as a secret."""
        trees = {source: source.tree for source in sources if source.tree}
        found = set(secret_literals.found_in(list(trees.values())))
        for source, tree in trees.items():
            source._literals = {node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node in found}

    @property
    def secrets(self) -> set[str]:
        """Its secrets that are long enough to be masked wherever else they stand, without matching ordinary text."""
        values = [*map(text_of, self._literals), *(self.text[start:end] for start, end in self._spans)]
        return {value for value in values if len(value) >= TELLING_LENGTH and value != MASKED}

    def masked(self, in_text: Change = lambda text: text) -> str:
        """Returns the code without its secrets. `in_text` masks those within any other string, and in comments."""
        if self.tree is None:
            return in_text(replaced(self.text, self._spans, lambda _: MASKED))
        lines = list(io.StringIO(self.text, newline=""))
        starts = [0, *itertools.accumulate(map(len, lines))]

        def offset(line: int, column_in_bytes: int) -> int:
            return starts[line - 1] + len(lines[line - 1].encode()[:column_in_bytes].decode())

        text = self.text
        # From the end backwards, so that a change leaves the offsets of the remaining strings as they are.
        for string in sorted(_strings(self.tree), key=attrgetter("lineno", "col_offset"), reverse=True):
            values = self._masked_values(string, in_text)
            if values:
                start = offset(string.lineno, string.col_offset)
                end = offset(string.end_lineno or 0, string.end_col_offset or 0)
                text = text[:start] + _rewritten(text[start:end], string, values) + text[end:]
        return _with_comments_masked(text, in_text)

    def _masked_values(self, string: ast.expr, in_text: Change) -> dict[str, str]:
        """Returns the new text of each literal in a string that changes, by its old text. An f-string has several."""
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
    """Returns the code's syntax tree, or None if it does not parse."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of odd escapes in the user's strings
        return ast.parse(text)
    return None


def in_line(line: str) -> list[str]:
    """Returns the secrets of a line that is a statement, a block's heading, or an item of a call or a dict."""
    if "'" not in line and '"' not in line:
        return []
    code = re.sub("^el(?=if )", "", line.strip())
    for completed in (code, f"{code} pass", f"f({code})", f"f({code}", f"{{{code}}}"):
        tree = parsed(completed)
        if tree:
            return [text_of(literal) for literal in secret_literals.found_in([tree])]
    return []


def _strings(tree: ast.AST) -> Iterator[ast.expr]:
    """Yields each string of a tree. An f-string comes whole: before Python 3.12 its parts have no positions."""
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
    """Returns a string's source with other values, in the user's spelling unless an escape or a join is in the way."""
    wanted = copy.deepcopy(string)
    for literal in _literals_in(wanted):
        text = values.get(text_of(literal), text_of(literal))
        literal.value = text.encode("latin-1") if isinstance(literal.value, bytes) else text
    line_ends = "\n" * written.count("\n")  # to keep the line numbers of what follows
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
    """Masks each comment both as running text and as code, since it may be a statement that was commented out."""
    if "#" not in text:
        return text
    starts = [0, *itertools.accumulate(map(len, io.StringIO(text, newline="")))]
    comments = []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            if token.type == tokenize.COMMENT:
                start = starts[token.start[0] - 1] + token.start[1]
                comments.append((start, start + len(token.string)))

    def masked(comment: str) -> str:
        return in_text(replaced(comment, _after_secret_names(comment), lambda _: MASKED))

    return replaced(text, comments, masked)


def _spans_without_tree(text: str) -> Iterator[TextSpan]:
    """Yields the strings that follow a secret's name in their statement, and those that `in_line` finds."""
    yield from _after_secret_names(text)
    start = 0
    for line in text.splitlines(keepends=True):
        for value in in_line(line):
            for match in re.finditer(rf"""(?<=["']){re.escape(value)}(?=["'])""", line):
                yield start + match.start(), start + match.end()
        start += len(line)


def _after_secret_names(text: str) -> Iterator[TextSpan]:
    """Yields the strings that look like secrets and follow a secret's name in the same statement. It needs no tree."""
    name, depth = "", 0
    for lexeme in _LEXEME.finditer(text):
        group = "long" if lexeme["quote"] else "short"
        string = lexeme[group] or ""
        word = lexeme["name"] or (string if re.fullmatch(r"[\w.-]+", string) else "")
        if name and any(secret_literals.is_secret_literal(name, part, is_sure=False) for part in string.split()):
            yield lexeme.span(group)
        elif secrets.may_name_secret(word):
            name = word
        elif lexeme["opening"] or lexeme["closing"]:
            depth = max(0, depth + (1 if lexeme["opening"] else -1))
        elif lexeme["end"] and not depth:
            name = ""
