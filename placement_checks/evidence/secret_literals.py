"""Tells which literals of Python code are secrets, by the names that its syntax tree gives them.

`secrets_in_code` calls `found_in`, and masks what that returns. First it lists each place where code gives a name to an
expression: an assignment, a default, an option, a comparison. Then, for the names that may be a secret's, it follows
the expression down to the literals that can become its value. The name of a variable that is looked up, or of a file
that is read, does not become the value, and so it stays.
"""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from placement_checks.evidence import secrets

_Named = tuple[str, ast.expr, bool]
"""A name, what is given to it, and whether that is sure. If it is not, only a literal that looks like a key counts."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# Functions and methods, by what they do with their arguments or with the object that owns them.
_TAKE_NAME_AND_VALUE = re.compile(r"get|pop|setdefault|(get|put|set)env|[gs]etattr|set|add_header|DEFINE_\w+")
_PASS_ON_ARGUMENTS = re.compile(r"choice|grid_search|join|str|bytes|list|tuple|set|Secret\w*|\w*Auth|b64decode")
_PASS_ON_OWNER = ("encode", "decode", "strip", "lstrip", "rstrip", "format", "split", "lower", "upper", "replace")
_ADD_TO_OWNER = ("append", "add", "extend", "insert")
# The keywords by which an option or a field is given its default.
_DEFAULTS = ("default", "const", "flag_value", "default_factory", "fallback")
_OFTEN_ORDINARY = re.compile(
    r"token$|^auth$|(env|var|variable|header|prompt|field|method|url|id|code|error|message|template)s?$", re.I
)
"""Names that often hold no secret: a parser compares its `token` with words, and `API_KEY_ENV` says where a key is."""
_SCHEME = re.compile(r"\W*(bearer|basic|token)?\W*", re.I)
_PASSWORD_LIKE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^-{}][^{}]*")
_SHORTEST, _SHORTEST_WORD = 4, 8
"""The fewest characters in a secret literal, and in one that is a plain word under a name other than a password's."""
_MOST_STEPS = 3
"""A value is followed back through at most this many variables."""


def found_in(trees: Sequence[ast.AST]) -> list[ast.Constant]:
    """Returns the literals that are secrets in the files of one program.

    The files are taken together, as one may define what another uses. Scopes are not told apart.
    """
    nodes = [node for tree in trees for node in ast.walk(tree)]
    functions = {node.name: node for node in nodes if isinstance(node, _Function)}
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            for method in node.body:
                if isinstance(method, _Function) and method.name == "__init__":
                    functions[node.name] = method
    tracer = _LiteralTracer(nodes)
    found = [literal for node in nodes for literal in _split_tokens(node)]
    for node in nodes:
        for name, value, is_sure in _named(node, functions):
            if secrets.may_name_secret(name):
                literals = tracer.literals(value, is_sure)
                found += [literal for literal, sure in literals if is_secret_literal(name, text_of(literal), sure)]
                found += _pieces(value) if secrets.is_random(_joined(value)) else []
    return found


def text_of(literal: ast.Constant) -> str:
    return literal.value.decode("latin-1") if isinstance(literal.value, bytes) else str(literal.value)


def is_secret_literal(name: str, text: str, is_sure: bool) -> bool:
    """Whether a literal is a secret under this name. Unless it `is_sure` to be the value, it must look like a key."""
    if len(text) < _SHORTEST or secrets.is_switch(text) or _SCHEME.fullmatch(text) or not secrets.is_secret(name, text):
        return False
    if text.strip("_").lower() == name.strip("_").lower():  # a constant that spells its own name
        return False
    if not is_sure or secrets.is_vague(name) or _OFTEN_ORDINARY.search(name):
        may_be_password = not secrets.is_vague(name) and _PASSWORD_LIKE.fullmatch(text) and secrets.could_be_key(text)
        return bool(secrets.has_key(text) or may_be_password) and not text.startswith("--") and "://" not in text
    return secrets.is_password_name(name) or len(text) >= _SHORTEST_WORD or not secrets.is_word(text)


def _named(node: ast.AST, functions: dict[str, _Function]) -> Iterator[_Named]:
    """Yields each expression that this node gives a name to. `functions` are those that the program defines."""
    match node:
        case ast.keyword(arg=str(name), value=value):
            yield name, value, True
        case ast.Dict(keys=keys, values=values):
            yield from ((_name(key), value, True) for key, value in zip(keys, values, strict=True))
        case ast.arguments():
            positional = reversed([*node.posonlyargs, *node.args])
            pairs = [
                *zip(positional, node.defaults[::-1], strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((parameter.arg, default, True) for parameter, default in pairs if default)
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if secrets.may_name_secret(name):
            yield from (
                (name, part.value, False) for part in ast.walk(node) if isinstance(part, ast.Return) and part.value
            )
        case ast.Compare() | ast.BoolOp() | ast.IfExp() | ast.Match():
            yield from _compared_or_substituted(node)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            yield from _after_names(items)
        case ast.Call():
            yield from _named_by_call(node, functions)
        case _:
            yield from ((_name(target), value, True) for target, value in _assignments(node))


def _compared_or_substituted(node: ast.AST) -> Iterator[_Named]:
    """Yields what a named value is compared with, or what stands in for it, as in `token or "..."`."""
    match node:
        case ast.Compare(left=left, ops=[operator, *_], comparators=[right, *_]):
            if not isinstance(left, ast.Constant):
                yield _name(left), right, True
            elif isinstance(operator, ast.Eq | ast.NotEq):
                yield _name(right), left, True
        case ast.BoolOp(op=ast.Or(), values=[first, *others]):
            yield from ((_name(first), other, False) for other in others)
        case ast.IfExp(body=first, orelse=other):
            yield _name(first), other, False
        case ast.Match(subject=subject, cases=cases):
            patterns = (part for case in cases for part in ast.walk(case.pattern))
            yield from ((_name(subject), part.value, True) for part in patterns if isinstance(part, ast.MatchValue))


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yields each target that a statement or a loop assigns to, with its value."""
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _unpacked(target, value)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            yield node.target, node.value
        case ast.For() | ast.comprehension():
            for item in node.iter.elts if isinstance(node.iter, ast.List | ast.Tuple) else [node.iter]:
                yield from _unpacked(node.target, item)


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Pairs the targets of an unpacking with their values, or each with the whole value if they do not line up."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
    for position, part in enumerate(target.elts):
        yield from _unpacked(part, values[position] if len(values) == len(target.elts) else value)


def _after_names(items: Sequence[ast.expr]) -> Iterator[_Named]:
    """Yields each item that a string before it names, as in `["--token", "..."]` or `("password", "...")`."""
    for before, item in itertools.pairwise(items):
        name = _string(before)
        if re.fullmatch(r"[\w.-]+", name) and not _string(item).startswith("-"):
            yield name, item, name.startswith("-")


def _named_by_call(call: ast.Call, functions: dict[str, _Function]) -> Iterator[_Named]:
    """Yields the arguments that a call gives a name to: as an option's default, a look-up's, or a parameter."""
    function, arguments = _name(call.func), call.args
    # An option of argparse or click, or a look-up with a default.
    labels = [*arguments, *(keyword.value for keyword in call.keywords if keyword.arg in ("dest", "envvar"))]
    for keyword in call.keywords:
        if keyword.arg in _DEFAULTS:
            yield from ((_string(label), keyword.value, True) for label in labels)
    yield from _after_names(arguments)
    if _TAKE_NAME_AND_VALUE.fullmatch(function) and len(arguments) > 1:
        yield _string(arguments[-2]), arguments[-1], True
    elif function in _ADD_TO_OWNER and isinstance(call.func, ast.Attribute):
        yield from ((_name(call.func.value), argument, True) for argument in arguments)
    elif function in functions:
        parameters = [*functions[function].args.posonlyargs, *functions[function].args.args]
        names = [parameter.arg for parameter in parameters if parameter.arg not in ("self", "cls")]
        yield from ((name, argument, True) for name, argument in zip(names, arguments, strict=False))
    elif function in ("login", "compare_digest") or secrets.is_secret_name(function):
        yield from (("secret", argument, False) for argument in arguments)


class _LiteralTracer:
    """Follows an expression down to its literals, and through variables to theirs."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        for node in nodes:
            for target, value in _assignments(node):
                self._assigned[_name(target)].append(value)

    def literals(self, value: ast.expr, is_sure: bool) -> Iterator[tuple[ast.Constant, bool]]:
        """Yields each string that can become the value, with whether it is sure to."""
        waiting, followed = [(value, is_sure, _MOST_STEPS)], {""}
        while waiting:
            node, is_sure, steps = waiting.pop()
            if isinstance(node, ast.Constant):
                if isinstance(node.value, str | bytes):
                    yield node, is_sure
            elif isinstance(node, ast.Name | ast.Attribute):
                if steps and _name(node) not in followed:
                    followed.add(_name(node))
                    waiting += [(given, False, steps - 1) for given in self._assigned[_name(node)]]
            else:
                waiting += [(part, is_sure and is_whole, steps) for part, is_whole in _sources(node)]


def _sources(node: ast.expr) -> Iterator[tuple[ast.expr, bool]]:
    """Yields the parts of an expression that its value can come from, each with whether it passes unchanged."""
    match node:
        case ast.BoolOp(values=parts) | ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
            yield from ((part, True) for part in parts)
        case ast.Dict(keys=keys, values=parts):
            yield from ((part, _string(key) == "grid_search") for key, part in zip(keys, parts, strict=True))
        case ast.IfExp(body=one, orelse=other):
            yield from ((one, True), (other, True))
        case ast.NamedExpr(value=part) | ast.Starred(value=part) | ast.Await(value=part) | ast.Lambda(body=part):
            yield part, True
        case ast.BinOp(left=one, op=ast.Add() | ast.Mod() | ast.BitOr(), right=other):
            yield from ((one, False), (other, False))
        case ast.JoinedStr(values=parts):
            yield from ((part, len(parts) == 1) for part in parts)
        case ast.FormattedValue(value=part):
            yield part, False
        case ast.Subscript(value=part) if not isinstance(part, ast.Name | ast.Attribute):
            yield part, True
        case ast.Call():
            yield from _sources_of_call(node)


def _sources_of_call(call: ast.Call) -> Iterator[tuple[ast.expr, bool]]:
    """Yields the parts of a call that its result can come from, each with whether it passes unchanged."""
    function = _name(call.func)
    yield from ((keyword.value, True) for keyword in call.keywords if keyword.arg in _DEFAULTS)
    if function in _PASS_ON_OWNER and isinstance(call.func, ast.Attribute):
        yield call.func.value, True
    if _PASS_ON_ARGUMENTS.fullmatch(function) and not (function == "join" and len(call.args) > 1):  # that is a path
        yield from ((argument, True) for argument in call.args[:2] if _string(argument).lower() != "utf-8")
    elif _TAKE_NAME_AND_VALUE.fullmatch(function):
        yield from ((default, False) for default in call.args[1:])
    else:  # only a literal, since a variable here is more likely a client or a path than the secret
        yield from ((argument, False) for argument in call.args if secrets.is_random(_string(argument)))


def _pieces(node: ast.AST) -> list[ast.Constant]:
    """Lists the literals that `+` joins into one text."""
    found, waiting = [], [node]
    while waiting:
        match waiting.pop():
            case ast.Constant(value=str() | bytes()) as literal:
                found.append(literal)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                waiting += [right, left]
    return found


def _joined(node: ast.AST) -> str:
    return "".join(map(text_of, _pieces(node))) if isinstance(node, ast.BinOp) else ""


def _split_tokens(node: ast.AST) -> list[ast.Constant]:
    """Lists the pieces of a text that is a secret by its looks only once it is joined, such as `"hf_" + "..."`."""
    text = secrets.as_bytes(_joined(node))
    return _pieces(node) if text and (0, len(text)) in secrets.spans(text) else []


def _string(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _name(node: ast.AST | None) -> str:
    """Returns what code calls a thing: `token` for `self.token`, `env["token"]`, `env.get("token")` and `token[0]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value=owner, slice=key):
            return _string(key) or _name(owner)
        case ast.Starred(value=part) | ast.NamedExpr(target=part):
            return _name(part)
        case ast.Call(func=function, args=[first, *_]) if _TAKE_NAME_AND_VALUE.fullmatch(_name(function)):
            return _string(first)
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _PASS_ON_OWNER:
            return _name(owner)
    return _string(node)
