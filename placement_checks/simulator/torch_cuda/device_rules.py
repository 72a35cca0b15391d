"""Says which operands each of torch's kernels takes from another device, and in which words it refuses the others.

`operands` applies these rules. Most kernels follow `usual_rule`. The exceptions are in device_rules.json, along with
the functions that compare devices themselves before they reach a kernel. `tests/questions/derive.py` derives that table
from the answers of a CUDA build of torch; docs/simulator.md has the command.
"""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch

TABLE = Path(__file__).with_suffix(".json")

HOST = "cpu"

ALLOWED = "allowed"
REFUSED_BY_NAME = "refused, naming the argument"
REFUSED_ELEMENTWISE = "refused, naming two devices"
"""Any other rule is the text of an error, with `{stray}` and `{home}` for the devices."""


class Stray(NamedTuple):
    """An operand that is not on `home`, the device where a kernel would run."""

    argument: str
    device: str
    home: str
    is_scalar: bool

    @property
    def kind(self) -> str:
        """Its class in the table of rules, such as `host scalar` or `other card tensor`."""
        place = "host" if self.device == HOST else "card" if self.home == HOST else "other card"
        return f"{place} {'scalar' if self.is_scalar else 'tensor'}"


def rule_for(kernel: Any, stray: Stray) -> str:
    """Returns the rule by which a kernel takes or refuses this operand."""
    return _exceptions().get((operand_name(kernel, stray), stray.kind)) or usual_rule(kernel, stray)


def refusal_by(function: str, stray: Stray, *, has_out: bool) -> str | None:
    """Returns the rule of a function that itself refuses this operand, or None if it leaves that to its kernels.

    A function's arguments go by their position, or else by their keyword.
    """
    return _exceptions().get((function_operand_name(function, stray, has_out=has_out), stray.kind))


def usual_rule(kernel: Any, stray: Stray) -> str:
    """Returns the rule of a kernel that the table does not list.

    A pointwise kernel reads a scalar on the host as a number. Nothing else may be on another device.
    """
    if torch.Tag.pointwise not in kernel.tags:
        return REFUSED_BY_NAME
    aliases = (argument.alias_info for argument in kernel._schema.arguments if argument.name == stray.argument)
    is_written = any(alias and alias.is_write for alias in aliases)
    return ALLOWED if stray.kind == "host scalar" and not is_written else REFUSED_ELEMENTWISE


def operand_name(kernel: Any, stray: Stray) -> str:
    """Returns the table's name for an operand of a kernel."""
    return f"{kernel.__name__.removesuffix('.default')}:{stray.argument}"


def function_operand_name(function: str, stray: Stray, *, has_out: bool) -> str:
    """Returns the table's name for an operand of a function."""
    return f"{function}({'out' if has_out else ''}):{stray.argument}"


@functools.cache
def _exceptions() -> dict[tuple[str, str], str]:
    """Reads the table: each rule by the name of its operand and the kind of stray."""
    return {
        (operand, kind): group["rule"]
        for group in json.loads(TABLE.read_text())["exceptions"]
        for operand in " ".join(group["operands"]).split()
        for kind in group["as"].split(", ")
    }
