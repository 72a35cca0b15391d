"""Commands that start no Ray, from the start of Python to its end."""

import sys

from tests.benchmarks.measuring import COMMAND, duration, in_turns, timed

_FILES = 1000
_SCENARIO = """\
description: Trials get a device each.
gpus: 2
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  config:
    seed: %d
    lr: {grid_search: [1e-4, 1e-3]}
expect:
  distinct_devices: true
"""


def measure(folder, rounds):
    for number in range(_FILES):
        (folder / f"{number}.placement.yaml").write_text(_SCENARIO % number)
    helped, validated, collected = in_turns(
        rounds,
        lambda: timed([COMMAND, "--help"], folder),
        lambda: timed([COMMAND, "validate", "0.placement.yaml"], folder),
        lambda: timed([sys.executable, "-m", "pytest", "--collect-only", "-q"], folder),
    )
    assert all(f"{_FILES} tests collected" in run.output for run in collected)
    yield duration("--help", helped, 0.5)
    yield duration("validate, one file", validated, 0.5)
    yield duration("pytest, collecting 1,000 files", collected, 5)
