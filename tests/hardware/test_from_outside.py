"""`inspect` and `PlacementCallback`, which have only Ray's books, NVML and /proc to go by."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks import api
from placement_checks.evidence import files
from placement_checks.run.cluster import local_ray
from tests.waiting import wait_for

pytestmark = [pytest.mark.ray, pytest.mark.hardware]

JOB = Path(__file__).with_name("tuning_job.py")
INSPECT = [sys.executable, "-c", "from placement_checks.cli import main; main()", "inspect", "--for", "3s"]


@pytest.mark.parametrize(
    ("reserved", "verdict", "failed"),
    [(1, "pass", []), (0, "fail", ["no_unreserved_use"])],
    ids=["reserved", "unreserved"],
)
def test_inspect_and_the_callback_judge_a_running_trial(tmp_path, reserved, verdict, failed):
    address = tmp_path / "up"
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as short_folder:
        environment = local_ray.environment(os.environ, Path(short_folder))
        environment |= {"RAY_AUTH_MODE": "token", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        with subprocess.Popen([sys.executable, JOB, tmp_path, str(reserved)], env=environment) as job:
            try:
                wait_for(lambda: (address.exists() and address.read_text()) or job.poll() is not None)
                options = ["--address", address.read_text(), "--out", tmp_path / "inspect"]
                subprocess.run([*INSPECT, *options], env=environment, timeout=120)
                (tmp_path / "go").touch()
                assert job.wait(120) == 0
            finally:
                job.send_signal(signal.SIGINT)  # it then ends its Ray
    for observer in ("inspect", "callback"):
        [evidence] = (tmp_path / observer).rglob(files.FILE_NAME)
        result = api.check_evidence(evidence).result
        found = (result.gpus, result.verdict, [check.name for check in result.failed])
        assert found == ("real", verdict, failed), f"{observer}: {result.message}"
