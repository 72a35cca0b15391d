"""Work that measures what the account should say of it, and leaves that on the board under `truth`."""

import sys
import time

import board
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def follow(name, share, starting, *spells):
    """Waits without a context, and is then busy and idle in turns."""
    truth, since = {"starting": 0, "busy": 0, "idle": 0}, time.monotonic()
    from placement_checks.simulator import kernels  # here, so that the import is in the measured time

    for position, seconds in enumerate((starting, *spells)):
        part = "busy" if position % 2 else "idle" if position else "starting"
        kernels.run(seconds, 50) if part == "busy" else time.sleep(seconds)
        truth[part] += share * (time.monotonic() - since)
        since = time.monotonic()
    board.note("truth", {"holder": name, **truth})


def trial(config):
    from ray import tune

    follow(tune.get_context().get_trial_name(), 1, 2, 3, config["pause"], 2)


@ray.remote(num_cpus=0)
class Model:
    def began(self):
        return time.monotonic()

    def train(self, *plan):
        follow(*plan)


@ray.remote(num_cpus=0, max_calls=1)
def step(*plan):
    follow(*plan)


def actors_and_tasks():
    """An actor in a group that is empty before and after it, beside two tasks that share the other card."""
    group = ray.util.placement_group([{"GPU": 1}], name="pool")
    group.wait(60)
    placed = time.monotonic()
    tasks = [step.options(num_gpus=0.5).remote(None, 0.5, *plan) for plan in ((2, 6), (2, 1, 5))]
    time.sleep(1)
    model = Model.options(num_gpus=1, scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote()
    began = ray.get(model.began.remote())
    ray.get(model.train.remote("Model[0]", 1, 2, 2, 4, 1.5))
    ray.kill(model)
    time.sleep(2)
    ray.util.remove_placement_group(group)
    board.note("truth", {"holder": "pool", "empty": began - placed + 2})
    ray.get(tasks)


if __name__ == "__main__":
    ray.init()
    globals()[sys.argv[1]]()
