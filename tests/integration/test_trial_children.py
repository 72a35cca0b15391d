"""Every process that a trial starts is seen and counted as that trial's, and no other process is."""

import contextlib
import json
import subprocess
import sys
import threading

import pytest

from placement_checks import startup
from placement_checks.observe.journal.sample_requests import request_sample
from tests.integration.observed import WORKLOADS

pytestmark = pytest.mark.ray


def test_actors_that_share_a_bundle_in_turn_and_tasks_that_leave_the_group(observe):
    run = observe("""
        gpus: 3
        tune:
          run: workloads/children.py:by_behaviour
          resources_per_trial: [{CPU: 1}, {GPU: 1}]
          config: {behaviour: {grid_search: [actors_in_turn, tasks_in_and_out_of_the_group]}}
    """)
    run.assert_passed("within_capacity", "uses_assigned_device", "reserved_gpus_used", "released")
    in_turn, leaving = run.holders
    assert run.user_roles(in_turn) == ["Stage"] * 3
    assert len(run.devices(in_turn)) == 1
    assert run.user_roles(leaving) == ["touch"] * 2
    assert sorted(work.group is None for work in run.work(leaving) if work.kind == "task") == [False, True]
    assert len(run.devices(leaving)) == 2


def test_data_loader_children_under_the_users_own_hook_and_python_path(observe, tmp_path):
    (library := tmp_path / "library").mkdir()
    (library / "own_hook.py").write_text("import board, os\ndef run(): board.note('hooked', os.getpid())")
    run = observe(f"""
        gpus: 2
        runtime_env:
          worker_process_setup_hook: own_hook.run
          env_vars: {{PYTHONPATH: "{library}"}}
        tune:
          run: workloads/children.py:load_data
          resources_per_trial: {{cpu: 1, gpu: 1}}
          num_samples: 2
    """)
    run.assert_passed("distinct_devices", "uses_assigned_device", "no_unreserved_use", "released")
    for holder in run.holders:
        assert run.user_roles(holder) == ["trainable"]
        assert [work.role for work in run.work(holder)].count("child of trainable") >= 2
        assert run.attribution.pid(run.work(holder)[0].process) in run.notes("hooked")


def test_a_touch_of_milliseconds_is_seen_in_every_kind_of_process(observe):
    run = observe(
        f"""
        gpus: 1
        env: {{RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO: "0", PYTHONPATH: "{WORKLOADS}"}}
        tune:
          run: user_code.py:by_behaviour
          resources_per_trial: {{cpu: 1}}
          config: {{behaviour: {{grid_search: [brief_task, brief_actor, brief_subprocess, brief_fork]}}}}
        """,
        """
        from children import by_behaviour, touch

        touch()  # in the driver alone, as the workers import only `children`
        """,
    )
    run.assert_only(no_unreserved_use={"zero_gpu_worker_sees_all", "driver_uses_gpu"})
    roles = ["touch", "Stage", "child of trainable", "child of trainable"]
    assert [run.user_roles(holder) for holder in run.holders] == [[role] for role in roles]
    blamed = {finding.holders: finding.cause for finding in run.findings("no_unreserved_use")}
    assert blamed == {(): "driver_uses_gpu"} | {(it.name,): "zero_gpu_worker_sees_all" for it in run.holders}


@pytest.mark.slow
def test_remote_learners_each_use_their_own_bundle(observe):
    run = observe("""
        gpus: 2
        tune:
          run: PPO
          stop: {training_iteration: 1}
          config:
            env: CartPole-v1
            num_learners: 2
            num_gpus_per_learner: 1
            num_env_runners: 0
            train_batch_size_per_learner: 64
            minibatch_size: 64
            num_epochs: 1
    """)
    run.assert_passed("request_honoured", "uses_assigned_device", "reserved_gpus_used", "no_unreserved_use")
    assert run.users(run.holders[0]) == [("learner", [0]), ("learner", [1])]


@pytest.mark.slow
def test_train_workers_are_their_trials_and_two_ranks_on_one_card_are_found(observe):
    run = observe("""
        gpus: 4
        tune:
          run: workloads/ranks.py:fit
          resources_per_trial: {cpu: 1}
          config: {device: {grid_search: [own, "cuda:0"]}}
    """)
    # Train opens a context on the second rank's own card, which then stays empty.
    run.assert_only(
        distinct_devices="widened_mask", uses_assigned_device="widened_mask", reserved_gpus_used="widened_mask"
    )
    assert len(run.result.faults) == 1
    good, crowded = run.holders
    assert run.user_roles(good) == run.user_roles(crowded) == ["train worker"] * 2
    assert len(run.devices(good)) == 2
    assert {name for check in run.result.checks for it in check.findings for name in it.holders} == {crowded.name}


def test_a_stranger_on_a_reserved_card_is_listed_and_prevents_a_pass(observe, board):
    with _stranger(board) as pids:
        run = observe("""
            gpus: 1
            tune: {run: workloads/children.py:host_a_stranger, resources_per_trial: {cpu: 1, gpu: 1}}
        """)
    doubted = ("uses_assigned_device", "reserved_gpus_used", "no_unreserved_use", "released")
    run.assert_only("inconclusive", **dict.fromkeys(doubted, "unattributed_process"))
    assert [process.pid for process in run.evidence.processes if process.origin == "unknown"] == pids
    assert any(str(pids[0]) in note for note in run.result.notes)
    assert run.user_roles(run.holders[0]) == ["trainable"]


@contextlib.contextmanager
def _stranger(board):
    """A process of the test's own, which visits the run's simulated card once the trial is there."""
    pids, is_over = [], threading.Event()

    def visit():
        while not (notes := list((board / "environment").glob("*"))):
            if is_over.wait(0.05):
                return
        trials = json.loads(notes[0].read_text())
        machine = {name: trials[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH", startup.SIMULATOR_VARIABLE)}
        code = "import sys, children; children.touch(); print(flush=True); sys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], cwd=WORKLOADS, env=machine, **pipes) as process:
            pids.append(process.pid)
            process.stdout.readline()
            request_sample(trials[startup.PROBE_VARIABLE])
        (board / "stranger seen").mkdir()
        (board / "stranger seen" / "note").touch()

    thread = threading.Thread(target=visit)
    thread.start()
    try:
        yield pids
    finally:
        is_over.set()
        thread.join()
