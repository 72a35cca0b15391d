"""From real torch's launches of kernels to the account, and to the checks that rest on it."""

import pytest

from placement_checks import api
from placement_checks.evidence import files
from tests.hardware.timeline import WatchedTimeline

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def test_a_watched_job_gets_its_account_and_is_judged_by_it(tmp_path):
    run = WatchedTimeline(tmp_path, 2, "max_idle=1s", "min_busy=80%")
    run.assert_account_is_true()
    assert {check["name"] for check in run.result["checks"] if check["verdict"] == "fail"} == {"max_idle", "min_busy"}

    [evidence] = tmp_path.rglob(files.FILE_NAME)
    lenient = api.check_evidence(evidence, expect={"max_idle": "2m", "min_busy": "2%"}).result
    assert lenient.verdict == "pass", lenient.message
    assert {"max_idle", "min_busy"} <= {check.name for check in lenient.checks if check.verdict == "pass"}
