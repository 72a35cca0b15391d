"""Writes a scenario's document as YAML, for the files that `repro` and `hunt` leave for the user."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from placement_checks.scenario.reading.tree import Unquoted
from placement_checks.scenario.values.data import read_data


def dump(document: dict[str, Any]) -> str:
    """Returns YAML that loads back as the same document."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**20  # the library's folding can add a space to quoted text
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


class _Representer(SafeRepresenter):
    """A representer that quotes more than YAML requires, since our loader refuses a bare `no` or `1/8` as ambiguous."""

    def represent_text(self, text: str) -> Any:
        """Puts text in quotes, unless it is a plain word that the loader reads back as that word."""
        is_word = re.fullmatch(r"[A-Za-z_][\w-]*", text, re.ASCII) and read_data(Unquoted(text), []) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_word else '"')


_Representer.add_representer(str, _Representer.represent_text)
