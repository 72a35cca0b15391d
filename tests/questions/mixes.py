"""Turns one call that works on the CPU into calls with its operands on different devices."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree

from tests.questions.answers import REFUSED
from tests.questions.forks import NO_ANSWER

CPU, FIRST, SECOND = "cpu", "cuda:0", "cuda:1"

_MOST_OPERANDS = 6
_ABOUT_DEVICES = re.compile(r"device|\bcpu\b|cuda:\d|torch\.cuda\.|is_cuda|cuda tensor", re.IGNORECASE)
_FROM_CUDA = re.compile(
    r"CUDA (driver )?error|cu(solver|fft|sparse|dnn|blas)|nvrtc|out of memory|Could not run 'aten", re.IGNORECASE
)


class Mix(NamedTuple):
    """All operands on `home`, but for the one whose place among the call's tensors is `stray`."""

    home: str
    stray: int | None = None
    away: str = CPU
    as_scalar: bool = False
    """Whether the stray is cut down to a tensor without dimensions."""

    def __str__(self):
        if self.stray is None:
            return f"all on {self.home}"
        shape = " as a scalar" if self.as_scalar else ""
        return f"operand {self.stray} on {self.away}{shape}, the rest on {self.home}"


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple
    kwargs: dict

    @property
    def tensors(self):
        return tensors_in((self.args, self.kwargs))

    def run(self, mix, generator=None):
        """Calls the function with copies of the operands, placed as `mix` says."""
        places = iter(range(len(self.tensors)))

        def move(tensor):
            if next(places) != mix.stray:
                return _copy(tensor, mix.home)
            return _copy(tensor.flatten()[0] if mix.as_scalar else tensor, mix.away)

        args, kwargs = _pytree.tree_map_only(torch.Tensor, move, (self.args, self.kwargs))
        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device(mix.home)
        if generator:
            kwargs["generator"] = torch.Generator(generator)
        return self.function(*args, **kwargs)

    def works_on_cpu(self, mix=None, generator=None):
        try:
            self.run(mix._replace(home=CPU, away=CPU) if mix else Mix(CPU), generator)
        except Exception:
            return False
        return True

    def answer(self, mix, generator=None):
        """The devices of the results, or the refusal."""
        try:
            result = self.run(mix, generator)
        except Exception as error:
            words = str(error).partition("\n")[0].replace(str(Path.home()), "~")  # answers are saved and published
            is_refusal = _ABOUT_DEVICES.search(words) and not _FROM_CUDA.search(words)
            return f"{REFUSED if is_refusal else NO_ANSWER}: {words}"
        return " ".join(sorted({str(tensor.device) for tensor in tensors_in(result)})) or "no tensor"

    def mixes(self, cards):
        """Each operand in turn on the CPU, alone on a card, and on another card; whole, and as a scalar."""
        tensors = self.tensors
        # Of a long list, the first few and the last, which may be `out`.
        places = [place for place in range(len(tensors)) if place < _MOST_OPERANDS or place == len(tensors) - 1]
        pairs = [(FIRST, CPU), (CPU, FIRST), (FIRST, SECOND)] if cards > 1 else [(FIRST, CPU), (CPU, FIRST)]
        for place in places if len(tensors) > 1 else ():
            yield from (Mix(home, place, away) for home, away in pairs)
            if tensors[place].dim() and self.works_on_cpu(Mix(CPU, place, as_scalar=True)):
                yield from (Mix(home, place, away, as_scalar=True) for home, away in pairs)


def tensors_in(values):
    return [leaf for leaf in _pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def breaks_cuda(answer):
    """After such an error, a real card refuses all further work of the process."""
    return re.search("illegal|device-side assert|misaligned|launch failure", answer) is not None


def _copy(tensor, device):
    """Made dense on the CPU first, since that takes a kernel on a card, and the stubs' kernels do nothing."""
    return tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).to(device)
