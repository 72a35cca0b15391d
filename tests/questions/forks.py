"""Asks questions in forks of a process that has imported torch and has not touched CUDA."""

import ctypes
import itertools
import json
import math
import os
import resource
import signal
import time

UNTOUCHED = "untouched"
NO_ANSWER = "no answer"
"""The call failed for another reason than its devices. On the stubs, for one, no kernel gives a result."""

_SECONDS_FOR_ONE = 60


def cuda_state():
    """Whether the driver has started in this process, and on which ordinals it has a context. It starts nothing."""
    cuda = ctypes.CDLL("libcuda.so.1")
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if cuda.cuDeviceGetCount(ctypes.byref(count)):
        return UNTOUCHED
    ordinals = []
    for ordinal in range(count.value):
        assert cuda.cuDevicePrimaryCtxGetState(ordinal, ctypes.byref(flags), ctypes.byref(active)) == 0
        if active.value:
            ordinals.append(ordinal)
    return f"contexts on {ordinals}"


def ask_in_forks(questions, *, spoils, deadline=math.inf, subject=str):
    """The answers to `questions`, a dictionary of functions, as far as they come before the deadline.

    One fork answers question after question, until it crashes or `spoils(answer)` says that it is no longer fit to.
    After a crash, the next questions with the same `subject(name)` get no answer either, since a new fork is slow.
    """
    assert cuda_state() == UNTOUCHED, "a fork of this process could not use CUDA"
    names, answers = list(questions), []
    while len(answers) < len(names) and time.monotonic() < deadline:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.close(reading)
            _answer([questions[name] for name in names[len(answers) :]], writing, spoils, deadline)
        os.close(writing)
        with open(reading) as lines:
            answers += map(json.loads, lines)
        if os.waitpid(child, 0)[1] != 0:
            _, alike = next(itertools.groupby(names[len(answers) :], subject))
            answers += [NO_ANSWER for _ in alike]
    return dict(zip(names, answers, strict=False))


def _answer(questions, descriptor, spoils, deadline):
    status = 1
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        with open(descriptor, "w") as lines:
            for question in questions:
                signal.alarm(_SECONDS_FOR_ONE)
                answer = question()
                print(json.dumps(answer), file=lines, flush=True)
                if spoils(answer) or time.monotonic() > deadline:
                    break
        status = 0
    finally:
        os._exit(status)
