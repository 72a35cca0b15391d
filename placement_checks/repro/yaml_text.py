"""A document as YAML that the scenario loader reads back unchanged."""

import json
import re
from collections.abc import Iterator
from typing import Any

_BARE = re.compile(r"(?!(?i:yes|no|on|off|true|false|null|none|nan|inf|infinity)$)[A-Za-z_][A-Za-z0-9_-]*")
_WIDEST_FLOW = 80


def yaml_text(document: dict[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _block(document))


def _block(mapping: dict[str, Any]) -> Iterator[str]:
    for key, value in mapping.items():
        if len(flow := _flow(value)) <= _WIDEST_FLOW or not isinstance(value, dict | list):
            yield f"{_flow(key)}: {flow}"
        else:
            yield f"{_flow(key)}:"
            lines = _block(value) if isinstance(value, dict) else (f"- {_flow(item)}" for item in value)
            yield from (f"  {line}" for line in lines)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _BARE.fullmatch(value):
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in escaped) + '"'
