"""Seeded properties of the loader."""

import json
import random
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from placement_checks.scenario import ScenarioError, from_mapping, writing

VALID = """\
x-card: &card {model: V100, memory: 16GiB}
gpus: [T4, {<<: *card, context: 1085MiB}]
env: {CUDA_VISIBLE_DEVICES: 0,1}
runtime_env: {env_vars: {A: "1"}, py_modules: [.]}
tune:
  run: user.py:train
  resources_per_trial: [{CPU: 1, GPU: 1/2}]
  config: {lr: {grid_search: [1e-4, 0.1]}, seed: {randint: [0, 9]}}
  scheduler: {name: asha, mode: min, max_t: 4}
reproduces: {checks: [released], ray: ">=2.56"}
matrix: {tune.num_samples: [1, 2]}
---
gpus: 2
actors: {a: {num_gpus: 1, pin: {index: 0}}, b: {count: 2}}
expect: {together: [b], on_device: {a: {uuid: GPU-1}}, max_memory: 1Gi}
"""
SLIPS = [
    "",
    "[]",
    "{}",
    "[[1]]",
    "{a: {}}",
    "null",
    "false",
    "-1",
    "0",
    "1e999",
    "''",
    "PPO",
    "*card",
    "!!set",
    "?",
    "é",
]
SLIPS += ["\n", "\t", ":", ",", "#", "'", '"', "|", "&", "\u2028", '"\\0"', '"\\n"', '"\\ud800"', "²", "x" * 300]

with_files = settings(
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
scalars = st.none() | st.booleans() | st.integers(-(2**64), 2**64) | st.floats(allow_nan=False, allow_infinity=False)
texts = st.text("01,.e-: #'\"\\\t\né\U0001f600", max_size=8) | st.sampled_from(["no", "null", "1e-4", "<<"])
data = st.recursive(
    scalars | texts, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=8
)


def damaged(seed):
    chance = random.Random(seed)
    tokens = re.findall(r"[\w./]+|\W", VALID)
    for _ in range(chance.randint(1, 2)):
        words = [index for index, token in enumerate(tokens) if token[:1].isalnum()]
        tokens[chance.choice(words) if chance.random() < 0.8 else chance.randrange(len(tokens))] = chance.choice(SLIPS)
    return "".join(tokens)


def test_a_damaged_file_loads_faithfully_or_gets_placed_messages(load_all):
    outcomes = set()
    for seed in range(120):
        try:
            scenarios, lines = load_all(damaged(seed)), []
        except ScenarioError as error:
            scenarios, lines = [], str(error).splitlines()
        assert all(re.match(r".*s\.yaml:\d+:\d+: \S", line) for line in lines), seed
        for each in scenarios:
            assert from_mapping(each.as_document(), folder=each.folder, name=each.name) == each, seed
        outcomes.add(bool(scenarios))
    assert outcomes == {True, False}


@with_files
@given(data, st.text(max_size=200) | st.sampled_from(["1/8", "None", "Off", "inf", "010", "0,1", "~", "a b " * 60]))
def test_a_written_scenario_loads_back_unchanged(load_one, tmp_path, value, text):
    tune = {"run": "hold_gpu", "config": {"key": value, "table": {text: text}}}
    document = from_mapping({"gpus": 1, "description": text, "tune": tune}, folder=tmp_path, name="s").as_document()
    assert repr(load_one(writing.dump(document).encode()).as_document()) == repr(document)


@with_files
@given(data)
def test_a_config_written_as_json_arrives_unchanged(load_one, value):
    scenario = load_one(json.dumps({"gpus": 1, "tune": {"run": "hold_gpu", "config": {"key": value}}}))
    assert repr(scenario.tune.config["key"]) == repr(value)


@with_files
@given(
    st.lists(st.sampled_from(["0", "1", "01", "-1", "10", "GPU-0a", "MIG-1b"]), min_size=1, max_size=4), st.booleans()
)
def test_an_unquoted_mask_arrives_as_typed(load_one, entries, in_braces):
    mask = ",".join(entries)
    env = f"{{A: {mask},B: 1}}" if in_braces else f"\n  A: {mask}\n  B: 1"
    assert load_one(f"gpus: 1\ntune: {{run: hold_gpu}}\nenv: {env}").env == {"A": mask, "B": "1"}
