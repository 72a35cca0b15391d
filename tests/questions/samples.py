"""Calls drawn from `op_db`, the database of operators and sample inputs with which torch tests itself."""

import contextlib
import functools
import itertools
import random
import sys
import types
import unittest
import zlib
from unittest import mock

import numpy
import torch
from torch.utils import _pytree

from tests.questions.mixes import CPU, Call, Mix, tensors_in

HALVES = ("derived", "held-out")
"""Each operator's samples are dealt into two halves. The simulator's rules are derived from the first alone."""

_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)
_MOST_READ = 48
_MOST_ELEMENTS = 5000


def draw(half, most, share=1.0, seed=0):
    """By name, up to `most` samples of each operator in a seeded share of them, each also in place and with `out=`."""
    calls = {}
    with _without_cuda():
        for operator in _operators():
            name = f"{operator.name}.{operator.variant_test_name}".rstrip(".")
            if _digest(f"{seed} {name}") < share * 2**32:
                for digest, call in _samples(operator)[HALVES.index(half) :: 2][:most]:
                    calls |= {f"{name}{form} #{digest:08x}": variant for form, variant in _forms(operator, call)}
    return calls


@contextlib.contextmanager
def _without_cuda():
    """The database asks about the cards as it is read. That would start CUDA, and make the samples depend on them."""

    def is_available():
        return False

    with (
        mock.patch("torch.cuda.is_available", is_available),
        mock.patch("torch.accelerator.is_available", is_available),
    ):
        yield


@functools.cache
def _operators():
    # Torch's test case class needs this package for its base, and the database needs nothing of that class.
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))
    from torch.testing._internal import common_methods_invocations as database

    # Random operators are wrapped in this, which saves the cards' generators, and so starts CUDA itself.
    database.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    return [operator for operator in database.op_db if any(dtype in operator.dtypes for dtype in _DTYPES)]


def _samples(operator):
    """In the order of a digest of their shapes and options, by which they are known in any release of torch."""
    for seed in (random.seed, numpy.random.seed, torch.default_generator.manual_seed):
        seed(0)
    dtype = next(dtype for dtype in _DTYPES if dtype in operator.dtypes)
    calls = {}
    for sample in itertools.islice(operator.sample_inputs_func(operator, CPU, dtype, False), _MOST_READ):
        call = Call(operator.op, (sample.input, *sample.args), sample.kwargs)
        if all(tensor.layout is torch.strided and tensor.numel() <= _MOST_ELEMENTS for tensor in call.tensors):
            calls.setdefault(_digest(repr(_pytree.tree_map(_outline, call[1:]))), call)
    return sorted(calls.items())


def _outline(value):
    if isinstance(value, torch.Tensor):
        return tuple(value.shape), value.dtype
    return value if isinstance(value, (int, str, torch.dtype)) else type(value).__name__


def _digest(text):
    return zlib.crc32(text.encode())


def _forms(operator, call):
    try:
        result = call.run(Mix(CPU))
    except Exception:
        return
    yield "", call
    others = {}
    if operator.inplace_variant:
        others[" in place"] = call._replace(function=operator.inplace_variant)
    if (
        operator.supports_out
        and (outputs := tensors_in(result))
        and all(out.layout is torch.strided for out in outputs)
    ):
        out = result if isinstance(result, torch.Tensor) else tuple(outputs)
        others[" with out"] = call._replace(kwargs=call.kwargs | {"out": out})
    yield from ((form, other) for form, other in others.items() if other.works_on_cpu())
