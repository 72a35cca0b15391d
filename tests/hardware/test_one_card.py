"""What one real card can show of trials' lives. The integration tests ask the same of the simulator."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from placement_checks import api
from placement_checks.gpu import inventory
from placement_checks.units import MIB
from tests.integration.observed import WORKLOADS, Observed, endings

pytestmark = [pytest.mark.ray, pytest.mark.hardware]

USE = ("uses_assigned_device", "reserved_gpus_used", "released")
SMALL_PPO = "env: CartPole-v1, minibatch_size: 64, num_epochs: 1"


@pytest.fixture(scope="module")
def share():
    """About 2 GiB of the smallest card, as a fraction that Ray takes."""
    return round(2048 * MIB / min(card.memory for card in inventory.take(os.environ).cards), 3)


def test_trials_that_take_the_card_in_turn_do_not_collide(on_card):
    run = on_card("""
        gpus: 1
        tune: {run: hold_gpu, resources_per_trial: {cpu: 1, gpu: 1}, num_samples: 4}
    """)
    run.assert_passed(*USE)
    assert [run.user_roles(holder) for holder in run.holders] == [["trainable"]] * 4


def test_reused_actors_keep_their_contexts_without_blame(on_card):
    run = on_card("""
        gpus: 1
        tune:
          run: workloads/lives.py:Climber
          resources_per_trial: {cpu: 1, gpu: 1/2}
          reuse_actors: true
          stop: {training_iteration: 2}
          config: {pace: {grid_search: [1, 2, 3, 4, 5, 6]}}
    """)
    run.assert_passed(*USE, "within_capacity")
    assert len({holder.attempts[-1].root for holder in run.holders}) < 6


def test_killed_and_retried_trials_release_the_card(on_card):
    run = on_card("""
        gpus: 1
        tune:
          run: workloads/lives.py:Unlucky
          resources_per_trial: {cpu: 1, gpu: 1}
          max_failures: 1
          config: {fate: {grid_search: [raises once, dies in set-up once]}}
    """)
    run.assert_passed(*USE)
    assert [endings(holder) for holder in run.holders] == [["failed", "completed"]] * 2


def test_forked_data_loader_children_are_not_taken_for_users(on_card):
    run = on_card("""
        gpus: 1
        tune: {run: workloads/children.py:load_data, resources_per_trial: {cpu: 1, gpu: 1/2}, num_samples: 2}
    """)
    run.assert_passed(*USE, "no_unreserved_use")
    assert [run.user_roles(holder) for holder in run.holders] == [["trainable"]] * 2


def test_a_brief_touch_is_seen_in_every_kind_of_process(on_card):
    run = on_card("""
        gpus: 1
        env: {RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO: "0"}
        tune:
          run: workloads/children.py:by_behaviour
          resources_per_trial: {cpu: 1}
          config: {behaviour: {grid_search: [brief_task, brief_actor, brief_subprocess, brief_fork]}}
    """)
    run.assert_only(no_unreserved_use="zero_gpu_worker_sees_all")
    roles = ["touch", "Stage", "child of trainable", "child of trainable"]
    assert [run.user_roles(holder) for holder in run.holders] == [[role] for role in roles]


@pytest.mark.parametrize(
    ("config", "role"),
    [
        ("num_gpus_per_learner: 1, train_batch_size_per_learner: 128", "trainable"),
        ("num_gpus_per_learner: 1, train_batch_size_per_learner: 128, num_learners: 1", "learner"),
        (
            "num_gpus: 1, train_batch_size: 128, "
            "enable_rl_module_and_learner: false, enable_env_runner_and_connector_v2: false",
            "trainable",
        ),
    ],
    ids=["new stack", "remote learner", "old stack"],
)
@pytest.mark.beyond_stubs("RLlib needs kernels' results")
def test_ppo_trains_on_its_card_and_its_env_runners_stay_off(on_card, config, role):
    run = on_card(f"""
        gpus: 1
        tune: {{run: PPO, stop: {{training_iteration: 1}}, config: {{{SMALL_PPO}, num_env_runners: 2, {config}}}}}
    """)
    run.assert_passed(*USE, "request_honoured", "no_unreserved_use")
    assert run.user_roles(run.holders[0]) == [role]


def test_the_cap_keeps_a_trial_within_its_share_context_included(on_card, share):
    run = on_card(f"""
        gpus: 1
        tune:
          run: workloads/remedies.py:allocate_under_cap
          resources_per_trial: {{cpu: 1, gpu: {share}}}
          config: {{excess: {{grid_search: [-8, 8]}}}}
        expect: {{memory_within_share: true}}
    """)
    run.assert_only(completed="out_of_memory")
    assert [holder.status for holder in run.holders] == ["completed", "failed"]


@pytest.mark.beyond_stubs("RLlib needs kernels' results")
def test_the_default_headroom_covers_the_kernels_that_ppo_loads_later(on_card, share):
    run = on_card(
        f"""
        gpus: 1
        tune:
          run: PPO
          stop: {{training_iteration: 1}}
          config:
            {{{SMALL_PPO}, train_batch_size_per_learner: 128, num_env_runners: 0, num_gpus_per_learner: {share},
             callbacks: "user_code.py:FillTheCap"}}
        expect: {{memory_within_share: true}}
        """,
        """
        import torch
        from ray.rllib.callbacks.callbacks import RLlibCallback

        from placement_checks import cap_memory_to_share

        class FillTheCap(RLlibCallback):
            def on_algorithm_init(self, **_):
                self.allowed = cap_memory_to_share()

            def on_train_result(self, **_):
                size = self.allowed - torch.cuda.memory_reserved() - 2 * 2**20
                self.block = torch.empty(size, dtype=torch.uint8, device="cuda")
        """,
    )
    run.assert_passed(*USE, "memory_within_share")


@pytest.mark.beyond_stubs("they have no NCCL")
def test_a_ray_train_worker_is_seen_on_its_card(on_card):
    run = on_card(
        """
        gpus: 1
        script: user_code.py
        """,
        """
        import tempfile

        import ray.train.torch
        import torch

        def loop():
            torch.distributed.all_reduce(torch.ones(8, device=ray.train.torch.get_device()))

        with tempfile.TemporaryDirectory() as results:
            ray.train.torch.TorchTrainer(
                loop,
                scaling_config=ray.train.ScalingConfig(num_workers=1, use_gpu=True),
                run_config=ray.train.RunConfig(storage_path=results),
            ).fit()
        """,
    )
    run.assert_passed(*USE, "no_unreserved_use")


def test_memory_past_the_share_is_found_and_told_apart_from_the_context(on_card, share):
    run = on_card(
        f"""
        gpus: 1
        actors: {{greedy: {{run: user_code.py:allocate, num_gpus: {share}}}}}
        expect: {{memory_within_share: true, max_context_overhead: 16MiB}}
        """,
        """
        import torch

        kept = []

        def allocate():
            kept.append(torch.zeros(2200 * 2**20, dtype=torch.uint8, device="cuda"))
        """,
    )
    run.assert_only(memory_within_share="share_is_no_limit", max_context_overhead="context_per_process")
    [row] = run.findings("max_context_overhead")[0].rows
    assert row.memory - row.overhead == 2200 * MIB


def test_a_pinned_actor_is_on_its_card(on_card):
    card = inventory.take(os.environ).visible(os.environ.get("CUDA_VISIBLE_DEVICES"), None)
    if len(card) > 1:
        pytest.skip("the lease may give any of several cards")
    run = on_card(f"""
        gpus: 1
        actors: {{pinned: {{num_gpus: 1/2, count: 2, pin: {{uuid: {card[0]}}}}}}}
        expect: {{on_device: {{pinned: {{uuid: {card[0]}}}}}, together: [pinned]}}
    """)
    run.assert_passed(*USE, "on_device", "together")


@pytest.mark.parametrize(("options", "status"), [("num_gpus=1", 0), ("num_gpus=0", 1)])
def test_a_watched_script_in_a_pid_namespace_gets_its_verdict(tmp_path, options, status):
    """As in a container, where NVML may list the host's PIDs."""
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot create a PID namespace")
    script = f"import ray, children; ray.get(ray.remote({options})(children.touch).remote())"
    command = [sys.executable, "-c", "from placement_checks.cli import main; main()", "watch", "--gpus=real", "--json"]
    search_path = os.pathsep.join(filter(None, [str(WORKLOADS), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [*unshare, *command, "--timeout=3m", "--", sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": search_path, "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=400,
    )
    [result] = json.loads(done.stdout)["results"]
    failed = [check["name"] for check in result["checks"] if check["verdict"] == "fail"]
    assert (done.returncode, failed) == (status, ["no_unreserved_use"] * status), result["message"]


def test_steps_put_actors_in_their_bundles(on_card):
    run = on_card("""
        gpus: 1
        placement_groups:
          pool: {bundles: [{GPU: 0.5}, {GPU: 0.5}]}
        actors:
          first: {num_gpus: 0.5, group: pool, bundle: 0, run: hold_context}
          second: {num_gpus: 0.5, group: pool, bundle: 1, run: hold_context}
        steps: [{start: first}, {start: second}]
    """)
    run.assert_passed(*USE, "within_capacity")


def test_fail_fast_ends_a_run_at_its_first_finding(write_scenario, tmp_path):
    [scenario] = api.load_scenarios(
        write_scenario(
            """
            gpus: 1
            timeout: 3m
            env: {RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO: "0"}
            script: user_code.py
            """,
            """
            import signal

            import ray

            @ray.remote
            def stay():
                import torch

                kept = torch.ones(8, device="cuda")
                signal.pause()

            ray.get(stay.remote())
            """,
        )
    )
    run = Observed(api.run_scenario(scenario, out=tmp_path, gpus="real", fail_fast=True))
    assert run.evidence.outcome.kind == "ongoing"
    assert [check.name for check in run.result.failed] == ["no_unreserved_use"]
