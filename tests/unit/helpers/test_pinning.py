"""What `pin` refuses before it asks Ray for anything."""

import pytest

from placement_checks import UsageError, pin


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "exactly one of"),
        ({"uuid": ""}, "exactly one of"),
        ({"index": 0, "model": "T4"}, "exactly one of"),
        ({"index": 0, "num_gpus": 0}, "num_gpus must be"),
        ({"index": 0, "num_gpus": 2}, "num_gpus must be"),
        ({"index": 0}, "needs a running Ray"),
    ],
)
def test_a_bad_call_is_a_usage_error(arguments, words):
    with pytest.raises(UsageError, match=words):
        pin(**arguments)
