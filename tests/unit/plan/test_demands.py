import pytest

from placement_checks import scenario
from placement_checks.errors import UsageError
from placement_checks.plan.demands import RenamedKeysError
from placement_checks.workloads import workload_of

pytestmark = [pytest.mark.torch, pytest.mark.compat]


@pytest.fixture
def demands(tmp_path):
    (tmp_path / "own.py").write_text("class Thing: ...")

    def of(**workload):
        return (
            workload_of(scenario.from_mapping({"gpus": 2, **workload}, folder=tmp_path, name="case")).request().demands
        )

    return of


@pytest.fixture
def ppo(demands):
    return lambda config, **more: demands(tune={"run": "PPO", "config": {"env": "CartPole-v1", **config}, **more})


def gpus_and_counts(found):
    return sorted((sum(bundle.get("GPU", 0) for bundle in each.bundles), each.count) for each in found)


def test_actors_ask_by_name(demands):
    found = demands(actors={"heavy": {"num_gpus": 1}, "light": {"num_gpus": 0.25, "count": 4}})
    assert [each.label for each in found] == ["heavy", "light"]
    assert gpus_and_counts(found) == [(0.25, 4), (1, 1)]


def test_written_resources_hold_for_every_trial(demands):
    grid = {"lr": {"grid_search": [1, 2, 3]}}
    found = demands(tune={"run": "own.py:Thing", "resources_per_trial": {"gpu": 1}, "config": grid, "num_samples": 2})
    assert gpus_and_counts(found) == [(1, 6)]


def test_without_resources_only_the_built_in_is_known(demands):
    assert demands(tune={"run": "hold_gpu"})[0].bundles == ({"CPU": 1},)
    assert demands(tune={"run": "own.py:Thing"}) is None


def test_rllib_gives_the_bundles_whatever_else_is_searched(ppo):
    config = {"num_gpus_per_learner": 1, "num_env_runners": 2, "lr": {"loguniform": [1e-4, 1e-2]}}
    [found] = ppo({**config, "gamma": {"grid_search": [0.9, 0.99]}})
    assert ([bundle.get("GPU", 0) for bundle in found.bundles], found.count) == ([1, 0, 0], 2)


def test_a_grid_over_resources_gives_a_demand_for_each_kind(ppo):
    config = {"num_gpus_per_learner": {"grid_search": [0.5, 1, 1]}, "lr": {"grid_search": [0.1, 0.2]}}
    assert gpus_and_counts(ppo(config, num_samples=2)) == [(0.5, 4), (1, 8)]


def test_sampled_resources_are_not_known_beforehand(ppo):
    assert ppo({"num_env_runners": {"randint": [1, 4]}}) is None


def test_the_users_classes_are_not_imported_and_hide_no_request(ppo):
    evaluation = {"env": "own.py:Thing", "num_gpus_per_env_runner": 0.5}
    config = {"env": "own.py:Thing", "callbacks": "own.py:Thing", "evaluation_config": evaluation}
    assert gpus_and_counts(ppo({**config, "evaluation_num_env_runners": 2, "evaluation_interval": 1})) == [(1, 1)]


def test_a_renamed_gpu_key_is_named(ppo):
    with pytest.raises(RenamedKeysError, match="num_gpus_per_worker to num_gpus_per_env_runner"):
        ppo({"num_gpus_per_worker": 0})


@pytest.mark.parametrize("more", [{}, {"num_env_runners": {"randint": [1, 4]}}], ids=["fixed", "sampled"])
def test_any_other_refusal_is_a_usage_error_in_rllibs_words(ppo, more):
    with pytest.raises(UsageError, match=r"PPO refuses the config: .*num_envs_per_env_runner") as refusal:
        ppo({"num_envs_per_worker": 2, **more})
    assert not isinstance(refusal.value, RenamedKeysError)
