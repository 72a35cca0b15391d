"""Several scenarios in one file."""

import pytest

BASE = "gpus: 1\ntune: {run: hold_gpu, resources_per_trial: [{CPU: 1}, {GPU: 1}], config: {lr: 1, batch: 8}}\n"


def test_every_combination_in_order(load_all):
    scenarios = load_all(BASE + "matrix: {gpus: [1, 2], tune.config.lr: [0.1, 1e-4]}")
    assert [(each.name, len(each.gpus), each.tune.config) for each in scenarios] == [
        ("s[gpus=1,lr=0.1]", 1, {"lr": 0.1, "batch": 8}),
        ("s[gpus=1,lr=1e-4]", 1, {"lr": 0.0001, "batch": 8}),
        ("s[gpus=2,lr=0.1]", 2, {"lr": 0.1, "batch": 8}),
        ("s[gpus=2,lr=1e-4]", 2, {"lr": 0.0001, "batch": 8}),
    ]


def test_a_list_gives_values_that_belong_together(load_all):
    first, second = load_all(BASE + "matrix: [{cpus: 2}, {tune.resources_per_trial.1.GPU: 1/2, env.MASK: 0,1}]")
    assert (first.name, first.cpus, first.env, first.tune.bundles[1]) == ("s[cpus=2]", 2, {}, {"GPU": 1})
    assert (second.cpus, second.env, second.tune.bundles[1]) == (None, {"MASK": "0,1"}, {"GPU": 0.5})


def test_names_of_documents_long_values_and_clashing_keys(load_all):
    matrix = f"matrix: {{gpus: [[T4, L4]], tune.config.gpus: [null], description: [{'long ' * 20}]}}"
    names = [each.name for each in load_all(f"{BASE}---\n{BASE}{matrix}")]
    assert names == ["s[1]", "s[2,gpus=(T4,L4),tune.config.gpus=null,description=#1]"]


def test_a_setting_does_not_reach_through_an_alias(load_one):
    actors = load_one("gpus: 1\nactors: {a: &same {count: 1}, b: *same}\nmatrix: {actors.a.count: [3]}").actors
    assert (actors["a"].count, actors["b"].count) == (3, 1)


def test_a_fault_is_reported_once_where_it_was_typed(problems):
    assert problems(BASE + "timeout: soon\nmatrix:\n  cpus: [1, 0]\n  tune.num_sample: [1, 2]") == [
        "3:10: timeout: 'soon' is not a duration; write one such as 90s, 2m or 1h30m",
        "5:13: cpus: must be at least 1, got 0",
        "6:3: tune: unknown key 'num_sample'; did you mean 'num_samples'?",
    ]


def test_a_faulty_matrix_does_not_hide_other_faults(problems):
    assert [line.split(" ")[1] for line in problems("cpus: 0\nmatrix: {gpus: 1}")] == ["cpus:", "matrix:"]


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ("{}", "expected paths with lists"),
        ("[1]", "expected paths with lists"),
        ("{gpus: []}", "needs a list of values"),
        ("{gpus: [1, 1]}", "two items are both [gpus=1]"),
        ("{lr: [1]}", "did you mean 'tune.config.lr'"),
        ("{tune..lr: [1]}", "is not a path"),
        ("{gpus.model: [T4]}", "would be inside '1'"),
        ("{tune.config.LR: [2]}", "spells 'LR' as 'lr'"),
        ("{tune.resources_per_trial.2.GPU: [1]}", "not an index"),
        ("{tune.config: [{}], tune.config.lr: [1]}", "which the matrix also sets"),
    ],
)
def test_refuses(problems, matrix, cause):
    [line] = problems(f"{BASE}matrix: {matrix}")
    assert line.startswith("3:")
    assert cause in line
