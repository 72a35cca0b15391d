from pathlib import Path

from placement_checks import scenario
from placement_checks.repro.shrink import shrink
from placement_checks.scenario.documents import at
from placement_checks.scenario.sections.search import count_variants

MASK = ("runtime_env", "env_vars", "CUDA_VISIBLE_DEVICES")
GRID = {"lr": {"grid_search": [1, 2, 3]}, "size": {"grid_search": [4, 5]}, "noise": 1, "more": 2}


def trials(document):
    return document["tune"].get("num_samples", 1) * count_variants(document["tune"].get("config"))


def twelve_trials():
    [loaded] = scenario.load(Path(__file__).parents[2] / "integration/repro_cases/twelve-ppo-trials.yaml")
    return loaded.as_document()


def shares_a_card(cut):
    return trials(cut.document) >= 2 and at(cut.document, MASK) == "0"


def test_big_cuts_come_first():
    shrunk = shrink(twelve_trials(), shares_a_card, budget=20, bundles=[{"CPU": 1, "GPU": 1}])
    assert shrunk.document["tune"] == {
        "run": "hold_gpu",
        "resources_per_trial": [{"CPU": 1, "GPU": 1}],
        "num_samples": 2,
    }
    assert shrunk.document["runtime_env"] == {"env_vars": {"CUDA_VISIBLE_DEVICES": "0"}}
    assert "env" not in shrunk.document
    assert (shrunk.runs, shrunk.is_minimal) == (4, True)


def test_the_budget_ends_the_search_with_the_best_so_far():
    shrunk = shrink(twelve_trials(), shares_a_card, budget=1, bundles=[{"GPU": 1}])
    assert (trials(shrunk.document), shrunk.runs, shrunk.is_minimal) == (2, 1, False)


def test_the_value_of_a_grid_that_matters_is_found():
    def needs_the_third_rate(cut):
        rate = at(cut.document, ("tune", "config", "lr"))
        return 3 in (rate["grid_search"] if isinstance(rate, dict) else [rate])

    document = {"gpus": 2, "tune": {"run": "train.py:train", "num_samples": 4, "config": GRID}}
    shrunk = shrink(document, needs_the_third_rate, budget=50)
    assert shrunk.document["tune"] == {"run": "train.py:train", "config": {"lr": 3}}


def test_workers_and_iterations_shrink_but_the_stop_stays():
    document = {"tune": {"run": "PPO", "stop": {"training_iteration": 50}, "config": {"num_env_runners": 8}}}
    shrunk = shrink(document, lambda cut: bool(at(cut.document, ("tune", "config", "num_env_runners"))), budget=50)
    assert shrunk.document["tune"] == {
        "run": "PPO",
        "stop": {"training_iteration": 1},
        "config": {"num_env_runners": 1},
    }


def test_actors_shrink():
    document = {"actors": {"a": {"count": 9, "num_gpus": 1, "run": "x.py:f", "num_cpus": 2}, "b": {"count": 2}}}
    shrunk = shrink(document, lambda cut: (at(cut.document, ("actors", "a", "count")) or 0) >= 3, budget=50)
    assert shrunk.document == {"actors": {"a": {"count": 3, "num_gpus": 1}}}


def test_of_a_script_only_variables_shrink():
    document = {"cpus": 4, "script": {"file": "train.py", "args": ["-v"]}, "env": {"A": "1", "B": "2", "C": "3"}}
    shrunk = shrink(document, lambda cut: at(cut.document, ("env", "B")) is not None, budget=50)
    assert shrunk.document == {**document, "env": {"B": "2"}}


def test_nothing_is_run_twice_or_while_invalid():
    tried = []
    document = twelve_trials()
    shrunk = shrink(document, lambda cut: tried.append(cut.document), budget=500, is_valid=lambda it: "env" in it)
    assert shrunk == (document, len(tried), True)
    assert document == twelve_trials()
    assert all("env" in each and tried.count(each) == 1 for each in tried)
