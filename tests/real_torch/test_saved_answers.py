"""The answers to which the simulator is held are still those of real torch."""

import pytest

from tests.questions import answers
from tests.questions.asking import SIZES, ask
from tests.questions.forks import NO_ANSWER


@pytest.mark.parametrize("options", SIZES)
def test_real_torch_gives_the_saved_answers(options, tmp_path):
    fresh, saved = ask(options, tmp_path), answers.read(answers.REAL_TORCH)
    for part in answers.PARTS:
        # Whether a call such as masked_select fails on the stubs depends on what its unwritten memory happens to hold.
        answered = {question: answer for question, answer in fresh[part].items() if not answer.startswith(NO_ANSWER)}
        comparison = answers.compare(saved, {part: answered}, part)
        assert comparison.differences == {}, (
            f"saved with torch {saved['torch']}; docs/simulator.md says how to renew them"
        )
        assert comparison.compared > 0.7 * len(fresh[part]) > 40
