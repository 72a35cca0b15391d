"""A grid under `tune.run` or `Tuner`, with its own `ray.init`, callback and setup hook."""

import os
import sys
import time
from pathlib import Path

import ray
from light_work import open_context
from ray import tune

kind, mode = sys.argv[1:]


def hook():
    os.environ["HOOK_RAN"] = "yes"


class Printer(tune.Callback):
    def on_trial_complete(self, iteration, trials, trial, **info):
        print("callback saw hook:", trial.last_result["hook"])


def train(config):
    open_context()
    Path(config["folder"], f"{os.getpid()}.ready").touch()
    while len(list(Path(config["folder"]).glob("*.ready"))) < 2:
        time.sleep(0.05)
    return {"hook": os.environ.get("HOOK_RAN")}


variables = {"CUDA_VISIBLE_DEVICES": "0"} if mode == "fault" else {}
ray.init(address="auto", runtime_env={"worker_process_setup_hook": hook, "env_vars": variables})
space = {"folder": os.getcwd(), "lr": tune.grid_search([1, 2])}
settings = {"callbacks": [Printer()], "storage_path": os.path.abspath("results"), "verbose": 0}
trainable = tune.with_resources(train, {"gpu": 3 if mode == "too-large" else 1})
if kind == "tune.run":
    tune.run(trainable, config=space, **settings)
else:
    tune.Tuner(trainable, param_space=space, run_config=tune.RunConfig(**settings)).fit()
