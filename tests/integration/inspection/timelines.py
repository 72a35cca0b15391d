"""Ray programs that keep simulated cards busy and idle by the clock, and write down what they did.

Each adds lines of `[owner, part, GPU-seconds]` to the file `truth` in its folder.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

import ray

FOLDER = Path(sys.argv[2])


def note(owner, part, seconds):
    with (FOLDER / "truth").open("a") as truth:
        print(json.dumps([owner, part, seconds]), file=truth)


def live(owner, share=1, **seconds):
    """Goes through these parts, in their order, and says when it was done."""
    for part, planned in seconds.items():
        began = time.monotonic()
        from placement_checks.simulator import kernels  # here, so that the time for it is in the first part

        kernels.run(planned, 40) if part == "busy" else time.sleep(planned)
        note(owner, part, share * (time.monotonic() - began))
    return time.monotonic()


def as_actor(name, share=1, **seconds):
    def arrive(self):
        self.arrived = time.monotonic()

    def work(self):
        note(name, "starting", share * (time.monotonic() - self.arrived))
        return live(name, share, **seconds)

    actor = ray.remote(num_cpus=0, num_gpus=share)(type(name, (), {"__init__": arrive, "work": work})).remote()
    done = ray.get(actor.work.remote())
    ray.kill(actor)
    note(name, "idle", share * (time.monotonic() - done))


def as_task(name, **seconds):
    def task():
        return live(name, **seconds)

    task.__name__ = task.__qualname__ = name
    done = ray.get(ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(task).remote())
    note(name, "idle", time.monotonic() - done)


def as_empty_group(name, seconds):
    group = ray.util.placement_group([{"GPU": 1}], name=name)
    group.wait(60)
    live(name, empty=seconds)
    ray.util.remove_placement_group(group)


def side_by_side(*calls):
    threads = [threading.Thread(target=call) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def actor_task_and_group():
    side_by_side(
        lambda: as_actor("Model", starting=2, busy=2, idle=2),
        lambda: as_task("step", starting=2, busy=2, idle=2),
        lambda: as_empty_group("pool", 6),
    )


def one_actor():
    as_actor(os.environ.get("NAME", "Model"), starting=3, busy=5, idle=4)


def fractions():
    side_by_side(
        lambda: as_actor("Half", 0.5, starting=3, busy=8, idle=4),
        lambda: as_actor("Quarter", 0.25, starting=2, busy=4, idle=9),
    )


def alone_and_sharing():
    side_by_side(one_actor, fractions)


def two_actors():
    side_by_side(one_actor, lambda: as_actor("Other", starting=4, busy=3, idle=5))


def sweep():
    """A trial that idles and one that works, with the callback. Ray's own tables tell when each had its worker."""
    from ray import tune

    from placement_checks import PlacementCallback

    def train(config):
        began = time.monotonic()
        live("train", starting=1, **config["parts"])
        (FOLDER / f"{os.getpid()}.ran").write_text(json.dumps([began, time.monotonic()]))

    def poll():
        at = time.monotonic()
        while not is_over.wait(0.05):
            groups = sum(group["state"] == "CREATED" for group in ray.util.placement_group_table().values())
            actors = [it for it in ray._private.state.actors().values() if "ImplicitFunc" in it["ActorClassName"]]
            pids = [actor["Pid"] for actor in actors if actor["Pid"] and actor["State"] != "DEAD"]
            before, at = at, time.monotonic()
            note("train", "empty", max(groups - len(pids), 0) * (at - before))
            lives.update({pid: (lives.get(pid, [at])[0], at) for pid in pids})

    is_over, lives = threading.Event(), {}
    threading.Thread(target=poll, daemon=True).start()
    callback = PlacementCallback(expect={"max_idle": "13s", "min_busy": "40%"})
    tune.run(
        train,
        config={"parts": tune.grid_search([{"busy": 2, "idle": 16}, {"busy": 24, "idle": 2}])},
        resources_per_trial={"cpu": 1, "gpu": 1},
        storage_path=str(FOLDER),
        callbacks=[callback],
        verbose=0,
    )
    time.sleep(1)
    is_over.set()
    for pid, (arrived, left) in lives.items():
        began, ended = json.loads((FOLDER / f"{pid}.ran").read_text())
        note("train", "starting", began - arrived)
        note("train", "idle", left - ended)
    (FOLDER / "evidence").symlink_to(callback.evidence)


ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
globals()[sys.argv[1]]()
