"""Hosts in network, mount and PID namespaces of their own, on one veth pair and with no route out.

Ray is started there by `ray start`, with token authentication, as on a real cluster.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import placement_checks
from placement_checks.simulator.machine import Card, Machine
from placement_checks.units import GIB, MIB
from tests.waiting import wait_for

HEAD, FAR = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
PACKAGE = Path(placement_checks.__file__).parent
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
_SPACES = ("--net", "--mount", "--uts", "--pid")

# The host's own /tmp, with what the test needs from the machine's.
_SET_UP = """
set -e
name=$1 own=$2; shift 2
for kept in "$@"; do mkdir -p "$own${kept#/tmp}"; mount --rbind "$kept" "$own${kept#/tmp}"; done
mount --rbind "$own" /tmp
echo "$name" > /proc/sys/kernel/hostname || hostname "$name"
ip link set lo up
echo ready
read -r _
"""


def skip_unless_allowed():
    trial = ["unshare", *_SPACES, "--fork", "--mount-proc", "ip", "link", "add", "name", "near", "type", "veth"]
    if (
        not all(map(shutil.which, ("unshare", "nsenter", "ip")))
        or subprocess.run(trial, capture_output=True).returncode
    ):
        pytest.skip("needs namespaces and veth pairs")


class Host:
    """Everything on it ends with its first process."""

    def __init__(self, site, name, *, beside=None, host_pid=False):
        """It is a pod on the network of `beside`, if that is given. With `host_pid` it has that host's PIDs too."""
        self._site = site
        own = site.hidden / name
        own.mkdir()
        kept = {site.shared, PACKAGE.parent, Path(__file__).parent, Path(sys.prefix), Path(sys.base_prefix)}
        kept |= {Path(it) for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isdir(it)}
        kept = sorted(folder for folder in kept if folder.is_relative_to("/tmp"))
        joined = ["nsenter", f"--target={beside.pid}", "--net", *["--pid"] * host_pid] if beside else []
        spaces = ["--mount", "--uts", *["--net"] * (not beside), *["--pid", "--fork", "--kill-child"] * (not host_pid)]
        command = [*joined, "unshare", *spaces, "--mount-proc", "sh", "-c", _SET_UP, "sh", name, own, *kept]
        first = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/")
        site.stack.enter_context(first)
        assert first.stdout.readline() == "ready\n"
        self.pid = psutil.Process(first.pid).children(recursive=True)[-1].pid
        self.prefix = ["nsenter", f"--target={self.pid}", *_SPACES]

    def run(self, *command, environment=None, check=True):
        done = subprocess.run(
            [*self.prefix, *command], env=environment or self._site.environment, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def start_ray(self, *options, environment=None):
        log = self._site.shared / f"ray{self.pid}.log"
        common = ["--num-cpus=1", "--object-store-memory=80000000", "--disable-usage-stats", "--block"]
        # Several raylets share one network, so they cannot all have the default ports.
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with log.open("w") as said:
            node = subprocess.Popen(
                [*self.prefix, *RAY, "start", *common, *ports, *options],
                env=(environment or self._site.environment) | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
            )
        self._site.nodes.append(node)
        return lambda: _await_start(node, log)


def _await_start(node, log):
    wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
    assert node.poll() is None, log.read_text()


class Site:
    """A head with two simulated cards, which has yet to start Ray, and a far host that lacks this package."""

    def __init__(self, folder, stack):
        self.stack = stack
        self.nodes = []
        stack.callback(lambda: [node.wait() for node in self.nodes])  # last, as they end with their hosts
        self.shared, self.hidden = folder / "shared", folder / "hidden"
        for made in (self.shared, self.hidden, home := self.shared / "home"):
            made.mkdir()
        # Without this file, Ray's API server asks cloud metadata services where it is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {
            **{name: it for name, it in os.environ.items() if not name.startswith(("RAY_", "CUDA_", "TMPDIR"))},
            "HOME": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        self.machine = Machine.create(self.shared / "machine", [Card("Tesla T4", 16 * GIB, 300 * MIB)] * 2)
        self.head, self.far = Host(self, "head"), Host(self, "far")
        pair = ["name", "near", "netns", str(self.head.pid), "type", "veth", "peer", "name", "far"]
        subprocess.run(
            ["nsenter", f"--target={self.head.pid}", "--net", "ip", "link", "add", *pair, "netns", str(self.far.pid)],
            check=True,
        )
        for host, device, address in ((self.head, "near", HEAD), (self.far, "far", FAR)):
            host.run("ip", "address", "add", f"{address}/24", "dev", device)
            host.run("ip", "link", "set", "dev", device, "up")
        self.far.run("mount", "-t", "tmpfs", "nothing", PACKAGE)

    def on_card(self, mask):
        return self.machine.environment(self.environment) | {"CUDA_VISIBLE_DEVICES": mask}


@contextlib.contextmanager
def site_in(folder):
    skip_unless_allowed()
    with contextlib.ExitStack() as stack:
        yield Site(folder, stack)
