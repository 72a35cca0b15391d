"""The questions about calls from torch's operator database."""

import functools
import time
import zlib

import torch

from tests.questions.answers import subject
from tests.questions.forks import NO_ANSWER, UNTOUCHED, ask_in_forks, cuda_state
from tests.questions.mixes import CPU, FIRST, SECOND, Mix, breaks_cuda


def ask_about_operands(calls, cards, deadline):
    """Where the results are, or that the call is refused, for each mix of devices."""
    unmixed = {f"{name}: {Mix(FIRST)}": functools.partial(call.answer, Mix(FIRST)) for name, call in _shuffled(calls)}
    answers = ask_in_forks(unmixed, spoils=breaks_cuda, deadline=(time.monotonic() + deadline) / 2, subject=subject)
    questions = {}
    for name, call in _shuffled(calls):
        if answers.get(f"{name}: {Mix(FIRST)}", NO_ANSWER).startswith(NO_ANSWER):
            continue
        for mix in call.mixes(cards):
            questions[f"{name}: {mix}"] = functools.partial(call.answer, mix)
        if _takes_a_generator(name) and call.works_on_cpu(generator=CPU):
            for home, generator in ((FIRST, CPU), (FIRST, FIRST), (CPU, FIRST)):
                question = f"{name}: all on {home}, the generator on {generator}"
                questions[question] = functools.partial(call.answer, Mix(home), generator)
    return answers | ask_in_forks(questions, spoils=breaks_cuda, deadline=deadline)


def ask_about_contexts(calls, cards, deadline):
    """Whether a call on the CPU starts CUDA, and whether one on the second card also opens a context on the first."""
    answers = {}
    for home, usual in [(CPU, UNTOUCHED), (SECOND, "contexts on [1]")][:cards]:
        questions = {
            f"{name}: {Mix(home)}": functools.partial(_state_after, call, home) for name, call in _shuffled(calls)
        }
        answers |= ask_in_forks(questions, spoils=usual.__ne__, deadline=deadline, subject=subject)
    return answers


def _state_after(call, home):
    torch.empty(1, device=home)  # so that the answer is the same whether or not this is a fork's first question
    call.answer(Mix(home))
    return cuda_state()


def _shuffled(calls):
    """So that what is answered before a deadline is a fair sample. An operator's calls stay together."""
    return sorted(calls.items(), key=lambda item: (zlib.crc32(subject(item[0]).encode()), item[0]))


def _takes_a_generator(name):
    packet = getattr(torch.ops.aten, subject(name).partition(".")[0], None)
    return packet is not None and any("Generator" in str(schema) for schema in packet._schemas.values())
