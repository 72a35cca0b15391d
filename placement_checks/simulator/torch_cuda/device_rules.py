"""Which operands each of torch's kernels takes from another device, and in which words it refuses the others.

Most kernels follow `usual_rule`. The exceptions are in device_rules.json, with the functions that compare devices
themselves before they reach a kernel. It is derived from the answers of a CUDA build of torch; docs/simulator.md has
the command.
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
        place = "host" if self.device == HOST else "card" if self.home == HOST else "other card"
        return f"{place} {'scalar' if self.is_scalar else 'tensor'}"


def rule_for(kernel: Any, stray: Stray) -> str:
    return _exceptions().get((operand_name(kernel, stray), stray.kind)) or usual_rule(kernel, stray)


def refusal_by(function: str, stray: Stray, *, has_out: bool) -> str | None:
    """The rule of a function that refuses this operand itself. Its arguments go by position, or else by keyword."""
    return _exceptions().get((function_operand_name(function, stray, has_out=has_out), stray.kind))


def usual_rule(kernel: Any, stray: Stray) -> str:
    """A pointwise kernel reads a scalar on the host as a number. Nothing else may be on another device."""
    if torch.Tag.pointwise not in kernel.tags:
        return REFUSED_BY_NAME
    aliases = (argument.alias_info for argument in kernel._schema.arguments if argument.name == stray.argument)
    is_written = any(alias and alias.is_write for alias in aliases)
    return ALLOWED if stray.kind == "host scalar" and not is_written else REFUSED_ELEMENTWISE


def operand_name(kernel: Any, stray: Stray) -> str:
    return f"{kernel.__name__.removesuffix('.default')}:{stray.argument}"


def function_operand_name(function: str, stray: Stray, *, has_out: bool) -> str:
    return f"{function}({'out' if has_out else ''}):{stray.argument}"


@functools.cache
def _exceptions() -> dict[tuple[str, str], str]:
    return {
        (operand, kind): group["rule"]
        for group in json.loads(TABLE.read_text())["exceptions"]
        for operand in " ".join(group["operands"]).split()
        for kind in group["as"].split(", ")
    }
