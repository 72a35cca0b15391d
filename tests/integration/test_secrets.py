"""Secrets that a job reads from a file, so that only its own processes know them. All are made up."""

import json

import pytest

from placement_checks.evidence import files

pytestmark = pytest.mark.ray

KEYS = [f"MADEUP{letter}1111{letter * 4}2222ENDOFIT" for letter in "abcdefg"]
SWEEP = """
    import dataclasses, json, os, ray
    from ray import tune

    KEYS = json.load(open("keys.json"))
    print("before anything knows it:", KEYS[0], flush=True)

    @dataclasses.dataclass
    class Database:
        password: str

    def train(config):
        os.environ["WANDB_KEY"] = config["hidden"][::-1]
        print("using", os.environ["WANDB_KEY"], os.environ["HUB_TOKEN"], config["db"].password)
        raise ValueError(f"refused {config['auth'][1]} and {os.environ['WANDB_KEY']} for {config['key']}")

    ray.init(num_cpus=1, runtime_env={"env_vars": {"HUB_TOKEN": KEYS[1]}})
    space = {
        "logger": {"api_key": KEYS[0]},
        "auth": tune.choice([("app", KEYS[2])]),
        "upload_key": tune.grid_search(KEYS[3:4]),
        "db": Database(KEYS[4]),
        "hidden": KEYS[5][::-1],
        "key": tune.choice(["accuracy"]),
        "max_tokens": tune.choice([1000000]),
    }
    tune.Tuner(train, param_space=space, run_config=tune.RunConfig(storage_path=os.path.abspath("store"))).fit()
"""
TRAINING = """
    import json, os, ray
    from ray.train import RunConfig
    from ray.train.torch import TorchTrainer

    def train(config):
        raise ValueError(f"refused {config['hub']['token']}")

    ray.init(num_cpus=2)
    config = {"hub": {"token": json.load(open("keys.json"))[0]}}
    TorchTrainer(train, train_loop_config=config, run_config=RunConfig(storage_path=os.path.abspath("store"))).fit()
"""


@pytest.fixture
def run_script(run_yaml, tmp_path):
    """Gives the run's folder, once it has found no part of a secret there."""
    (tmp_path / "keys.json").write_text(json.dumps(KEYS))

    def run(code):
        folder = run_yaml("gpus: 1\nscript: user_code.py", code).evidence.parent
        lines = [line for file in folder.rglob("*") if file.is_file() for line in file.read_text().splitlines()]
        assert [line[:300] for line in lines if "MADEUP" in line or "ENDOFIT" in line] == []
        return folder

    return run


def test_a_sweep_leaves_none_of_its_secrets_and_keeps_its_other_hyperparameters(run_script):
    folder = run_script(SWEEP)
    [trial] = files.load(folder).holders
    assert set(trial.config) == {"auth=<masked>", "upload_key=<masked>", "key=accuracy", "max_tokens=1000000"}
    assert trial.error == "ValueError: refused <masked> and <masked> for accuracy"
    assert "using <masked> <masked> <masked>" in (folder / "ray.log").read_text()


@pytest.mark.slow
@pytest.mark.ray_from("2.51")
def test_a_trainer_leaves_no_secret_of_its_config(run_script):
    assert "refused <masked>" in (run_script(TRAINING) / "ray.log").read_text()
