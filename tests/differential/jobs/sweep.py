"""A Tune sweep whose trial saves a model in its working folder. With `long` it goes on until it is interrupted."""

import os
import sys
import time
from pathlib import Path

import light_work
import ray
from ray import tune

HERE, IS_LONG = Path.cwd(), "long" in sys.argv


def train(config):
    light_work.open_context()
    Path("model.pt").write_text("weights")
    (HERE / "up").write_text(os.path.abspath("model.pt") + "\n")
    while IS_LONG:
        time.sleep(0.1)
        tune.report({"loss": 1})


ray.cloudpickle.register_pickle_by_value(light_work)
session = ray.init(num_cpus=1, log_to_driver=False).address_info["session_dir"]
(HERE / "session").write_text(session)
tuner = tune.Tuner(tune.with_resources(train, {"gpu": 1}), run_config=tune.RunConfig(name="sweep", verbose=0))
print("trials:", len(tuner.fit()))
