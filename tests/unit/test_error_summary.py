import traceback

import pytest

from placement_checks.observe.probe.holder_events import summary

WRAPPED = """\x1b[36mray::Trainable.train()\x1b[39m (pid=7, ip=127.0.0.1, repr=train)
  File "/site-packages/ray/tune/trainable.py", line 331, in train
    raise skipped from exception_cause(skipped)
  File "/home/me/train.py", line 4, in train
    torch.zeros(1, device="cuda:1")
    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
"""


def test_rays_tracebacks_and_colours_are_left_out():
    error = RuntimeError(WRAPPED + "RuntimeError: CUDA error: invalid device ordinal\nCompile with DSA.\n\n")
    assert summary(error) == "RuntimeError: CUDA error: invalid device ordinal Compile with DSA."


def test_an_error_without_a_traceback_gets_its_type_and_one_line():
    assert summary(ValueError("too\n   many\n\nGPUs")) == "ValueError: too many GPUs"


def test_indented_lines_of_the_message_are_kept():
    error = RuntimeError(WRAPPED + "RuntimeError: Error(s) in loading state_dict:\n\tCUDA out of memory")
    assert summary(error) == "RuntimeError: Error(s) in loading state_dict: CUDA out of memory"


def test_of_a_chain_the_error_that_ended_the_trial_is_given():
    def train():
        try:
            {}["lr"]
        except KeyError as error:
            raise ValueError("no learning rate") from error

    with pytest.raises(ValueError, match="rate") as raised:
        train()
    assert summary(RuntimeError("".join(traceback.format_exception(raised.value)))) == "ValueError: no learning rate"


@pytest.mark.parametrize(("error", "words"), [(None, "Tune gave no reason"), (MemoryError(), "MemoryError")])
def test_there_are_always_words(error, words):
    assert summary(error) == words


def test_a_long_message_is_cut():
    assert summary(ValueError("x" * 10_000)) == "ValueError: " + "x" * 588
