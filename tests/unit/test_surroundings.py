import json
import shlex
import socket

import pytest

from placement_checks import watching
from placement_checks.errors import UsageError
from placement_checks.ray_internals.conventions import JOB_CONFIG_VARIABLE
from placement_checks.run.cluster import surroundings

NOSET = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv(JOB_CONFIG_VARIABLE, raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))


def to_join(address, may_follow_script=False):
    return surroundings.cluster_to_join(address, may_follow_script=may_follow_script)


def test_a_rehearsal_joins_a_cluster_unasked_only_as_a_submitted_job(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert to_join(None) is None
    monkeypatch.setenv(JOB_CONFIG_VARIABLE, "{}")
    assert list(map(to_join, (None, "other:1", "local"))) == ["head:6379", "other:1", None]
    with pytest.raises(UsageError, match="empty"):
        to_join(" ")


@pytest.mark.parametrize("named_by", ["RAY_ADDRESS", "ray start", "both"])
def test_a_job_is_followed_to_the_cluster_that_it_would_join_while_that_answers(monkeypatch, tmp_path, named_by):
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        if named_by != "ray start":
            monkeypatch.setenv("RAY_ADDRESS", address if named_by == "RAY_ADDRESS" else "auto")
        if named_by != "RAY_ADDRESS":
            (tmp_path / "ray").mkdir()
            (tmp_path / "ray" / "ray_current_cluster").write_text(address)
        assert (to_join(None, True), to_join(None, False), to_join("local", True)) == (address, None, None)
    assert to_join(None, True) is None


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_an_address_that_is_no_gcs_is_left_to_the_job(monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert to_join(None, True) is None


def test_a_private_ray_knows_what_it_stands_in_for(monkeypatch, tmp_path):
    assert surroundings.cluster_passed_over(is_script=True) is None
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text("started:6379")
    assert "started:6379" in surroundings.cluster_passed_over(is_script=True)
    assert surroundings.cluster_passed_over(is_script=False) is None
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert "head:6379" in surroundings.cluster_passed_over(is_script=False)


def test_the_users_own_noset_is_not_the_supervisors(monkeypatch):
    assert not surroundings.is_set_by_job_supervisor(NOSET)
    monkeypatch.setenv(JOB_CONFIG_VARIABLE, json.dumps({"runtime_env": {}}))
    assert surroundings.is_set_by_job_supervisor(NOSET)
    monkeypatch.setenv(JOB_CONFIG_VARIABLE, json.dumps({"runtime_env": {"env_vars": {NOSET: "1"}}}))
    assert not surroundings.is_set_by_job_supervisor(NOSET)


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
