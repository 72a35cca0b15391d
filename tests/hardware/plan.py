"""Which hardware tests there are, and in which order they are worth a card's time."""

import os
import re
import subprocess

from placement_checks.run.machines.real_cards import RealCards
from tests.hardware import lanes
from tests.hardware.recording import ROOT
from tests.integration.test_shipped_scenarios import load

_SHIPPED = "test_shipped.py::test_it_ends_as_declared["
MOST_VALUABLE_FIRST = (
    # The headline case, which needs two cards.
    f"{_SHIPPED}basics/two-trials]",
    f"{_SHIPPED}shared-device/cuda-before-mask]",
    # What only the stubs, or a reading of sources, have shown so far.
    "test_utilisation.py",
    "test_gpu_time.py",
    "test_runtime_calls.py",
    "test_real_lines.py",
    "test_empty_contexts.py",
    "test_beside_the_probe.py",
    "test_from_outside.py",
    "test_questions.py",
    "test_torch_agreement.py",
    f"{_SHIPPED}shared-device/ppo-grid]",
    # What an earlier recorder has shown on a card.
    "test_collision.py",
    "test_driver_agreement.py",
    "test_one_card.py",
    "test_shipped.py",
)
_QUICK_FILES = ("test_utilisation.py", "test_runtime_calls.py", "test_torch_agreement.py", "test_driver_agreement.py")
"""Their tests share a fixture and take a moment each, so that a whole file is one step."""
_SOLITARY_FILES = ("test_utilisation.py", "test_gpu_time.py")
"""A card's utilisation counts the work of every lane, so nothing may run beside these."""


def collect(keywords=""):
    """The ids of the hardware tests that match pytest's `-k`, most valuable first.

    A file that cannot be imported stands for its tests. It then fails in its turn, and the others still run.
    """
    done = subprocess.run(
        [*lanes.PYTEST, "--collect-only", "-k", keywords, "tests/hardware"], cwd=ROOT, capture_output=True, text=True
    )
    tests = re.findall(r"^tests/hardware/\S+::.*", done.stdout, re.MULTILINE)
    broken = re.findall(r"^ERROR (tests/hardware/\S+)", done.stdout, re.MULTILINE)
    if not tests and not broken:
        raise SystemExit(f"No hardware tests were found:\n{done.stdout}{done.stderr}")
    return sorted(tests + broken, key=rank)


def rank(test):
    places = (place for place, part in enumerate(MOST_VALUABLE_FIRST) if part in test)
    return next(places, len(MOST_VALUABLE_FIRST))


def steps(tests):
    """Lists of tests, for one pytest each."""
    found = {}
    for test in tests:
        file = test.partition("::")[0]
        found.setdefault(file if file.endswith(_QUICK_FILES) else test, []).append(test)
    return list(found.values())


def is_solitary(step):
    return step[0].partition("::")[0].endswith(_SOLITARY_FILES)


def why_unfit(test, machine):
    """Why the machine does not meet a shipped scenario, or None. It spares the test a pytest that would only skip."""
    if _SHIPPED not in test:
        return None
    scenario = load(test.partition(_SHIPPED)[2].removesuffix("]"))
    if scenario.nodes:
        return "it describes several nodes"
    return RealCards(scenario, machine, os.environ).shortfall()
