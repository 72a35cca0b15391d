"""The checks of a generated script, on literal observations."""

import itertools
import math
from types import SimpleNamespace

import pytest

from placement_checks.repro.script import parts

GIB = 2**30
NVML = SimpleNamespace(
    nvmlDeviceGetName=lambda card: card, nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(total=16 * GIB)
)
CONSTANTS = {
    "ASKED": 1,
    "CARDS_IN_USE": 2,
    "CONCURRENT_TRIALS": 2,
    "MAX_MEMORY": 2 * GIB,
    "ON_DEVICE": {"a": ["V100"], "b": [1]},
    "TOGETHER": ["a", "b"],
    "APART": ["a", "b"],
}


def work(name, assigned, used=None, gib=1, **fields):
    usual = {"reserved": len(assigned), "start": 1, "end": 9, "last_used": 9, "group": name, "bundles": []}
    used = dict.fromkeys(assigned if used is None else used, gib * GIB)
    return SimpleNamespace(
        pid=name, key=name, label=name, name=f"{name}[0]", assigned=assigned, used=used, **usual | fields
    )


def job(gpus=1, started=True, failed=False):
    return {"jobs": {"a": SimpleNamespace(gpus=gpus, started=started, failed=failed)}}


def verdict(check, *works, **state):
    names = {"itertools": itertools, "math": math, "pynvml": NVML, "cards": ["V100", "T4"], **CONSTANTS}
    names |= {"works": [work("driver", []), *works], "doubts": [], "errors": [], "strangers": set(), **job(), **state}
    exec("\n".join(parts()[name] for name in (check, "overlap", "holders", "places")), names)
    return "fault" if list(names[check]()) else "undecided" if names["doubts"] else "ok"


A, B = work("a", [0]), work("b", [1])


@pytest.mark.parametrize(
    ("check", "works", "expected"),
    [
        ("distinct_devices", [A, B], "ok"),
        ("distinct_devices", [A, work("b", [1], [0])], "fault"),
        ("distinct_devices", [A, work("b", [0], [], reserved=0.5)], "fault"),
        ("distinct_devices", [A, work("b", [1], [])], "undecided"),
        ("distinct_devices", [A, work("b", [0], start=10, end=12)], "undecided"),
        ("within_capacity", [work(name, [0], reserved=0.5) for name in "ab"], "ok"),
        ("within_capacity", [work(name, [0], reserved=0.6) for name in "ab"], "fault"),
        ("within_capacity", [A], "undecided"),
        ("uses_assigned_device", [A, B], "ok"),
        ("uses_assigned_device", [A, work("b", [1], [0, 1])], "fault"),
        ("uses_assigned_device", [A], "undecided"),
        ("reserved_gpus_used", [A, B], "ok"),
        ("reserved_gpus_used", [work("a", [0], [])], "fault"),
        ("reserved_gpus_used", [work("a", [0], bundles=[{"GPU": 1}, {"GPU": 1}])], "fault"),
        ("no_unreserved_use", [A, work("b", [])], "ok"),
        ("no_unreserved_use", [work("b", [], [0])], "fault"),
        ("released", [work("a", [0], last_used=12)], "ok"),
        ("released", [work("a", [0], last_used=20)], "fault"),
        ("released", [work("a", [0], [])], "undecided"),
        ("concurrent_trials", [A, B], "ok"),
        ("concurrent_trials", [A, work("b", [0], start=10, end=12)], "fault"),
        ("memory_within_share", [work("a", [0], gib=3, reserved=0.25)], "ok"),
        ("memory_within_share", [work("a", [0], gib=5, reserved=0.25)], "fault"),
        ("memory_within_share", [work("a", [0], gib=0)], "undecided"),
        ("max_memory", [A, B], "ok"),
        ("max_memory", [A, work("child", [1], gib=2, group="a")], "fault"),
        ("on_device", [A, B], "ok"),
        ("on_device", [work("a", [1]), B], "fault"),
        ("on_device", [A], "undecided"),
        ("together", [A, work("b", [0])], "ok"),
        ("together", [A, B], "fault"),
        ("apart", [A, B], "ok"),
        ("apart", [A, work("b", [0])], "fault"),
        ("apart", [A, work("b", [1], [])], "undecided"),
    ],
)
def test_checks_of_use(check, works, expected):
    assert verdict(check, *works) == expected


@pytest.mark.parametrize(
    ("check", "faulty"),
    [
        ("request_honoured", job(gpus=0)),
        ("scheduled", job(started=False)),
        ("completed", job(failed=True)),
        ("completed", {"errors": ["the workload still ran"]}),
    ],
)
def test_checks_of_trials(check, faulty):
    assert (verdict(check, A), verdict(check, A, **faulty)) == ("ok", "fault")


def test_use_under_another_pid_is_not_called_disuse():
    assert verdict("reserved_gpus_used", work("a", [0], []), strangers={7}) != "fault"
