"""Whatever Tune does with a trial, its processes stay its own and raise no false alarm."""

import pytest

from tests.integration.observed import endings

pytestmark = pytest.mark.ray


def test_reused_actors_serve_trials_in_turn_with_every_sampling_form(observe):
    run = observe("""
        gpus: 2
        tune:
          run: workloads/lives.py:Climber
          resources_per_trial: {cpu: 1, gpu: 1}
          reuse_actors: true
          num_samples: 3
          stop: {training_iteration: 2}
          config:
            pace: {grid_search: [1, 2]}
            optimiser: {choice: [adam, sgd]}
            nested: {lr: {loguniform: [1e-4, 1e-2]}, momentum: {uniform: [0.5, 0.9]}, layers: {randint: [2, 5]}}
    """)
    run.assert_passed("distinct_devices", "reserved_gpus_used", "released")
    assert [holder.status for holder in run.holders] == ["completed"] * 6
    # Tune may give up a trial's own actor, already set up, for one that has just come free. The trial then has two.
    assert all(set(run.user_roles(holder)) == {"trainable"} for holder in run.holders)
    assert len({holder.attempts[-1].root for holder in run.holders}) < 6
    configs = {config["nested"]["lr"]: config for config in run.notes("configs")}.values()
    assert sorted(config["pace"] for config in configs) == [1, 1, 1, 2, 2, 2]
    for config in configs:
        assert config["optimiser"] in ("adam", "sgd")
        assert 1e-4 <= config["nested"]["lr"] <= 1e-2
        assert 0.5 <= config["nested"]["momentum"] <= 0.9
        assert config["nested"]["layers"] in (2, 3, 4)


def test_a_trial_that_asha_stops_early_ends_well(observe):
    # The third trial must wait for a card, so by its first result a better one has been recorded.
    run = observe("""
        gpus: 2
        tune:
          run: workloads/lives.py:climb
          resources_per_trial: {cpu: 1, gpu: 1}
          metric: height
          mode: max
          scheduler: {name: ASHA, max_t: 8, grace_period: 1, reduction_factor: 2}
          config: {pace: {grid_search: [3, 2, 1]}}
    """)
    run.assert_passed("distinct_devices", "reserved_gpus_used", "released")
    assert [endings(holder) for holder in run.holders] == [["completed"]] * 3
    assert max(run.notes("steps at 1")) < 8 <= max(run.notes("steps at 3"))


@pytest.mark.slow
def test_each_resume_under_pbt_is_an_attempt_of_its_own(observe):
    run = observe("""
        gpus: 2
        tune:
          run: workloads/lives.py:Climber
          resources_per_trial: {cpu: 1, gpu: 1}
          metric: height
          mode: max
          stop: {training_iteration: 3}
          scheduler:
            name: PBT
            time_attr: training_iteration
            perturbation_interval: 2
            synch: true
            hyperparam_mutations: {pace: [1, 2, 3]}
          config: {pace: {grid_search: [1, 2]}}
    """)
    run.assert_passed("distinct_devices", "reserved_gpus_used", "released")
    assert [endings(holder) for holder in run.holders] == [["paused", "completed"]] * 2
    assert [run.user_roles(holder) for holder in run.holders] == [["trainable"] * 2] * 2


@pytest.mark.slow
def test_retries_and_deaths_in_set_up_blame_only_the_trial_that_never_recovers(observe):
    run = observe("""
        gpus: 2
        tune:
          run: workloads/lives.py:Unlucky
          resources_per_trial: {cpu: 1, gpu: 1}
          max_failures: 1
          config: {fate: {grid_search: [raises once, dies in set-up once, never sets up]}}
    """)
    run.assert_only(completed="workload_error")
    raised, died, hopeless = run.holders
    assert endings(raised) == endings(died) == ["failed", "completed"]
    assert endings(hopeless) == ["failed", "failed"]
    assert raised.attempts[0].error == "ArithmeticError: the loss is NaN"
    assert hopeless.error == "FileNotFoundError: no data set"
    assert [finding.holders for finding in run.findings("completed")] == [(hopeless.name,)]
    assert run.user_roles(hopeless) == ["trainable"] * 2


def test_a_trial_that_tune_cuts_off_is_not_blamed_for_its_idle_gpu(observe):
    run = observe("""
        gpus: 1
        tune:
          run: workloads/children.py:fail_or_hang
          resources_per_trial: {cpu: 1, gpu: 1/2}
          fail_fast: true
          config: {fails: {grid_search: [true, false]}}
    """)
    assert [check.name for check in run.result.checks if check.verdict == "fail"] == ["completed"]
    doubts = [(finding.cause, finding.holders) for finding in run.findings("reserved_gpus_used")]
    assert doubts == [("ended_too_soon", (run.holders[1].name,))]


def test_of_two_trials_with_two_gpus_only_the_one_that_uses_one_is_blamed(observe):
    run = observe("""
        gpus: 4
        tune:
          run: workloads/own_cards.py:use_some_cards
          resources_per_trial: {cpu: 1, gpu: 2}
          config: {cards: {grid_search: [2, 1]}}
        expect: {distinct_devices: true}
    """)
    run.assert_only(reserved_gpus_used="partly_used")
    assert [len(run.devices(holder)) for holder in run.holders] == [2, 1]
    assert [finding.holders for finding in run.findings("reserved_gpus_used")] == [(run.holders[1].name,)]


def test_code_that_picks_its_own_assigned_cards_needs_no_mask(observe):
    run = observe("""
        gpus: 4
        env: {RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES: "1"}
        tune:
          run: workloads/own_cards.py:pick_own_cards
          resources_per_trial: {cpu: 1, gpu: 2}
          config: {by: {grid_search: [index, mask]}}
    """)
    run.assert_passed("distinct_devices", "uses_assigned_device", "reserved_gpus_used")
    assert sorted(index for holder in run.holders for index in run.devices(holder)) == [0, 1, 2, 3]


def test_a_trial_that_never_ends_fails_at_the_timeout(observe):
    run = observe("""
        gpus: 1
        timeout: 25s
        tune: {run: workloads/children.py:hang, resources_per_trial: {cpu: 1, gpu: 1}}
    """)
    assert (run.evidence.outcome.kind, run.result.exit_status) == ("timeout", 1)
    assert [finding.cause for finding in run.findings("completed")] == ["timed_out"]
    assert [check.name for check in run.result.checks if check.verdict == "fail"] == ["completed"]
    assert [endings(holder) for holder in run.holders] == [["unfinished"]]


def test_code_that_cannot_be_imported_is_a_bad_scenario(observe):
    run = observe(
        """
        gpus: 1
        tune: {run: user_code.py:train, resources_per_trial: {gpu: 1}}
        reproduces: [completed]
        """,
        """
        import a_package_that_is_not_installed

        def train(config): ...
        """,
    )
    assert (run.result.verdict, run.result.exit_status, run.result.reproduced) == ("error", 2, False)
    assert "No module named 'a_package_that_is_not_installed'" in run.result.message
