"""When a worker on a young node stops waiting for the node's sampler."""

import json
import types

import pytest

from placement_checks.ray_internals import tables
from placement_checks.run.cluster import early_worker

PREFIX = "/tmp/pc-run"


def job(number, prefix, *, is_dead):
    from ray.core.generated.gcs_pb2 import JobTableData

    row = JobTableData(job_id=number.to_bytes(4, "little"), is_dead=is_dead)
    row.config.runtime_env_info.serialized_runtime_env = json.dumps({"env_vars": {"FOLDERS": prefix}})
    return row.SerializeToString()


@pytest.mark.parametrize(
    ("jobs", "is_over"),
    [
        pytest.param([(256, PREFIX, True), (255, PREFIX, False)], False, id="one of the script's jobs has ended"),
        pytest.param([(256, PREFIX, False), (255, PREFIX, True)], True, id="a job outlives the run"),
        pytest.param([(1, f"{PREFIX}2", True), (2, PREFIX, False)], False, id="another run has ended"),
        pytest.param([], False, id="the tables do not say"),
        pytest.param(None, False, id="the tables cannot be read"),
    ],
)
def test_a_run_is_over_when_its_first_job_is(monkeypatch, jobs, is_over):
    def get_job_table(**_):
        return [job(number, prefix, is_dead=is_dead) for number, prefix, is_dead in jobs]

    monkeypatch.setattr(tables, "accessor_of", lambda _: types.SimpleNamespace(get_job_table=get_job_table))
    assert early_worker._is_run_over(PREFIX) == is_over
