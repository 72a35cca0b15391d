"""Files of answers, and how two of them are compared. It needs no torch."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

from tests.questions.forks import NO_ANSWER

REFUSED = "refused"
"""An answer is this, a colon and torch's words, or else says where the results are."""

PARTS = ("contexts", "operands", "database contexts", "database operands")
REAL_TORCH = Path(__file__).with_name("real-torch.json.gz")
"""What a CUDA build of torch answered on two stub cards."""


class Comparison(NamedTuple):
    compared: int
    differences: dict[str, tuple[str, str]]

    @property
    def agreement(self):
        return 1 - len(self.differences) / self.compared


def read(path):
    data = Path(path).read_bytes()
    return json.loads(gzip.decompress(data) if str(path).endswith(".gz") else data)


def write(path, answers):
    data = json.dumps(answers, indent=0, sort_keys=True).encode()
    Path(path).write_bytes(gzip.compress(data, mtime=0) if str(path).endswith(".gz") else data)


def subject(question):
    """The operator with which a question from the database begins. A listed question is its own subject."""
    return question.split()[0] if " #" in question else question


def outcome(answer):
    """An answer without the words of a refusal."""
    return REFUSED if answer.startswith(REFUSED) else answer


def compare(real, other, part):
    """Compares the questions that both were asked and that real torch could answer."""
    pairs = {
        question: (answer, other[part][question])
        for question, answer in real.get(part, {}).items()
        if question in other.get(part, {}) and not answer.startswith(NO_ANSWER)
    }
    differences = {question: pair for question, pair in pairs.items() if outcome(pair[0]) != outcome(pair[1])}
    return Comparison(len(pairs), differences)
