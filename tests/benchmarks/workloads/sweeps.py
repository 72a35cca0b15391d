"""Sweeps that are limited by their requests, for two simulated cards.

Usage: sweeps.py NAME [ROLE=SHARE...]. The shares replace those that the sweep asks for by itself.
"""

import sys
import tempfile
import time

import ray
from ray import tune

from placement_checks.simulator import kernels

SECONDS = 50
"""About how long a trial works. Start-ups contend for a small machine's cores, so they must not be most of it."""


@ray.remote
class Helper:
    def work(self, seconds, percent):
        kernels.run(seconds, percent)


@ray.remote
class Logger:
    def ready(self):
        pass


def light(shares):
    """Whole GPUs for trials of different lengths that keep a card 30% busy."""

    def train(config):
        kernels.run(SECONDS * config["length"], 30)

    ray.init(num_cpus=16, include_dashboard=False)
    lengths = tune.grid_search([1.2, 1, 0.8, 1.1, 0.9, 1, 0.7, 1.3])
    _fit(tune.with_resources(train, {"cpu": 1, "gpu": shares.get("trainable", 1)}), {"length": lengths})


def two_roles(shares):
    """A trainable and its helper with awkward fractions, which leave room for one trial on a card."""
    own, helpers = shares.get("trainable", 0.6), shares.get("Helper", 0.3)

    def train(_config):
        helping = Helper.options(num_cpus=1, num_gpus=helpers).remote().work.remote(SECONDS, 15)
        kernels.run(SECONDS, 25)
        ray.get(helping)

    ray.init(num_cpus=16, include_dashboard=False)
    bundles = tune.PlacementGroupFactory([{"CPU": 1, "GPU": own}, {"CPU": 1, "GPU": helpers}])
    _fit(tune.with_resources(train, bundles), {"seed": tune.grid_search(range(4))})


def crowded(shares):
    """Trials that work in one burst, beside an actor with a whole GPU and one that has 4 of the 8 CPUs."""

    def train(_config):
        kernels.run(SECONDS * 0.2, 100)
        time.sleep(SECONDS * 0.8)

    ray.init(num_cpus=8, include_dashboard=False)
    helper = Helper.options(num_cpus=1, num_gpus=shares.get("Helper", 1)).remote()
    logger = Logger.options(num_cpus=4).remote()
    ray.get([helper.work.remote(2, 10), logger.ready.remote()])
    _fit(
        tune.with_resources(train, {"cpu": 1, "gpu": shares.get("trainable", 1)}), {"seed": tune.grid_search(range(6))}
    )


def _fit(trainable, space):
    with tempfile.TemporaryDirectory() as storage:
        run_config = tune.RunConfig(storage_path=storage, verbose=0)
        assert not tune.Tuner(trainable, param_space=space, run_config=run_config).fit().errors


if __name__ == "__main__":
    name, *requests = sys.argv[1:]
    sweep = {"light": light, "two_roles": two_roles, "crowded": crowded}[name]
    sweep({role: float(share) for role, _, share in (text.partition("=") for text in requests)})
