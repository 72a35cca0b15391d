"""A cluster on loopback that no command of ours has started, and the means to run jobs and `inspect` on it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from placement_checks.run.cluster import local_ray
from placement_checks.simulator.machine import Card, Machine
from placement_checks.simulator.quirks import Quirks
from placement_checks.units import GIB, MIB
from tests.waiting import wait_for

COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]
JOBS = Path(__file__).with_name("jobs.py")
V100 = Card("Tesla V100-SXM2-16GB", 16 * GIB, 300 * MIB)
SERVE = """
import os, sys, pathlib, ray
from placement_checks.run.cluster import local_ray
from placement_checks.run.keeper import sweep
sweep.adopt_orphans()
try:
    local_ray.start(pathlib.Path(sys.argv[1]), num_cpus=2, num_gpus=int(sys.argv[3]), log_to_driver=False)
    local_ray.await_nodes(local_ray.add_node(os.environ, num_cpus=0, num_gpus=0) for _ in range(int(sys.argv[2]) - 1))
    print(ray.get_runtime_context().gcs_address, flush=True)
    for line in sys.stdin:
        print("=", repr(eval(line)), flush=True)
finally:
    sweep.end_descendants()
    os._exit(0)
"""


class Cluster:
    def __init__(self, head, environment, machine_variables):
        self.head = head
        self.machine_variables = machine_variables
        """What puts a process on the cluster's cards. Jobs and `inspect` do without."""
        self.environment = environment | {"RAY_ADDRESS": head.stdout.readline().strip()}

    def evaluate(self, expression):
        print(expression, file=self.head.stdin, flush=True)
        # Ray prints there too, as when a node dies.
        return next(line[2:].strip() for line in self.head.stdout if line.startswith("= "))

    @contextlib.contextmanager
    def job(self, name, folder, workers=1, **variables):
        """It is up while this lasts, and must then finish unharmed."""
        folder = Path(tempfile.mkdtemp(dir=folder))
        job = subprocess.Popen([sys.executable, JOBS, name, folder], env=self.environment | variables)
        try:
            wait_for(lambda: len(list(folder.glob("*.up"))) >= workers or job.poll() is not None)
            yield
            (folder / "go").touch()
            assert job.wait(120) == 0
        finally:
            job.kill()
            job.wait()

    def start(self, folder, *arguments, prefix=(), **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*prefix, *COMMAND, "inspect", *arguments]
        return subprocess.Popen(command, env=self.environment | variables, cwd=folder, text=True, **pipes)

    def inspect(self, folder, *arguments, **options):
        """Its exit status, and its JSON or else its complaint."""
        child = self.start(folder, "--json", *arguments, **options)
        said, complaint = child.communicate(timeout=120)
        return child.returncode, json.loads(said) if said else complaint


@contextlib.contextmanager
def running(nodes=1, cards=2, gpus=2, is_simulated=True, card=V100, **quirks):
    """Its head has two CPUs, and the first `gpus` of a simulated machine's `cards`, or else of this process's own."""
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as name:
        machine = Machine.create(Path(name, "machine"), [card] * cards, Quirks(**quirks))
        outside = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        environment = local_ray.environment(outside, Path(name)) | {"RAY_AUTH_MODE": "token"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-c", SERVE, name, str(nodes), str(gpus)]
        on_machine = machine.environment(environment) if is_simulated else environment
        with subprocess.Popen(command, env=on_machine, text=True, **pipes) as head:
            yield Cluster(head, environment, dict(on_machine.items() - environment.items()))
