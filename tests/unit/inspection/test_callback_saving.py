"""What the callback has on the disk while its experiment goes on. Tune's loop and the looks are literal."""

import errno
import os
import signal
import tempfile
import warnings
from types import SimpleNamespace

import pytest

from placement_checks import api
from placement_checks.errors import UsageError
from placement_checks.evidence import files, writing
from tests.fronts.stand_ins import cluster_of
from tests.unit.inspection.looks import Looks, Raylet
from tests.unit.inspection.test_experiment import TunesTrial
from tests.waiting import wait_for

pytestmark = pytest.mark.torch


class Tuning:
    def __init__(self, callback, node, folder):
        self.callback, self.node, self.trials = callback, node, []
        self.file = folder / "placement-checks" / files.FILE_NAME
        local = SimpleNamespace(type_name="local")
        self.storage = SimpleNamespace(storage_filesystem=local, experiment_fs_path=folder)
        callback.setup()

    def start(self, slot, **fields):
        request = SimpleNamespace(head_bundle_is_empty=False, bundles=[{"CPU": 1, "GPU": 1}])
        trial = TunesTrial(trial_id=f"id{slot}", name=f"trial{slot}", status="RUNNING", storage=self.storage)
        trial.placement_group_factory, trial.evaluated_params, trial.config = request, {}, {}
        trial.actor = f"actor {self.node.node.id} {100 + slot}"
        self.trials.append(trial)
        self.callback.on_step_begin(0, self.trials)
        self.callback.on_trial_start(0, self.trials, trial)
        with self.callback._observer._lock:  # so that no look finds the node half changed
            self.node.actor(100 + slot, slot, **fields)
        self.callback.on_trial_result(0, self.trials, trial, {})
        return trial

    def end(self, trial, status):
        trial.status = status
        self.callback.on_step_end(0, self.trials)

    def await_saved(self, condition):
        wait_for(lambda: self.file.exists() and condition(files.load(self.file)))
        return api.check_evidence(self.file).result


@pytest.fixture
def tuning(monkeypatch, tmp_path):
    from placement_checks import callback

    node, context = Raylet(), SimpleNamespace(gcs_address="head", get_job_id=lambda: "01")
    monkeypatch.setattr(callback, "ray", SimpleNamespace(get_runtime_context=lambda: context, is_initialized=lambda: 1))
    monkeypatch.setattr(callback, "InspectedCluster", lambda *_: cluster_of(Looks(node)))
    monkeypatch.setattr("placement_checks.inspection.series.INTERVAL", 0.02)
    monkeypatch.setattr(callback.books, "actor_of", lambda trial: trial.actor)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tuning = Tuning(callback.PlacementCallback(), node, tmp_path / "experiment")
    yield tuning
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tuning.callback.on_experiment_end(tuning.trials)


def test_a_sound_experiment_is_saved_as_it_goes_and_passes_only_at_its_end(tuning):
    handlers = list(map(signal.getsignal, signal.Signals))
    trial = tuning.start(0)
    assert tuning.await_saved(lambda evidence: evidence.contexts).verdict == "inconclusive"
    tuning.end(trial, "TERMINATED")
    assert tuning.await_saved(lambda evidence: evidence.holders[0].status == "completed").verdict == "inconclusive"
    assert list(map(signal.getsignal, signal.Signals)) == handlers
    tuning.callback.on_experiment_end(tuning.trials)
    assert (tuning.callback.evidence, api.check_evidence(tuning.file).result.verdict) == (tuning.file, "pass")


def test_a_trial_that_failed_is_on_the_disk_before_the_end_and_a_running_one_is_not_blamed(tuning):
    failing, _ = tuning.start(0), tuning.start(1)
    tuning.end(failing, "ERROR")
    [failed] = tuning.await_saved(lambda evidence: evidence.holders[0].status == "failed").failed
    assert (failed.name, [finding.holders for finding in failed.findings]) == ("completed", [("trial0",)])


@pytest.mark.parametrize("has_spare", [True, False])
def test_a_full_disk_takes_nothing_and_raises_nothing(tuning, monkeypatch, tmp_path, has_spare):
    trial, flush = tuning.start(0), writing.flush
    tuning.await_saved(lambda evidence: evidence.contexts)

    def flush_to_full_disk(file):
        if not has_spare or "experiment" in os.readlink(f"/proc/self/fd/{file.fileno()}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(file)

    monkeypatch.setattr(writing, "flush", flush_to_full_disk)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tuning.end(trial, "TERMINATED")
        tuning.callback.on_experiment_end(tuning.trials)
    [warning] = said
    assert ("No space left" in str(warning.message), tuning.callback.result.verdict) == (True, "pass")
    assert tuning.await_saved(lambda evidence: evidence.contexts).verdict == "inconclusive"
    if has_spare:
        assert tuning.callback.evidence.parents[1] == tmp_path
        assert api.check_evidence(tuning.callback.evidence).result.verdict == "pass"


def test_remote_storage_gets_the_final_verdict_beside_an_earlier_runs(tuning, tmp_path):
    from pyarrow import fs

    (earlier := tmp_path / "bucket/sweep/placement-checks").mkdir(parents=True)
    (tmp_path / "staging").mkdir()
    tuning.storage.storage_filesystem = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())
    tuning.storage.experiment_fs_path = "sweep"
    tuning.storage.experiment_driver_staging_path = tmp_path / "staging/driver_artifacts"
    tuning.end(tuning.start(0), "TERMINATED")
    tuning.callback.on_experiment_end(tuning.trials)
    [uploaded] = (tmp_path / "bucket").rglob(files.FILE_NAME)
    assert (api.check_evidence(uploaded).result.verdict, uploaded.parent == earlier) == ("pass", False)


def test_a_bad_folder_is_refused_before_the_experiment(tmp_path):
    from placement_checks import PlacementCallback

    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot be written there"):
        PlacementCallback(out=tmp_path / "file")


def test_an_error_of_its_own_is_saved_on_the_way_without_the_secrets_of_a_config(tuning, monkeypatch):
    secret, observer = "correct-horse-battery-staple", tuning.callback._observer
    trial = tuning.start(0)
    trial.config = {"api_key": secret}
    tuning.callback.on_trial_start(0, tuning.trials, trial)
    monkeypatch.setattr(observer._series, "look", lambda **_: int(secret))
    tuning.callback.on_trial_complete(0, tuning.trials, trial)
    outcome = observer.so_far().outcome
    assert (outcome.kind, "ValueError" in outcome.message, secret in outcome.message) == ("broken", True, False)
