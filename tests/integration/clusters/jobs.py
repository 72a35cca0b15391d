"""Unedited scripts for a cluster: `jobs.py NAME BOARD [ARGUMENT...]`. They and the test meet in the folder BOARD."""

import ctypes
import os
import sys
import time
from pathlib import Path

import ray

BOARD = Path(sys.argv[2])


def open_context():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert (cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)) == (0, 0)


def wait_for(pattern, count=1):
    while len(list(BOARD.glob(pattern))) < count:
        time.sleep(0.05)


def meet(name):
    """Say that this point is reached, and wait for the test to let it go on."""
    (BOARD / name).touch()
    wait_for(f"{name}.go")


@ray.remote(num_gpus=1, num_cpus=0)
class Model:
    def __init__(self):
        open_context()

    def pid(self):
        return os.getpid()


@ray.remote(num_cpus=0)
class Idle:
    def pid(self):
        return os.getpid()


def sweep(kind, resource=None):
    """Two trials at once. `colliding` ones both choose card 0."""
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    from ray import tune

    def train(config):
        if kind == "colliding":
            os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        open_context()
        (BOARD / f"{config['lr']}.trial").write_text(tune.get_context().get_trial_id())
        wait_for("*.trial", 2)
        return {"greeting": greeting()}

    resources = {"gpu": 1, "cpu": 0, "custom_resources": {resource: 1} if resource else {}}
    done = tune.run(
        train,
        config={"lr": tune.grid_search([1, 2])},
        resources_per_trial=resources,
        storage_path=str(BOARD / "storage"),
        verbose=0,
    )
    (BOARD / "finished").write_text(" ".join(trial.last_result["greeting"] for trial in done.trials))


def greeting():
    """What the job's own runtime_env gave this worker."""
    if "GREETING" not in os.environ:
        return "none"
    import from_py_modules
    import from_working_dir

    return "".join([os.environ["GREETING"], from_py_modules.WORD, from_working_dir.WORD, os.environ.get("HOOKED", "")])


def dressed_sweep(kind, folder):
    runtime_env = {
        "working_dir": f"{folder}/project",
        "py_modules": [f"{folder}/from_py_modules.py"],
        "env_vars": {"GREETING": "a"},
        "worker_process_setup_hook": lambda: os.environ.update(HOOKED="d"),
    }
    ray.init(num_cpus=64, runtime_env=runtime_env)
    sweep(kind)


def hold(resource=None):
    model = Model.options(resources={resource: 1} if resource else {}).remote()
    (BOARD / "pid").write_text(str(ray.get(model.pid.remote())))
    meet("holding")


def trespass():
    """Another job's actor, which reserves nothing and uses both of the cluster's cards."""

    @ray.remote(num_cpus=0)
    class Trespasser:
        def use(self, card):
            os.environ["CUDA_VISIBLE_DEVICES"] = card
            open_context()

    trespassers = [Trespasser.remote() for _ in range(2)]
    ray.get([actor.use.remote(str(card)) for card, actor in enumerate(trespassers)])
    meet("holding")


def leave_the_cluster():
    """Ray has cards 0 and 1 of the machine's three."""
    model = Model.options(runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "2"}}).remote()
    ray.get(model.pid.remote())


def collide_for_ever():
    _models = [Model.options(runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "0"}}).remote() for _ in range(2)]
    wait_for("never")


def use_in_driver():
    ray.init()
    open_context()
    ray.get(Idle.remote().pid.remote())


def reserve(resource):
    """For a host on which only a watched job has a driver."""
    actor = Idle.options(num_gpus=1, resources={resource: 1}).remote()
    (BOARD / "pid").write_text(str(ray.get(actor.pid.remote())))
    meet("holding")


def detach():
    ray.init(namespace="kept")
    kept, model = Idle.options(name="kept", lifetime="detached").remote(), Model.remote()
    (BOARD / "pid").write_text(str(ray.get([kept.pid.remote(), model.pid.remote()])[0]))


def deploy():
    """A service that outlives the script, and can start more work."""

    @ray.remote(num_cpus=0, max_restarts=-1)
    class Service:
        def pid(self):
            return os.getpid()

        def scale(self, resources):
            """Whether a new worker does its work, and without waiting out the patience for a sampler."""
            asked = time.monotonic()
            replica = Idle.options(resources=resources).remote()
            ray.get(replica.pid.remote())
            return time.monotonic() - asked < 55

    ray.init(namespace="kept")
    service, model = Service.options(name="service", lifetime="detached").remote(), Model.remote()
    (BOARD / "pid").write_text(str(ray.get([service.pid.remote(), model.pid.remote()])[0]))


def outlive_node():
    """A task runs on a node that is not there yet, and an actor then holds a card elsewhere."""
    waiting = ray.remote(num_gpus=1, num_cpus=0, resources={"late": 1})(open_context).remote()
    (BOARD / "asked").touch()
    ray.get(waiting)
    hold()


def escape_probe():
    """A task runs in a Python that ignores PYTHONPATH."""
    model = Model.remote()
    task = ray.remote(num_cpus=0, runtime_env={"py_executable": f"{sys.executable} -E"})(lambda: None)
    ray.get([model.pid.remote(), task.remote()])


def pair(*resources):
    """One actor on each of some nodes."""
    models = [Model.options(resources={name: 1}).remote() for name in resources]
    ray.get([model.pid.remote() for model in models])


globals()[sys.argv[1]](*sys.argv[3:])
