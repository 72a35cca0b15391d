"""Runs each public function of torch_cases/ in a process of its own, on a machine with two 4 GiB cards.

The processes are forks of one that has imported torch and not touched CUDA, which saves an import for each case.
"""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks.simulator.machine import Card, Machine

pytestmark = pytest.mark.torch

FOLDER = Path(__file__).parent / "torch_cases"
CASES = [
    f"{path.stem}.{node.name}"
    for path in sorted(FOLDER.glob("about_*.py"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, unmasked_environment):
    folder = tmp_path_factory.mktemp("torch")
    machine = Machine.create(folder / "machine", [Card("NVIDIA T1000", 4 * 2**30, 100 * 2**20)] * 2)
    with subprocess.Popen(
        [sys.executable, FOLDER / "server.py"],
        env=machine.environment(unmasked_environment | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}),
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.mark.parametrize("case", CASES)
def test_case(server, case):
    print(case, file=server.stdin, flush=True)
    status, output = json.loads(server.stdout.readline())
    assert status == 0, output
