"""Replaces a function or a class of torch, so that pickle, TorchScript and `isinstance` still recognise it.

The `install` functions of `torch_cuda` use it.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

Original = Callable[..., Any]
"""A function of torch as it was before it was replaced. Its stand-in gets it as the first argument."""


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Routes `owner.name(...)` to `replacement(original, ...)`, if this torch has that name."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if not isinstance(owner, type):
        wrapper.__module__, wrapper.__qualname__, wrapper.__name__ = owner.__name__, name, name
    _substitute(owner, name, original, wrapper)


def wrap_constructor(owner: Any, name: str, construct: Callable[..., Any]) -> None:
    """Routes `owner.name(...)` to `construct(original, ...)` for a native class, whose `__new__` cannot be set."""
    original = getattr(owner, name)

    class Replacement(type):
        """The metaclass of a class that passes for the original, and calls `construct` for an instance."""

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(original, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

        def __getattr__(cls, attribute: str) -> Any:
            return getattr(original, attribute)

    _substitute(
        owner, name, original, Replacement(name, (), {"__module__": owner.__name__, "__doc__": original.__doc__})
    )


def _substitute(owner: Any, name: str, original: Any, replacement: Any) -> None:
    """Sets the attribute, and tells TorchScript that the replacement is the same operator as the original."""
    setattr(owner, name, replacement)
    operator = torch.jit._builtins._find_builtin(original)
    if operator is not None:
        torch.jit._builtins._register_builtin(replacement, operator)


def unsupported(feature: str) -> Callable[..., NoReturn]:
    """Returns a function that raises `NotImplementedError`, to stand in for a feature that is not simulated."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"The GPU simulator does not model {feature}. Run this scenario on real GPUs.")

    return refuse
