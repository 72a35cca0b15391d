"""A run's Ray stays on loopback and out of the user's home."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.ray, pytest.mark.compat]

COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()", "run", "--gpus", "simulated"]
# With loopback alone, even a regression here could reach nothing.
NO_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CODE = """
    import os
    import light_work

    def train(config):
        assert os.environ["HOME"] == os.path.expanduser("~") == config["home"]
        light_work.open_context()
"""


@pytest.fixture
def run(write_scenario, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")  # which the product has to set for itself
    (home := tmp_path / "home").mkdir()
    tune = f"{{run: 'user_code.py:train', resources_per_trial: {{gpu: 1}}, config: {{home: '{home}'}}}}"

    def run(prefix=(), machine="gpus: 1"):
        scenario = write_scenario(f"{machine}\ntune: {tune}", CODE)
        command = [*prefix, *COMMAND, scenario, "--out", tmp_path / "out"]
        done = subprocess.run(command, env={**os.environ, "HOME": str(home)}, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_the_users_code_sees_the_real_home_and_ray_writes_nothing_there(run, tmp_path):
    run()
    assert list((tmp_path / "home").iterdir()) == []


@pytest.mark.parametrize("machine", ["gpus: 1", "nodes: [{gpus: 1}, {gpus: 1}]"], ids=["one node", "two nodes"])
def test_no_process_tries_to_reach_or_listen_beyond_loopback(run, tmp_path, machine):
    if not shutil.which("strace") or subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and a network namespace")
    trace = tmp_path / "trace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-yy",
        "-s",
        "0",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,bind,listen",
        "-o",
        trace,
    ]
    run([*NO_NETWORK, *strace], machine)
    calls = list(reaching_or_listening(trace.read_text().splitlines()))
    assert all(any(f"{name}(" in line for line in calls) for name in ("connect", "bind"))
    assert [line for line in calls if not is_local(line)] == []


def reaching_or_listening(calls):
    """Older releases look for a free port by binding a TCP socket, which nothing can reach unless it then listens."""
    bound = {}
    for call in calls:
        if tcp := re.match(r"(?P<thread>\d+) +(?P<name>bind|listen)\((?P<socket>\d+)<TCP", call):
            if tcp["name"] == "bind":
                bound[tcp["thread"], tcp["socket"]] = call
            else:
                yield bound.pop((tcp["thread"], tcp["socket"]))
        elif "AF_INET" in call:
            yield call


def is_local(call):
    address = ipaddress.ip_address(re.search(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', call)[1])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback and "htons(53)" not in call
