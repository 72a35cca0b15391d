"""Finds and masks the secrets that a shell script spells out.

`repro/` masks the scripts that it copies into a bug report. `run/masking/` learns a script's secrets, to mask them in
the run's log. The script is not parsed: patterns find the words that are assigned to a secret's name or given to a
login, and a variable in such a word is followed one step back.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from placement_checks.evidence import secrets, secrets_in_code

_WORD = r"""(?:"[^"]*"|'[^']*'|\$\([^()]*\)|[^\s"';&|()<>`])+"""
_SPACE = r"(?:[ \t]|\\\n)+"
_ASSIGNMENT = re.compile(rf"(?<![\w.-])([\w.-]+)(?:\[\w+\])?\+?=(\([^()]*\)|{_WORD})")
_DEFAULT = re.compile(r"\$\{(\w+):?[-=]([^{}]+)\}")
_NAMED = (
    _ASSIGNMENT,
    _DEFAULT,
    re.compile(rf"(?<!\S)(--?[\w.-]+){_SPACE}(?!-)(?=({_WORD}))"),
    re.compile(rf"""\$\{{?(\w+)\}}?"? [!=]?= ({_WORD})"""),
)
"""Each gives a name, and the words that are given to it or compared with it."""
_LOGINS = (
    re.compile(rf"\blogin{_SPACE}(?:[^\n;&|]*? )??(?:-p{_SPACE})?(?!-)({_WORD})[ \t]*(?:$|[;&|#])", re.M),
    re.compile(rf"\b(?:login[^\n;&|]*|sshpass){_SPACE}-p{_SPACE}({_WORD})"),
    re.compile(rf"\b(?:echo|printf){_SPACE}(?:-n |\S*%s\S* )?({_WORD})\s*\|[^\n|]*\blogin\b"),
    re.compile(rf"""(?<!\S)(?:-u|--user){_SPACE}["']?[^\s:]+:([^\s"']+)"""),
)
"""Each gives a word that a program takes for a key or a password, although nothing names it so.

They go further than the rules for logins in `secrets`, which must suit any log. These know a shell's quoting, pipes and
continued lines, and their word may be a variable, whose value is then the secret.
"""
_EXPANSION = re.compile(r"\$\{[^{}]*\}|\$\([^()]*\)|\$\w+|`[^`]*`")
_LOOKUP = re.compile(r"""([= ]"?)(\$\{[^{}]*\}|\$\w+|\$\([^()]*\))(?=["\s;&|)]|$)""")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_PROGRAM = re.compile(rf"(?<!\S)-c{_SPACE}({_WORD})")
_SHORTEST = 6
"""The fewest characters in a value that `found_in` returns as a secret."""


def found_in(script: str) -> set[str]:
    """Returns the script's literal secrets. One that it reads from its environment or a command is not in it."""
    assigned = defaultdict(list)
    for name, words in _ASSIGNMENT.findall(script):
        assigned[name].append(words)

    def values(words: str) -> Iterator[str]:
        yield from _literals(words)
        for variable in _VARIABLE.findall(words):
            yield from (
                value for given in assigned[variable] for value in _literals(given) if secrets.could_be_key(value)
            )

    found: set[str] = set()
    for pattern in _NAMED:
        for name, words in pattern.findall(script):
            if secrets.may_name_secret(name):
                found.update(value for value in values(words) if secrets.is_secret(name, value))
    for pattern in _LOGINS:
        for words in pattern.findall(script):
            found.update(value for value in values(words) if secrets.could_be_key(value) and "://" not in value)
    # Python may stand in a here-document, or after `-c`.
    for line in "\n".join([script, *(word[1:-1] for word in _PROGRAM.findall(script))]).splitlines():
        found.update(value for value in secrets_in_code.in_line(line) if "$" not in value and "`" not in value)
    return {value for value in found if len(value) >= _SHORTEST and not secrets.is_switch(value)}


def masked(script: str, in_text: secrets.Change) -> str:
    """Returns the script with its secrets masked by `in_text`, a function that masks running text.

    That is kept off what the script looks up, such as the `$KEY` in `TOKEN=$KEY`, which it would take for a value.
    """
    lookups: list[str] = []
    spelled_out = found_in(script)

    def set_aside(match: re.Match[str]) -> str:
        if in_text(match[2]) != match[2] or any(match[2] in secret for secret in spelled_out):
            return match[0]
        lookups.append(match[2])
        # The text's rules look for a value only on the line of its name.
        return f"{match[1]}\n\0{len(lookups) - 1}\0"

    text = in_text(_LOOKUP.sub(set_aside, script.replace("\0", "")))
    text = re.sub(r"\n\0(\d+)\0", lambda match: lookups[int(match[1])], text)
    return text.replace(secrets.MASKED, secrets.MASKED.strip("<>"))  # which a shell would take for redirections


def _literals(words: str) -> Iterator[str]:
    """Yields the parts of a word, or of an array's words, that stand for themselves."""
    for _, default in _DEFAULT.findall(words):
        yield from _literals(default)
    for word in re.findall(_WORD, words) if words.startswith("(") else [words]:
        if re.fullmatch(r"\$?'[^']*'", word):
            yield word.removeprefix("$")[1:-1]
        else:
            yield from (part.strip() for text in _EXPANSION.split(word) for part in re.split("[\"']", text))
