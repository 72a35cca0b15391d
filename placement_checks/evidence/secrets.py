"""Tells secrets by their names and their looks: in text, in a scenario's document, and in a shell's variables."""

import functools
import os
import re
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

MASKED = "<masked>"

Span = tuple[int, int]
Change = Callable[[str], str]

# Of names, in snake case.
_PASSWORD = re.compile(r"secret|passw|passphrase|credential")
_SECRET = re.compile(
    rf"{_PASSWORD.pattern}|(^|_)(token|auth|authorization|cookie|dsn|pwd|(api|access|private|license)_?keys?)($|_)"
)
_MAYBE_SECRET = re.compile(r"(key|token|signature|(^|_)(pass|pat|sig|webhook(_url)?))$")
_SEVERAL = re.compile(r"(key|token)s$")
_HARMLESS = re.compile(r"_(mode|type|name|file|path|dir|sock)$|(^|_)(bos|eos|pad|unk|sep|cls|mask)_token$")
_PLACEMENT_VARIABLE = re.compile(r"(CUDA|NVIDIA|PYTORCH|RAY)_\w+")

# Of values.
_SWITCH = re.compile(rf"|-?\d{{1,5}}(\.\d{{1,5}})?|true|false|yes|no|on|off|none|null|{MASKED}", re.I)
_WORD = re.compile(r".{,5}|[A-Za-z][a-z]{,10}|[A-Z]{,11}")
_NAME_PART = r"(?:[A-Za-z][a-z]{,14}(?:[A-Z][a-z]{2,14})*\d{,3}|[A-Z]{2,11}|\d{1,3})"
_NAME = re.compile(rf".{{,7}}|(?=.{{,80}}$){_NAME_PART}(?:[_./ -]+{_NAME_PART})*")
_NUMBER = re.compile(r"[-+]?[\d_.]+(e[-+]?\d+)?")
_SPECIAL_TOKEN = re.compile(r"<\S{1,40}>|\[[A-Z_]{1,20}\]")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}")

# Each begins with a literal, which `re` finds many times faster than it tries alternatives. Logs can be huge.
_TOKENS = (
    rb"hf_[A-Za-z\d]{20,}",
    rb"g(?:h[pousr]_[A-Za-z\d]{20,}|(?:ithub_pat_|lpat-)[\w-]{20,})",
    rb"sk-(?<![A-Za-z\d]sk-)[\w-]{20,}",
    rb"xox[abpr]-[\w-]{20,}",
    rb"A(?:Iza[\w-]{20,}|[KS]IA[A-Z\d]{16})",
    rb"eyJ[\w-]{8,4096}\.[\w-]{8,}\.[\w-]*",
    rb"BEGIN [A-Z ]*PRIVATE KEY-----(?s:.{,16384}?(?:-----END [A-Z ]*PRIVATE KEY|\Z)|[\s\w+/=\\]*)",
)
_LOGINS = (
    rb"B(?:earer|asic) ([\w.~+/=-]{8,})",
    rb"""://([^\s/:@"']{,256})(?::(?!\d+[/?,])([^\s"'@]{1,256}(?:@[^\s"'/@]{,256}(?=@))*))?@""",
)
# In a command line, or in the list of its words: `curl -u NAME:PASSWORD`, and `wandb login KEY`.
_ARGUMENTS = (
    rb"""-u(?<![^\s"'-]-u)(?:ser)?["', =]{1,6}[\w.@-]{1,256}:([^\s"'$\{]{1,256})""",
    rb"""login["', ]{1,6}(?=[A-Za-z]*\d)(?=\d*[A-Za-z])([A-Za-z\d]{16,256})\b""",
)
_NAME_ENDINGS = (
    rb"k(?:eys?|en(?<=token)|ie(?<=cookie))",
    rb"p(?:ass(?:word|wd|phrase)?|wd)",
    rb"cre(?:t(?<=secret)|dentials?)",
    rb"sig(?:nature)?",
    rb"auth",
)
_VALUE = (
    rb"""(?P<link>\\?["']?(?:[ \t]*[=:][ \t]*|, ?|[ \t]+))"""
    rb"""(?:\\?(?P<quote>["'])(?P<quoted>[^\n]{,4096}?)\\?(?P=quote)"""
    rb"""|(?P<bare>[^\s"'&,;(){}\[\]]{1,4096})(?![^\s"'&,;)}\]]))"""
)
_NAME_BACKWARDS = re.compile(rb"[\w.-]*[?&]?")


def spans(text: bytes, sample: bytes | None = None) -> Iterator[Span]:
    """Where a text has what is a secret by its looks or by the name before it. They may overlap.

    A kind of secret that the `sample` lacks is not looked for. All digits count alike.
    """
    for find in _FINDERS:
        if sample is None or any(find(sample)):
            yield from find(text)


def _tokens(pattern: re.Pattern[bytes], text: bytes) -> Iterator[Span]:
    return (match.span() for match in pattern.finditer(text))


def _logins(pattern: re.Pattern[bytes], text: bytes) -> Iterator[Span]:
    for match in pattern.finditer(text):
        if not _NAME.fullmatch(as_text(match[1])):  # a URL's user may be a token
            yield match.span(1)
        if match.lastindex == 2:
            yield match.span(2)


def _arguments(pattern: re.Pattern[bytes], text: bytes) -> Iterator[Span]:
    return (match.span(1) for match in pattern.finditer(text) if not _WORD.fullmatch(as_text(match[1])))


def _named(pattern: re.Pattern[bytes], text: bytes) -> Iterator[Span]:
    lower, position = text.lower(), 0
    while found := pattern.search(lower, position):
        position = found.end("link")  # what is no secret may hold one
        start, end = found.span("quoted" if found["quote"] else "bare")
        backwards = _NAME_BACKWARDS.match(text[max(0, found.start() - 32) : found.start("link")][::-1])
        if backwards and _is_named_secret(backwards[0][::-1], found["link"], text[start:end]):
            yield start, end


_FINDERS = [
    functools.partial(find, re.compile(pattern))
    for find, patterns in (
        (_tokens, _TOKENS),
        (_logins, _LOGINS),
        (_arguments, _ARGUMENTS),
        (_named, [it + _VALUE for it in _NAME_ENDINGS]),
    )
    for pattern in patterns
]


def replaced(text: bytes, found: list[Span], change: Callable[[bytes], bytes]) -> bytes:
    merged: list[list[int]] = []
    for start, end in sorted(found):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    parts, position = [], 0
    for start, end in merged:
        parts += [text[position:start], change(text[start:end])]
        position = end
    return b"".join([*parts, text[position:]])


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def as_text(text: bytes) -> str:
    return text.decode(errors="replace")


def in_document(document: Any) -> set[str]:
    """The values in plain data, such as a scenario's, that must appear in no text."""
    found: set[str] = set()

    def note(value: str) -> str:
        found.update([value, urllib.parse.unquote(value)])
        return value

    def note_if_random(value: str) -> str:
        return note(value) if is_random(value) else value

    walk(document, note, note_if_random)
    return {value for value in found if not _SWITCH.fullmatch(value)}


def in_shell(variables: Mapping[str, str]) -> set[str]:
    """Not a mere word: a shell holds much that has nothing to do with the run, such as DB_PASSWORD=test."""
    return {value for item in variables.items() for value in _in_variable(*item)}


@functools.lru_cache(maxsize=1024)
def _in_variable(name: str, value: str) -> list[str]:
    return [each for each in in_document({name: value}) if not _WORD.fullmatch(each)]


def in_setting(path: Sequence[str], value: str | int) -> set[str]:
    """The secrets in one value of a nested config. `path` has the keys that lead to it, the outermost first."""
    *sections, name = path or [""]
    is_label = is_vague(name) and not has_key(str(value))
    found = in_document({"" if is_label else name: value})
    if not _HARMLESS.search(f"_{_snake_case(name)}"):  # such as the `type` of some `credentials`
        for section in filter(is_secret_name, sections):
            found |= in_document({section: value})
    return found


def is_secret_setting(path: Sequence[str], shown: str) -> bool:
    """Whether the keys alone make a hyperparameter a secret. `shown` is its value as text, whatever its type was."""
    if is_switch(shown) or (_NUMBER.fullmatch(shown) and not (shown.isdigit() and is_password_name(path[-1]))):
        return False
    return any(is_secret_name(name) and is_secret(name, shown) for name in path)


def is_odd(value: str) -> bool:
    """Whether it could be a key by its looks alone: it is no name, number, path, phrase or token of a vocabulary."""
    as_name = value.strip("_./~:-").replace(":", "/")
    is_ordinary = _NAME.fullmatch(as_name) or _NUMBER.fullmatch(value) or _SPECIAL_TOKEN.fullmatch(value)
    return not is_ordinary and len(value.split()) == 1 and not _is_path(value)


def has_key(value: str) -> bool:
    """Whether a part of it is what a generated key is made of: a long run of letters or digits that spells no name."""
    runs = re.findall(r"[A-Za-z\d]{8,}", value)
    return is_odd(value) and not all(_NAME.fullmatch(run) or (run.isalpha() and run.isupper()) for run in runs)


def is_vague(name: str) -> bool:
    """Such as `obs_key`. In code and in configs, nearly all that stands under such a name is a label."""
    return not is_secret_name(name) and not re.search(r"(^|_)pass$", _snake_case(name))


def is_random(value: str) -> bool:
    """Whether it has a long run of letters and digits, and is neither a card's UUID nor a path."""
    return bool(_RANDOM_RUN.search(value)) and not value.startswith(("GPU-", "MIG-")) and not _is_path(value)


def is_word(value: str) -> bool:
    """Or too short to be more than one."""
    return bool(_WORD.fullmatch(value))


def is_switch(value: str) -> bool:
    """Or a small number."""
    return bool(_SWITCH.fullmatch(value))


def walk(value: Any, hide: Change, unrelated: Change, key: str = "") -> Any:
    """A copy in which `hide` has had each secret, and `unrelated` each other variable that is not about placement."""
    if isinstance(value, str):
        return hide(value) if is_secret(key, value) else _in_text(value, hide)
    if _is_about_tokens(key):
        return each_text(value, lambda text: walk(text, hide, unrelated, key))
    if is_secret_name(key):
        is_password = type(value) is int and is_password_name(key)
        return hide(str(value)) if is_password else each_text(value, hide)
    if isinstance(value, dict):
        if key in ("env", "env_vars") and all(isinstance(item, str) for item in value.values()):
            return {name: _variable(name, item, hide, unrelated) for name, item in value.items()}
        if key in ("actors", "on_device"):  # an actor may be named `auth`
            return {name: walk(item, hide, unrelated) for name, item in value.items()}
        # A grid's values stand for its key.
        return {
            name: walk(item, hide, unrelated, key if name == "grid_search" else str(name))
            for name, item in value.items()
        }
    if isinstance(value, list) and key == "$pairs":
        return [[name, walk(item, hide, unrelated, str(name))] for name, item in value]
    if isinstance(value, list):
        return [_item(before, item, hide, unrelated, key) for before, item in zip([None, *value], value, strict=False)]
    return value


def each_text(value: Any, change: Change) -> Any:
    """A copy of plain data, with its keys left as they are."""
    if isinstance(value, dict):
        return {name: each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _item(before: Any, item: Any, hide: Change, unrelated: Change, key: str) -> Any:
    """A list may be a command line: `--token VALUE`, or `--token=VALUE`."""
    if isinstance(item, str):
        if (option := re.fullmatch(r"([\w.+-]+)=(.+)", item, re.S)) and is_secret(option[1], option[2]):
            return f"{option[1]}={hide(option[2])}"
        if before in ("-u", "--user", "login") and any(spans(as_bytes(f"{before} {item}"))):
            return _in_text(f"{before} {item}", hide).removeprefix(f"{before} ")
        if isinstance(before, str) and re.fullmatch(r"-[\w.-]+", before) and not item.startswith("--"):
            key = before
    return walk(item, hide, unrelated, key if isinstance(item, str) else "")


def _variable(name: str, value: str, hide: Change, unrelated: Change) -> str:
    if is_secret(name, value) or (_MAYBE_SECRET.search(name.lower()) and not _is_path(value)):
        return hide(value)
    value = _in_text(value, hide)
    return value if _PLACEMENT_VARIABLE.fullmatch(name) else unrelated(value)


def _in_text(text: str, hide: Change) -> str:
    encoded = as_bytes(text)
    changed = replaced(encoded, list(spans(encoded)), lambda secret: as_bytes(hide(as_text(secret))))
    return changed.decode(errors="surrogatepass")


@functools.lru_cache(maxsize=1024)
def _is_named_secret(written: bytes, link: bytes, value: bytes) -> bool:
    """For a name in running text, which may as well be prose or a traceback's line of code."""
    name, text = as_text(written), as_text(value)
    is_option = name.startswith("-") and not text.startswith("--")
    if not (is_option or b"=" in link or b":" in link) or _SWITCH.fullmatch(text):
        return False
    may_be_ordinary = link.startswith(b":") or name == "token" or text.endswith(name)
    return is_secret(name.lstrip("?&"), text) and not (may_be_ordinary and _NAME.fullmatch(text))


def is_secret(name: str, value: str) -> bool:
    """`key` is as often the name of a column, so under such a name the value decides."""
    words = _snake_case(name)
    if _HARMLESS.search(words) or ("token" in words and _SPECIAL_TOKEN.fullmatch(value)):
        return False
    if _is_about_tokens(name):
        return any(map(is_odd, value.split()))
    if is_secret_name(name) or (_MAYBE_SECRET.search(words) and not _NAME.fullmatch(value)):
        return not _is_path(value)
    return bool(_SEVERAL.search(words)) and is_random(value)


def may_name_secret(name: str) -> bool:
    """Whether any value would be a secret under this name."""
    words = _snake_case(name)
    return any(kind.search(words) for kind in (_SECRET, _MAYBE_SECRET, _SEVERAL)) and not _HARMLESS.search(words)


def is_password_name(name: str) -> bool:
    """Under such a name even a plain word or a number is a secret."""
    return bool(_PASSWORD.search(name.lower()))


def _is_about_tokens(name: str) -> bool:
    """Such as `token_pooling`, where the word may as well mean a piece of text."""
    return is_secret_name(name) and not _SECRET.search(_snake_case(name).replace("token_", ""))


def is_secret_name(name: str) -> bool:
    words = _snake_case(name)
    return bool(_SECRET.search(words)) and not _HARMLESS.search(words)


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"[.+-]|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_path(value: str) -> bool:
    return "/" in value and bool(re.fullmatch(r"[\w.~/-]+\.[a-z]{2,4}", value) or os.path.exists(value.split(":")[0]))
