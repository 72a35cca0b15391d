"""Listed questions: where is the result of each expression in operands.txt, or in which words is it refused?

A tensor's name says where it is: `h` on the host, `g` on a GPU, with `1` for the second. `s` has no dimensions,
`i` holds indices and `b` is a mask.
"""

import functools
import re
from pathlib import Path

import torch

from tests.questions.answers import REFUSED
from tests.questions.forks import ask_in_forks
from tests.questions.mixes import breaks_cuda

_NEEDS_TWO_CARDS = re.compile(r"\bgs?1\b|cuda:1")


def ask(cards, deadline):
    expressions = Path(__file__).with_suffix(".txt").read_text().splitlines()
    questions = {
        expression: functools.partial(_evaluate, expression, cards)
        for expression in expressions
        if cards > 1 or not _NEEDS_TWO_CARDS.search(expression)
    }
    return ask_in_forks(questions, spoils=breaks_cuda, deadline=deadline)


def _evaluate(expression, cards):
    torch.backends.cudnn.enabled = False  # the stubs have none
    host = {"h": torch.ones(2, 2), "hi": torch.zeros(2, dtype=torch.long), "hb": torch.ones(2, 2, dtype=torch.bool)}
    host |= {"s": torch.tensor(0.5), "hs_i": torch.tensor(0)}
    names = host | {"g": host["h"].cuda(), "gi": host["hi"].cuda(), "gb": host["hb"].cuda(), "gs": host["s"].cuda()}
    if cards > 1:
        names |= {"g1": host["h"].cuda(1), "gs1": host["s"].cuda(1)}
    try:
        result = eval(expression, {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, **names})
    except Exception as error:
        return f"{REFUSED}: {error}".splitlines()[0]
    return str(result.device) if isinstance(result, torch.Tensor) else "no tensor"
