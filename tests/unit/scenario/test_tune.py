"""The `tune:` form and its targets."""

import pytest

from placement_checks.scenario.sections.search import search_form, substitute
from placement_checks.scenario.values.targets import read_target
from placement_checks.units import GIB


@pytest.fixture
def tune(load_one):
    return lambda keys, run="hold_gpu": load_one(f"gpus: 1\ntune: {{run: {run}, {keys}}}").tune


@pytest.mark.parametrize(
    ("written", "bundles"),
    [
        ("null", None),
        ("{}", ({"CPU": 1},)),
        ("{gpu: 1}", ({"GPU": 1},)),
        ("{CPU: 2, Gpu: 1.5, memory: 0}", ({"CPU": 2, "GPU": 1.5},)),
        (
            "{memory: 1Gi, accelerator_type: A100, custom_resources: {disk: 2}}",
            ({"memory": GIB, "accelerator_type:A100": 0.001, "disk": 2},),
        ),
        ("[{cpu: 1, GPU: 0}, {gpu: 1/2, TPU: 1}]", ({"CPU": 1}, {"GPU": 0.5, "TPU": 1})),
        ("[{}, {'accelerator_type:T4': 0.001}]", ({}, {"accelerator_type:T4": 0.001})),
    ],
)
def test_bundles(tune, written, bundles):
    assert tune(f"resources_per_trial: {written}").bundles == bundles


@pytest.mark.parametrize(
    ("config", "count"),
    [
        ("{}", 1),
        ("{a: {grid_search: [1, 1]}, b: {c: [{grid_search: [1, 2, 3]}]}}", 6),
        ("{a: {grid_search: [0, {b: {grid_search: [1, 2]}}]}}", 3),
        ("{a: {choice: [1, 2]}, b: {uniform: [0, 1]}, c: {loguniform: [1e-4, 1]}, d: {randint: [0, 9]}}", 1),
        ("{choices: [1, 2], replay: {uniform: true, size: 3}}", 1),
    ],
)
def test_trial_count(tune, config, count):
    assert tune(f"num_samples: 2, config: {config}").trial_count == 2 * count


def test_substitute_replaces_paths_and_then_forms_from_the_inside():
    space = {"a": [{"grid_search": ["x", {"uniform": [0, 1]}]}], "b": {"uniform": True}}
    done = substitute(space, lambda form, arguments: (form, *arguments), {("a", 0, "grid_search", 0): "y"})
    assert done == {"a": [("grid_search", "y", ("uniform", 0, 1))], "b": {"uniform": True}}


def test_search_form():
    assert search_form({"uniform": [0, 1]}) == ("uniform", [0, 1])
    assert [search_form(value) for value in ({"uniform": True}, {"choice": [1], "a": 1}, {"a": [1]}, 1)] == [None] * 4


def test_keyword_arguments_are_the_plain_ones_given(tune):
    spec = tune(
        "config: {a: 1}, stop: {loss: 1e-3}, time_budget_s: 2m, scheduler: fifo, checkpoint_config: {}, mode: MAX"
    )
    assert spec.keyword_arguments() == {"stop": {"loss": 0.001}, "time_budget_s": 120, "mode": "max"}


@pytest.mark.parametrize(
    ("written", "name", "options"),
    [
        ("ASHA", "async_hyperband", {}),
        ("AsyncHyperBandScheduler", "async_hyperband", {}),
        (
            "{name: median, grace_period: '2', hard_stop: no}",
            "median_stopping_rule",
            {"grace_period": 2, "hard_stop": False},
        ),
        ("{name: PBT, hyperparam_mutations: {lr: [1e-3]}}", "pbt", {"hyperparam_mutations": {"lr": [0.001]}}),
    ],
)
def test_schedulers(tune, written, name, options):
    scheduler = tune(f"metric: loss, mode: min, scheduler: {written}").scheduler
    assert (scheduler.name, scheduler.options) == (name, options)


def test_rllibs_own_settings_are_never_numbers_or_booleans_as_text(tune):
    config = (
        "{num_gpus: '1', num_gpus_per_learner: {grid_search: [1/8]}, lr: '1e-4', old: 'false', env_config: {a: '1'}}"
    )
    assert repr(tune(f"config: {config}", run="PPO").config) == repr(
        {
            "num_gpus": 1,
            "num_gpus_per_learner": {"grid_search": [0.125]},
            "lr": 1e-4,
            "old": False,
            "env_config": {"a": "1"},
        }
    )


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ("user.py:Corridor", "file"),
        ("pkg.envs:Corridor", "module"),
        ("CartPole-v1", None),
        ("ale_py:ALE/Pong-v5", None),
        ("my_envs:Corridor-v0", None),
        ("pkg.envs.Corridor", None),
    ],
)
def test_env_target(tune, env, kind):
    spec = tune(f"env: '{env}'", run="PPO")
    assert spec.config == {"env": env}
    assert {path: target.kind for path, target in spec.config_targets.items()} == ({("env",): kind} if kind else {})


def test_config_targets_and_their_folders(load_one, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.py").write_text("class Net: ...")
    config = "{env: {grid_search: [CartPole-v1, 'a.b:Env']}, model: {custom_model: 'models/net.py:Net'}, note: 'a:b'}"
    scenario = load_one(f"gpus: 1\ntune: {{run: PPO, config: {config}}}")
    names = {path: target.name for path, target in scenario.tune.config_targets.items()}
    assert names == {("env", "grid_search", 1): "Env", ("model", "custom_model"): "Net"}
    assert scenario.import_folders == [tmp_path, tmp_path / "models"]


def test_the_config_of_other_trainables_names_no_code(tune):
    assert tune("config: {env: 'gone.py:Env'}").config_targets == {}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("config: {lr: {grid_serach: [1]}}", "did you mean 'grid_search'"),
        ("config: {lr: {Grid-Search: [1], a: 1}}", "did you mean 'grid_search'"),
        ("config: {lr: [{tune.choice: [1]}]}", "did you mean 'choice'"),
        ("config: {lr: {quniform: [0, 1, 0.3]}}", "multiples of the step"),
        ("config: {lr: {grid_search: [1], a: 1}}", "the only key"),
        ("config: {lr: null, grid_search: [1]}", "under a parameter's name"),
        ("config: {lr: {grid_search: []}}", "at least one value"),
        ("config: {lr: {grid_search: 3}}", "expected a list"),
        ("config: {lr: {uniform: [1, 0]}}", "below the upper bound"),
        ("config: {lr: {loguniform: [-4, -1]}}", "not exponents"),
        ("config: {lr: {randint: [0, 1.5]}}", "whole numbers"),
        ("config: {lr: {choice: [{grid_search: [1]}]}}", "a grid inside a choice"),
        ("config: [1]", "expected a mapping"),
        ("resources_per_trial: 1", "expected a mapping such as"),
        ("resources_per_trial: {num_gpus: 1}", "did you mean 'gpu'"),
        ("resources_per_trial: {extra_gpu: 1}", "list of bundles"),
        ("resources_per_trial: {gpu: 1, GPU: 2}", "repeats"),
        ("resources_per_trial: {gpu: true}", "not a number"),
        ("resources_per_trial: {gpu: 1e-5}", "cannot reserve less"),
        ("resources_per_trial: {cpu: 0, gpu: 0}", "reserves nothing"),
        ("resources_per_trial: [{CPU: 1, GPUs: 1}]", "did you mean 'GPU'"),
        ("resources_per_trial: [{GPU: 1, gpu: 1}]", "repeats"),
        ("resources_per_trial: [{CPU: 1}, {GPU: 0}]", "only the first bundle"),
        ("num_samples: -1", "at least 1"),
        ("num_samples: 010", "octal"),
        ("stop: {loss: low}", "not a number"),
        ("fail_fast: true, max_failures: 2", "together with max_failures"),
        ("checkpoint_freq: 1", "checkpoint_frequency"),
        ("checkpoint_config: {num_keep: 1}", "did you mean 'num_to_keep'"),
        ("env: {A: 1}", "variables belong at the top level"),
        ("env: A, config: {env: B}", "both here and in config"),
        ("scheduler: ASHA", "needs `metric` and `mode`"),
        ("scheduler: ahsa", "did you mean 'ASHA'"),
        ("scheduler: {max_t: 1}", "'name' is required"),
        ("mode: min, scheduler: {name: asha, mode: min}", "both here and beside"),
        ("mode: min, scheduler: {name: asha, grace: 1}", "did you mean 'grace_period'"),
        ("mode: min, scheduler: pbt", "needs the option 'hyperparam_mutations'"),
    ],
)
def test_refuses(problems, keys, cause):
    [line] = problems(f"gpus: 1\ntune: {{run: hold_gpu, {keys}}}")
    assert cause in line


def test_refuses_for_rllib(problems):
    lines = problems("""
        gpus: 1
        tune:
          run: PPO
          env: user.py:Coridor
          resources_per_trial: {gpu: 1}
          config:
            num_gpus:
    """)
    assert lines == [
        "4:8: tune.env: user.py defines no 'Coridor' at its top level; did you mean 'Corridor'?",
        "5:3: tune: an RLlib algorithm refuses resources_per_trial; ask in config, as with num_gpus_per_learner",
        "7:5: tune.config.num_gpus: expected a number, got an empty value",
    ]


@pytest.mark.parametrize(
    ("text", "kind", "name", "module"),
    [("hold_gpu", "builtin", "hold_gpu", None), ("ppo", "rllib", "PPO", None), ("a.b:C", "module", "C", "a.b")],
)
def test_targets(tmp_path, text, kind, name, module):
    target = read_target(text, tmp_path)
    assert (target.kind, target.name, target.module, target.file) == (kind, name, module, None)


@pytest.mark.parametrize(
    "source",
    [
        "async def train(): ...",
        "from elsewhere import fit as train",
        "from elsewhere import *",
        "if True:\n    train, other = 1, 2",
        "def setup():\n    global train\n    train = 1",
        "def __getattr__(name): ...",
        "globals()['train'] = '\\d'",
        "\ufefftrain = 1\r\n",
    ],
)
def test_a_name_that_may_exist_is_accepted(tmp_path, source):
    (tmp_path / "é code.py").write_bytes(source.encode())
    (tmp_path / "scenarios").mkdir()
    assert read_target("../é code.py:train", tmp_path / "scenarios").file == tmp_path / "é code.py"


@pytest.mark.parametrize(
    ("text", "source", "cause"),
    [
        ("code.py:train", b"class A:\n    def train(self): ...\nprint(train)", "defines no 'train'"),
        ("code.py:train", b"\ndef train(:", "syntax error on line 2"),
        ("code.py:train", b"\n\ntrain = '\xe9'", "not Python source"),
        ("cod.py:train", b"", "did you mean 'code.py'"),
        ("code.py", b"", "write code.py:NAME"),
        ("pkg.module.Class", b"", "pkg.module:name"),
        ("hold-gpu", b"", "did you mean 'hold_gpu'"),
        ("train", b"", "file.py:train"),
    ],
)
def test_a_target_that_cannot_exist_is_refused(tmp_path, text, source, cause):
    (tmp_path / "code.py").write_bytes(source)
    with pytest.raises(ValueError, match=cause):
        read_target(text, tmp_path)
