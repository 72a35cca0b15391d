"""What a config asks for, held against the installed RLlib."""

import itertools
from types import SimpleNamespace

import pytest

from placement_checks.evidence.model import Ask
from placement_checks.plan import rllib

pytestmark = [pytest.mark.torch, pytest.mark.compat]

OLD_STACK = {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False}


def asks(**config):
    return rllib.asks(rllib.algorithm("PPO"), {"env": "CartPole-v1", **config})


@pytest.mark.parametrize(
    ("name", "stack"),
    [(name, {}) for name in ("PPO", "IMPALA", "APPO", "DQN", "SAC")]
    + [(name, OLD_STACK) for name in ("PPO", "IMPALA", "APPO")],  # the others need more keys on that stack
)
def test_the_asks_that_are_read_add_up_to_rllibs_bundles(name, stack):
    algorithm = rllib.algorithm(name)
    learners = [{"num_gpus": 0.5}, {"num_gpus_per_learner": 0.5}, {"num_gpus_per_learner": 1, "num_learners": 2}]
    runners = [{}, {"num_env_runners": 3, "num_gpus_per_env_runner": 0.25}]
    evaluation = [
        {},
        {"evaluation_num_env_runners": 2},
        {"evaluation_num_env_runners": 2, "evaluation_interval": 1},
        {"evaluation_num_env_runners": 1, "evaluation_config": {"num_gpus_per_env_runner": 0.125}},
    ]
    for parts in itertools.product(learners, runners, evaluation):
        config = {"env": "CartPole-v1", **stack, **parts[0], **parts[1], **parts[2]}
        if stack and config.get("num_learners"):
            del config["num_learners"]
        booked = sum(bundle.get("GPU", 0) for bundle in algorithm.default_resource_request(config).bundles)
        assert sum(ask.gpus for ask in rllib.asks(algorithm, config) if ask.fate == "read") == booked, config


def test_each_stack_ignores_the_others_key():
    assert asks(num_gpus=1) == (Ask(key="num_gpus", gpus=1, fate="ignored", instead="num_gpus_per_learner"),)
    assert asks(num_gpus_per_learner=1, **OLD_STACK) == (
        Ask(key="num_gpus_per_learner", gpus=1, fate="ignored", instead="num_gpus"),
    )


@pytest.mark.parametrize("name", ["IMPALA", "APPO"])
def test_an_algorithms_default_for_the_ignored_key_is_no_request(name):
    assert rllib.asks(rllib.algorithm(name), {"num_gpus_per_learner": 0.5}) == (
        Ask(key="num_gpus_per_learner", gpus=0.5),
    )


def test_a_config_may_say_the_same_to_both_stacks():
    assert asks(num_gpus=1, num_gpus_per_learner=1) == (Ask(key="num_gpus_per_learner", gpus=1),)
    assert asks(num_gpus=1, num_gpus_per_learner=1, **OLD_STACK) == (Ask(key="num_gpus", gpus=1),)


def test_no_gpu_is_asked_for_by_default_or_with_fake_ones():
    assert asks() == asks(num_gpus=2, _fake_gpus=True, **OLD_STACK) == ()


@pytest.mark.parametrize(
    ("more", "is_lost"),
    [
        ({}, True),
        ({"num_gpus_per_learner": 1}, True),
        (OLD_STACK, True),
        ({**OLD_STACK, "num_gpus": 1}, False),
    ],
)
def test_a_gpu_for_env_runners_is_lost_without_remote_ones_unless_the_local_one_has_its_own(more, is_lost):
    lost = Ask(key="num_gpus_per_env_runner", gpus=1, fate="ignored", instead="num_env_runners")
    assert (lost in asks(num_env_runners=0, num_gpus_per_env_runner=1, **more)) == is_lost


def test_the_new_stacks_local_env_runner_is_on_the_cpu_whatever_the_keys_say():
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    config = {"env": "CartPole-v1", "num_env_runners": 0, "num_gpus_per_env_runner": 1, "num_gpus_per_learner": 1}
    settings = rllib.algorithm("PPO").get_default_config().update_from_dict(config)
    runner = SingleAgentEnvRunner(config=settings, worker_index=0)
    assert {parameter.device.type for parameter in runner.module.parameters()} == {"cpu"}


@pytest.mark.parametrize("num_gpus", [0, 1])
def test_the_old_stacks_local_env_runner_reads_only_num_gpus(num_gpus):
    from ray.rllib.policy.policy import Policy

    policy = SimpleNamespace(config={"worker_index": 0, "num_gpus": num_gpus, "num_gpus_per_env_runner": 0.5})
    assert Policy._get_num_gpus_for_policy(policy) == num_gpus


def test_a_gpu_for_evaluation_is_lost_without_remote_runners_only_if_it_was_asked_for_there():
    assert asks(evaluation_interval=1, evaluation_config={"num_gpus_per_env_runner": 1}) == (
        Ask(key="num_gpus_per_env_runner (evaluation)", gpus=1, fate="ignored", instead="evaluation_num_env_runners"),
    )
    assert {ask.fate for ask in asks(evaluation_interval=1, num_gpus_per_env_runner=0.5)} == {"read"}


def test_offline_training_has_env_runners_only_for_evaluation():
    config = {"input": "episodes/", "num_gpus_per_env_runner": 0.5, "evaluation_num_env_runners": 2}
    assert rllib.asks(rllib.algorithm("BC"), config) == (Ask(key="num_gpus_per_env_runner (evaluation)", gpus=1),)


def test_a_misspelt_gpu_key_gets_the_nearest():
    assert asks(num_gpu_per_learner=1) == (
        Ask(key="num_gpu_per_learner", gpus=1, fate="unknown", instead="num_gpus_per_learner"),
    )


def test_a_subclass_may_have_gpu_keys_of_its_own():
    class Own(rllib.algorithm("PPO")):
        pass

    assert rllib.is_algorithm(Own)
    assert rllib.asks(Own, {"gpus_for_rendering": 1}) == ()


def test_a_trainable_that_makes_its_own_request_is_not_left_to_rllib():
    class Own(rllib.algorithm("PPO")):
        @classmethod
        def default_resource_request(cls, config): ...

    assert not any(map(rllib.is_algorithm, (Own, print, None)))


@pytest.mark.parametrize("key", ["num_gpus_per_worker", "num_gpus_per_learner_worker"])
def test_rllib_refuses_each_renamed_key_and_has_its_successor(key):
    [ask] = rllib.renamed_keys({key: 0.5, "lr": 0.1})
    assert (ask.key, ask.gpus, ask.fate) == (key, 0.5, "renamed")
    assert asks(**{ask.instead: 0.5})[0].fate == "read"
    with pytest.raises(ValueError, match=ask.instead):
        rllib.algorithm("PPO").default_resource_request({key: 0.5})
