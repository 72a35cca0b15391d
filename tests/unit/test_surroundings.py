import json
import shlex

import pytest

from placement_checks import watching
from placement_checks.errors import UsageError
from placement_checks.run import surroundings
from placement_checks.run.launch.script import JOB_VARIABLE

NOSET = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv(JOB_VARIABLE, raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))


def test_only_a_submitted_job_joins_a_cluster_unasked(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert surroundings.cluster_to_join(None) is None
    monkeypatch.setenv(JOB_VARIABLE, "{}")
    assert [surroundings.cluster_to_join(it) for it in (None, "other:1", "local")] == ["head:6379", "other:1", None]
    with pytest.raises(UsageError, match="empty"):
        surroundings.cluster_to_join(" ")


def test_a_private_ray_knows_what_it_stands_in_for(monkeypatch, tmp_path):
    assert surroundings.cluster_passed_over(is_script=True) is None
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text("started:6379")
    assert "started:6379" in surroundings.cluster_passed_over(is_script=True)
    assert surroundings.cluster_passed_over(is_script=False) is None
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert "head:6379" in surroundings.cluster_passed_over(is_script=False)


def test_the_users_own_noset_is_not_the_supervisors(monkeypatch):
    assert not surroundings.is_supervisors(NOSET)
    monkeypatch.setenv(JOB_VARIABLE, json.dumps({"runtime_env": {}}))
    assert surroundings.is_supervisors(NOSET)
    monkeypatch.setenv(JOB_VARIABLE, json.dumps({"runtime_env": {"env_vars": {NOSET: "1"}}}))
    assert not surroundings.is_supervisors(NOSET)


@pytest.mark.parametrize(
    ("options", "entrypoint"),
    [
        ("--working-dir . --no-wait", "-- python train.py --name 'a b'"),
        ("--address=http://head:8265", "python train.py"),
    ],
)
def test_watching_a_submission_gives_the_command_that_works(options, entrypoint):
    with pytest.raises(UsageError) as refusal:
        watching.watch(shlex.split(f"env ray job submit {options} {entrypoint}"), timeout="5m", fail_fast=True)
    inside = f"placement-checks watch --timeout=5m --fail-fast -- {entrypoint.removeprefix('-- ')}"
    assert str(refusal.value).endswith(f"  env ray job submit {options} -- {inside}")
