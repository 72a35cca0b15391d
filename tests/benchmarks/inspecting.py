"""Looking at a cluster from outside."""

import signal
import sys
import time

import psutil

from placement_checks.checks.judge import judge
from tests.benchmarks.measuring import COMMAND, Figure, in_turns, ratio, timed
from tests.integration.inspection import cluster as clusters
from tests.unit.inspection.looks import HEADING, Looks, Raylet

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
