"""Looking at a cluster from outside."""

import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from unittest import mock

import psutil

from placement_checks.checks.judge import judge
from placement_checks.inspection.monitor import WINDOW
from placement_checks.units import MIB
from tests import stubs
from tests.benchmarks.measuring import COMMAND, WORKLOADS, Figure, in_turns, ratio, timed
from tests.integration.inspection import cluster as clusters
from tests.unit.inspection.looks import HEADING, Looks, Raylet
from tests.unit.metrics.test_metrics import free_port, parsed
from tests.waiting import wait_for

CONNECT = [sys.executable, "-c", "import ray; ray.init(); ray.nodes()"]
_WINDOW = 20


def measure(folder, rounds):
    for nodes, limit in ((1, 2), (8, 4)):
        with clusters.running(nodes) as cluster, cluster.job("mended", folder, workers=2):

            def run(command, environment=cluster.environment):
                return lambda: timed(command, folder, environment=environment).seconds

            looks, connections = in_turns(rounds, run([COMMAND, "inspect"]), run(CONNECT))
            yield ratio(f"one look at {nodes} node(s), against connecting", looks, connections, limit)
            if nodes == 1:
                yield _cost_of_following(cluster, folder)
    yield Figure("assembling and judging 128 nodes, 5,000 workers", _large_look(), "s", 2)


def _cost_of_following(cluster, folder):
    """A sweep that keeps every core busy loses the CPU time that following takes, in its own processes and in Ray's."""

    def share(*roots):
        processes = [it for root in roots for it in (psutil.Process(root), *psutil.Process(root).children(True))]

        def used():
            return sum(sum(it.cpu_times()[:2]) for it in processes if it.is_running())

        before = used()
        time.sleep(_WINDOW)
        return (used() - before) / _WINDOW

    alone = share(cluster.head.pid)
    following = cluster.start(folder, "--follow")
    following.stdout.readline()
    followed = share(cluster.head.pid, following.pid)
    following.send_signal(signal.SIGINT)
    following.communicate(timeout=60)
    detail = f"{alone:.1%} of a core alone, {followed:.1%} followed"
    return Figure(
        "being followed, of the machine's CPU time", 100 * (followed - alone) / psutil.cpu_count(), "%", 1, detail
    )


def day(folder, _):
    """A day of `--follow` with metrics, on a clock that jumps. The first hour is for warming up."""
    command = [sys.executable, "-m", "tests.benchmarks.workloads.followed_day", "24", folder]
    run = timed(command, folder, environment=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])})
    sizes, seconds = zip(
        *(map(float, line.split()) for line in (folder / "hours").read_text().splitlines()), strict=True
    )
    detail = f"{sizes[0] / MIB:.1f} MiB after an hour, {sizes[-1] / MIB:.1f} MiB after {len(sizes)}"
    yield Figure("growth of memory over a day of following", (sizes[-1] - sizes[0]) / MIB, "MiB", 3, detail)
    early, late = seconds[4] - seconds[0], seconds[-1] - seconds[-5]
    yield Figure("CPU time of its last four hours, against early ones", late / early, "times", 1.25, f"{late:.1f} s")
    saved = (folder / "inspect" / "evidence.json").stat().st_size
    yield Figure(
        "memory for its final verdict", run.peak_bytes / MIB, "MiB", detail=f"{saved / MIB:.1f} MiB of evidence"
    )


def metrics(folder, _):
    with clusters.running(cards=8, gpus=8) as cluster:
        yield _cost_of_metrics("simulated", cluster, folder, limit=None)


def metrics_on_stubs(folder, _):
    variables = stubs.Stubs(folder).variables(8, folder / "cards")
    with mock.patch.dict(os.environ, variables), clusters.running(gpus=8, is_simulated=False) as cluster:
        yield _cost_of_metrics("stub", cluster, folder, limit=1)


def _cost_of_metrics(kind, cluster, folder, limit):
    """The CPU time of the command and of its survey, once its window is full, with a scrape every 15 s."""
    file, port = folder / "gpus.prom", free_port()
    scrape = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    command = [sys.executable, WORKLOADS / "busy_cards.py"]
    with subprocess.Popen(command, env=cluster.environment, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            following = cluster.start(folder, "--follow", f"--metrics-file={file}", f"--metrics-port={port}")
            wait_for(lambda: file.exists() and "gpu_reserved_ratio" in file.read_text())
            time.sleep(WINDOW + 25)
            processes = [psutil.Process(following.pid), *psutil.Process(following.pid).children(recursive=True)]
            before, began = [sum(it.cpu_times()[:2]) for it in processes], time.monotonic()
            for _ in range(4):
                time.sleep(15)
                figures = parsed(scrape(f"http://127.0.0.1:{port}/metrics").read().decode())
            used = [sum(it.cpu_times()[:2]) - earlier for it, earlier in zip(processes, before, strict=True)]
            own, *surveys = (100 * seconds / (time.monotonic() - began) for seconds in used)
            following.send_signal(signal.SIGINT)
            following.communicate(timeout=60)
        finally:
            job.kill()
    parts = figures["reserved_gpu_seconds_total"]
    assert min(parts["busy",], parts["idle",]) > 0.3 * sum(parts.values()), parts
    detail = f"{own:.2f}% in the command, {sum(surveys):.2f}% in its survey"
    return Figure(f"--follow with metrics on 8 {kind} cards, of a core", own + sum(surveys), "%", limit, detail)


def _large_look():
    raylets = [Raylet(f"node{number}", gpus=8) for number in range(128)]
    for number in range(5000):
        raylets[number % 128].trial(number, 100 + number, number // 128 % 8, share=0.2)
    looks = Looks(*raylets)
    look = looks.next()
    began = time.perf_counter()
    looks.recorder.add(look)
    result = judge(looks.recorder.evidence(HEADING))
    seconds = time.perf_counter() - began
    assert (result.verdict, len(result.placements)) == ("pass", 5000)
    return seconds
