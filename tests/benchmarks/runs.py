"""What observation costs a run on real Ray, against the same run without it."""

import contextlib
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from placement_checks import load_scenarios
from placement_checks.run.cluster import local_ray
from placement_checks.workloads import workload_of
from tests import stubs
from tests.benchmarks.measuring import COMMAND, WORKLOADS, Figure, in_turns, paired_ratio, ratio, timed

_TWO_TRIALS = Path(__file__).parents[2] / "scenarios" / "basics" / "two-trials.yaml"
_INCONCLUSIVE = 3
_CARDS = 8
_OBSERVERS = {"sampler": "observe.sampler", "keeper": "run.keeper.keeper", "command": COMMAND}
_STEADY = (20, 50)
"""Seconds into the run of a minute, between which the observers' use of the CPU is read."""

_LOCALLY = (
    "import runpy, sys; from placement_checks import ray_internals; ray_internals.skip_api_server();"
    "runpy.run_path(sys.argv.pop(), run_name='__main__')"
)


def cold(folder, rounds):
    yield from _against_a_check_of_masks("two trials, cold", 1, folder, rounds, 0.85)


def suite(folder, rounds):
    yield from _against_a_check_of_masks("each of ten such scenarios", 10, folder, min(rounds, 3), 0.85)


def _against_a_check_of_masks(name, count, folder, rounds, limit):
    """Both sides run under a scenario's defaults, such as Tune's loggers and Ray's prestarted workers being off."""
    files = [shutil.copy(_TWO_TRIALS, folder / f"{number}.yaml") for number in range(count)]
    like_for_like = {**workload_of(*load_scenarios(_TWO_TRIALS)).environment(), **os.environ}
    checked, by_hand = in_turns(
        rounds,
        lambda: timed([COMMAND, "run", *files, "--gpus=simulated"], folder),
        lambda: _unobserved("by_hand.py", folder, like_for_like),
    )
    yield ratio(f"{name}, against a check of masks", [it / count for it in _wall(checked)], _wall(by_hand), limit)
    floor = [run.busy_seconds / count / psutil.cpu_count() for run in checked]
    yield ratio("  if it kept every core busy", floor, _wall(by_hand))


def minute(folder, rounds):
    shares = []
    watched, plain = _on_stub_cards(
        "training.py", folder, min(rounds, 3), meanwhile=lambda pid: shares.append(_shares_of_a_core(pid))
    )
    yield paired_ratio("a minute of Tune, watched against not", _work(watched), _work(plain), 1.02)
    yield paired_ratio("  with start and verdict", _wall(watched), _wall(plain))
    for name in _OBSERVERS:
        percent = 100 * statistics.median(each[name] for each in shares)
        yield Figure(f"  the {name}'s share of a core", percent, "%", 2 if name == "sampler" else None)


def calls(folder, rounds):
    watched, plain = _on_stub_cards("small_calls.py", folder, rounds)
    yield paired_ratio("8,000 calls of a GPU actor, watched against not", _work(watched), _work(plain), 1.05)
    yield paired_ratio("  with start and verdict", _wall(watched), _wall(plain))


def tasks(folder, rounds):
    watched, plain = _on_stub_cards("tiny_tasks.py", folder, rounds, status=_INCONCLUSIVE)  # none has a GPU to judge
    yield paired_ratio("10,000 empty tasks, watched against not", _work(watched), _work(plain), 1.10)
    yield paired_ratio("  with start and verdict", _wall(watched), _wall(plain))


def _on_stub_cards(script, folder, rounds, **options):
    """The runs with `watch` and those without, on real torch: the simulator would hide what its allocator costs."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    environment |= stubs.Stubs(folder).variables(_CARDS, folder)
    command = [COMMAND, "watch", "--gpus=real", "--", sys.executable, WORKLOADS / script]
    return in_turns(
        rounds,
        lambda: timed(command, folder, environment=environment, **options),
        lambda: _unobserved(script, folder, environment),
    )


def _unobserved(script, folder, environment=os.environ):
    """Its Ray too is kept from the network, which spares it the API server that a plain script would start."""
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        local = local_ray.environment(environment, Path(short))
        return timed([sys.executable, "-c", _LOCALLY, WORKLOADS / script], folder, environment=local)


def _wall(runs):
    return [run.seconds for run in runs]


def _work(runs):
    return [float(re.search(r"seconds of work: (\S+)", run.output)[1]) for run in runs]


def _shares_of_a_core(pid):
    def seconds_used():
        used = {}
        for process in (command := psutil.Process(pid), *command.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                words = " ".join(process.cmdline()[:4])
                used |= {name: sum(process.cpu_times()[:2]) for name, mark in _OBSERVERS.items() if mark in words}
        return used

    start, end = _STEADY
    time.sleep(start)
    before = seconds_used()
    time.sleep(end - start)
    return {name: (used - before[name]) / (end - start) for name, used in seconds_used().items()}
