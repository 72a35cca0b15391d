"""Keeps a scenario's secrets out of what a run writes, which people attach to bug reports."""

import json
import os
import re
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any

MASKED = "<masked>"

_PLACEMENT_VARIABLE = re.compile(r"(CUDA|NVIDIA|PYTORCH|RAY)_\w+")
_PLAIN_VALUE = re.compile(r"|-?\d{1,5}(\.\d{1,5})?|true|false|yes|no|on|off", re.I)
_PASSWORD_KEY = re.compile(r"secret|passw|passphrase|credential")
_SECRET_KEY = re.compile(
    rf"{_PASSWORD_KEY.pattern}|(^|_)(token|auth|authorization|cookie|dsn|pwd|(api|access|private|license)_?keys?)($|_)"
)
_SECRET_VARIABLE = re.compile(r"(key|token|(^|_)(pass|pat))$")
_HARMLESS_KEY = re.compile(r"(^|_)(auth_mode|(bos|eos|pad|unk|sep|cls|mask)_token)$")
_SECRET_IN_TEXT = re.compile(
    r"(?<=://)(?P<url>[^/\s]+)(?=@)"
    r"|(?i:token|secret|password|api[_-]?key|signature|[?&](?:sig|key))=(?P<parameter>[^&\s'\"]+)"
    r"|\bBearer (?P<bearer>[\w.~+/=-]{8,})"
    r"|\b(?P<shaped>(?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|(?:sk-|github_pat_|glpat-|xox[abpr]-|AIza)[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?P<pem>-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))"
)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}")

_SHORTEST = 4
"""Anything shorter turns up in every text, where masking it would give it away."""
_TELLING = 8
"""From this length on, a match is no accident: not even inside a word, or of a value that was cut short."""

_Hide = Callable[[str], str]


def without_secrets(document: Any, *, keep_plain: bool = False) -> Any:
    """A scenario's document, with secret-looking values and those of variables unrelated to placement masked.

    `keep_plain` spares an unrelated variable that is only a small number or a switch.
    """
    values = secret_values(document)
    masked = _walk(document, lambda _: MASKED, lambda it: it if keep_plain and _PLAIN_VALUE.fullmatch(it) else MASKED)
    # A secret may stand a second time, under a harmless key.
    return _each_text(masked, lambda text: scrub(text, [value for value in values if len(value) >= _TELLING]))


def secret_values(document: Any) -> tuple[str, ...]:
    """The values in a scenario's document that must appear in no text, longest first."""
    found: set[str] = set()

    def note(value: str) -> str:
        found.add(value)
        return value

    def note_if_random(value: str) -> str:
        return note(value) if _RANDOM_RUN.search(value) and not os.path.exists(value) else _in_text(value, note)

    _walk(document, note, note_if_random)
    kept = (value for value in found if len(value) >= _SHORTEST and not _PLAIN_VALUE.fullmatch(value))
    return tuple(sorted(set(kept) - {MASKED}, key=lambda value: (-len(value), value)))


def scrub(text: str, values: Iterable[str]) -> str:
    """The text with each value masked, also where it is escaped, quoted, cut short or part of a trial's name."""
    spellings = {spelling for value in values for spelling in _spellings(value) if len(spelling) >= _SHORTEST}
    spans = sorted(span for spelling in spellings for span in _occurrences(text, spelling))
    parts, position = [], 0
    for start, end in spans:
        if start >= position:
            parts += [text[position:start], MASKED]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _spellings(value: str) -> set[str]:
    escaped = {value, repr(value)[1:-1], json.dumps(value)[1:-1], urllib.parse.quote(value, safe="")}
    in_trial_name = re.sub(r"[^a-zA-Z0-9_-]+", "_", value).strip("_")
    lines = (line.strip() for line in value.splitlines())
    return escaped | {in_trial_name} | {line for line in lines if len(line) >= _TELLING}


def _occurrences(text: str, spelling: str) -> Iterable[tuple[int, int]]:
    if len(spelling) < _TELLING:
        return (match.span() for match in re.finditer(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", text))
    # A URL's or a path's beginning is shared with harmless ones.
    beginning = spelling if "/" in spelling[: 2 * _TELLING] else spelling[: 2 * _TELLING]
    starts = (match.start() for match in re.finditer(f"(?={re.escape(beginning)})", text))
    return ((at, at + _shared_length(spelling, text[at : at + len(spelling)])) for at in starts)


def _shared_length(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))


def _walk(value: Any, hide: _Hide, unrelated: _Hide, key: str = "") -> Any:
    """A copy in which `hide` has had each secret, and `unrelated` each other variable that is not about placement."""
    if _is_secret(key):
        is_password = isinstance(value, int) and not isinstance(value, bool) and _PASSWORD_KEY.search(key.lower())
        return hide(str(value)) if is_password else _each_text(value, hide)
    if isinstance(value, dict):
        if key in ("env", "env_vars") and all(isinstance(item, str) for item in value.values()):
            return {name: _variable(name, item, hide, unrelated) for name, item in value.items()}
        return {name: _walk(item, hide, unrelated, str(name)) for name, item in value.items()}
    if isinstance(value, list) and key == "$pairs":
        return [[name, _walk(item, hide, unrelated, str(name))] for name, item in value]
    if isinstance(value, list):
        return [_item(before, item, hide, unrelated) for before, item in zip([None, *value], value, strict=False)]
    return _in_text(value, hide) if isinstance(value, str) else value


def _item(before: Any, item: Any, hide: _Hide, unrelated: _Hide) -> Any:
    """A list may be a command line: `--token VALUE`, or `--token=VALUE`."""
    if isinstance(item, str):
        if isinstance(before, str) and re.fullmatch(r"-[\w.-]+", before) and _is_secret(before) and item[:2] != "--":
            return hide(item)
        if (option := re.fullmatch(r"([\w.-]+)=(.+)", item, re.S)) and _is_secret(option[1]):
            return f"{option[1]}={hide(option[2])}"
    return _walk(item, hide, unrelated)


def _variable(name: str, value: str, hide: _Hide, unrelated: _Hide) -> str:
    if _is_secret(name) or _SECRET_VARIABLE.search(name.lower()):
        return hide(value)
    return _in_text(value, hide) if _PLACEMENT_VARIABLE.fullmatch(name) else unrelated(value)


def _is_secret(key: str) -> bool:
    words = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return bool(_SECRET_KEY.search(words)) and not _HARMLESS_KEY.search(words)


def _in_text(text: str, hide: _Hide) -> str:
    def replace(match: re.Match[str]) -> str:
        kind = str(match.lastgroup)
        if kind == "url" and ":" in match[kind]:
            hide(match[kind].partition(":")[2])  # an error may quote the password without its user
        return text[match.start() : match.start(kind)] + hide(match[kind])

    return _SECRET_IN_TEXT.sub(replace, text)


def _each_text(value: Any, change: _Hide) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
