import importlib.util

import pytest

from placement_checks.errors import UsageError
from placement_checks.report import plan
from placement_checks.scenario import from_mapping
from placement_checks.scenario.values.resources import returned_bundle

OPTUNA = "metric: loss, mode: min, config: {lr: {uniform: [0, 1]}}, search_alg: "


def written(keys):
    return f"gpus: 1\ntune: {{run: hold_gpu, {keys}}}"


@pytest.mark.parametrize(
    "keys",
    [
        "config: {a: {quniform: [0, 0.5, 0.1]}, b: {qrandint: [1, 9]}, c: {randn: [0, 1]}, d: {lograndint: [1, 9]}}",
        "config: {a: {sample_from: 'user.py:train'}, b: [{sample_from: 'pkg.module:draw'}]}",
        "resources_per_trial: 'user.py:train'",
        OPTUNA + "{name: OptunaSearch, seed: 1, points_to_evaluate: [{lr: 0.5}]}",
        "config: {a: {grid_search: [1, 2]}}, search_alg: {name: random, random_state: 1}",
    ],
)
def test_a_scenario_survives_its_document(load_one, keys):
    scenario = load_one(written(keys))
    assert from_mapping(scenario.as_document(), folder=scenario.folder, name="s") == scenario


def test_functions_are_among_the_code_that_a_scenario_names(load_one):
    scenario = load_one(written("resources_per_trial: 'user.py:train', config: {a: {sample_from: 'user.py:train'}}"))
    assert {("tune", "resources_per_trial"), ("tune", "config", "a", "sample_from")} <= scenario.targets.keys()
    assert "known only at launch" in plan.render(plan.preview(scenario))  # importing user.py would raise


@pytest.mark.parametrize("config", ["{randn: [1, 2]}", "{a: {sample_from: tail, size: 2}}", "{a: {rand: [1]}}"])
def test_keys_of_the_users_own_stay_data(load_one, config):
    spec = load_one(written(f"config: {config}")).tune
    assert (spec.config_targets, spec.trial_count) == ({}, 1)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("config: {a: {quniform: [0, 1]}}", "three unquoted numbers, [lower, upper, q]"),
        ("config: {a: {qloguniform: [0, 1, 0.1]}}", "not exponents"),
        ("config: {a: {qrandint: [1, 3, 5]}}", "no multiple"),
        ("config: {a: {lograndint: [1, 2.5]}}", "whole numbers"),
        ("config: {a: {qrandn: [0, 1, 0]}}", "q must be above zero"),
        ("config: {a: {randn: [0, -1]}}", "sd must be above zero"),
        ("config: {a: {tune.qrandn: [0, 1, 1]}}", "did you mean 'qrandn'"),
        ("config: {a: {sample_from: 'lambda spec: 1'}}", "a function as file.py:name"),
        ("config: {a: {sample_from: 'user.py:gone'}}", "gone"),
        ("resources_per_trial: 'user.py:gone'", "gone"),
        ("resources_per_trial: user.py", "names no function"),
        ("resources_per_trial: hold_gpu", "a function as file.py:name"),
        (OPTUNA + "optuma", "did you mean 'optuna'"),
        (OPTUNA + "{name: optuna, sed: 1}", "did you mean 'seed'"),
        (OPTUNA + "{name: optuna, sampler: TPE}", "`script:`"),
        (OPTUNA + "nevergrad", "`script:`"),
        (OPTUNA + "{name: optuna, mode: max}", "both here and beside"),
        (OPTUNA.replace("uniform", "grid_search") + "optuna", "takes no grid_search"),
        ("metric: loss, mode: min, search_alg: optuna", "nothing to search"),
        ("config: {lr: {uniform: [0, 1]}}, search_alg: optuna", "needs `metric` and `mode`"),
        ("callbacks: [a]", "`script:`"),
    ],
)
def test_what_is_refused(problems, keys, cause):
    [problem] = problems(written(keys))
    assert cause in problem


def test_a_missing_library_is_named_before_launch(load_one, monkeypatch):
    scenario = load_one(written(OPTUNA + "optuna"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match="pip install optuna"):
        plan.preview(scenario)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"num_gpus": 1}, "did you mean 'GPU'"), ({"gpu": "1"}, "an amount"), ([{}], "a dict"), ({"gpu": 0}, "nothing")],
)
def test_what_a_function_of_the_config_must_not_return(asked, cause):
    with pytest.raises(ValueError, match=cause):
        returned_bundle(asked)
