"""Ray programs as users write them. Most mark their folder once they are up, and run until told."""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import ray

FOLDER = Path(sys.argv[2])


def use_gpu():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0


def hold():
    (FOLDER / f"{os.getpid()}.up").touch()
    while not (FOLDER / "go").exists():
        time.sleep(0.1)


def sweep(trainable, **arguments):
    from ray import tune

    # It takes every CPU of the cluster.
    resources = {"cpu": 1, "gpu": 1}
    tune.run(
        trainable, resources_per_trial=resources, storage_path=str(FOLDER), verbose=0, **{"num_samples": 2} | arguments
    )


def mended():
    sweep(lambda config: use_gpu() or hold())


def outside_its_folder():
    sweep(lambda config: os.chdir("/") or use_gpu() or hold(), num_samples=1)


def colliding():
    def train(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        use_gpu()
        hold()

    sweep(train)


def churning():
    """Trials of up to two seconds, until told."""

    def train(config):
        use_gpu()
        (FOLDER / f"{os.getpid()}.up").touch()
        time.sleep(os.getpid() % 5 / 2)

    while not (FOLDER / "go").exists():
        sweep(train, num_samples=6)


def on_the_first_card():
    @ray.remote(num_cpus=0, num_gpus=1, runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "0"}})
    def serve():
        use_gpu()
        hold()

    ray.get(serve.remote())


def untidy():
    """A card that is reserved and idle, a context without a reservation, and one that a finished task has left."""
    idle = ray.remote(num_cpus=0, num_gpus=0.5)(type("Idle", (), {})).remote()
    ray.get(idle.__ray_ready__.remote())
    sampler = ray.remote(num_cpus=0)(type("Sampler", (), {"use": lambda self: use_gpu()})).remote()
    ray.get(sampler.use.remote())
    ray.get(ray.remote(use_gpu).options(num_gpus=1).remote())
    hold()


def start_daemon(**options):
    """Its shell returns at once, so that it has no parent. It is up once it has a context."""
    subprocess.run(f"nohup {sys.executable} {__file__} daemon {FOLDER} &", shell=True, check=True, **options)


def with_daemon_and_slow_constructor():
    @ray.remote(num_cpus=0, num_gpus=1)
    class Server:
        def serve(self):
            start_daemon(start_new_session=True)

    @ray.remote(num_cpus=0)
    class MyEnvRunner:
        def __init__(self):
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            use_gpu()
            hold()

    server, runner = Server.remote(), MyEnvRunner.remote()
    ray.get([server.serve.remote(), runner.__ray_ready__.remote()])


def with_drivers_daemon():
    os.setpgid(0, 0)  # as a shell does for each command
    start_daemon()
    on_the_first_card()


def torch_with_fork():
    """One actor works on, and the other is killed while its fork lives, as a data loader's worker may."""

    @ray.remote(num_cpus=0, num_gpus=1)
    class Trainer:
        def __init__(self):
            import torch

            self.weights = torch.ones(8, device="cuda")

        def fork(self):
            if os.fork() == 0:
                os.setsid()  # Ray ends a worker's group and its direct children
                if os.fork() == 0:
                    hold()
                os._exit(0)

    living, killed = Trainer.remote(), Trainer.remote()
    ray.get([living.__ray_ready__.remote(), killed.fork.remote()])
    while not any(FOLDER.glob("*.up")):
        time.sleep(0.1)
    ray.kill(killed)
    while ray.available_resources().get("GPU") != 1:
        time.sleep(0.1)
    hold()


def tuned(name, train, samples=2, gpus=1, reuse_actors=False, fail_fast_in_tune=False, **options):
    """A Tuner with the callback, and what came of it."""
    from ray import air, tune

    import placement_checks

    callback = placement_checks.PlacementCallback(**options)
    run_config = getattr(tune, "RunConfig", air.RunConfig)  # older Rays have only the latter
    settings = run_config(name=name, storage_path=str(FOLDER), callbacks=[callback], verbose=0)
    settings.failure_config.fail_fast = fail_fast_in_tune
    tuning = tune.TuneConfig(
        num_samples=samples, reuse_actors=reuse_actors, max_concurrent_trials=1 if reuse_actors else None
    )
    trainable = tune.with_resources(lambda config: train(), {"cpu": 1, "gpu": gpus})
    try:
        results = tune.Tuner(trainable, tune_config=tuning, run_config=settings).fit()
        told = {"finished": results.num_terminated, "trials": [it.metrics.get("trial_id") for it in results]}
    except (placement_checks.PlacementChecksError, ZeroDivisionError) as error:
        told = {"raised": type(error).__name__}
    return told | {"verdict": callback.result.verdict, "evidence": str(callback.evidence)}


def briefly_together(room, mask=None):
    """Both trials end as soon as both have their contexts."""
    os.environ["CUDA_VISIBLE_DEVICES"] = mask or os.environ["CUDA_VISIBLE_DEVICES"]
    use_gpu()
    (FOLDER / f"{room}-{os.getpid()}").touch()
    while len(list(FOLDER.glob(f"{room}-*"))) < 2:
        time.sleep(0.05)
    return {"loss": 0}


def with_callback():
    told = [tuned("faulty", lambda: briefly_together("a", "0")), tuned("mended", lambda: briefly_together("b"))]
    (FOLDER / "told.json").write_text(json.dumps(told))


def with_callback_until_killed():
    tuned("killed", lambda: use_gpu() or hold(), samples=1)


def with_callback_in_trouble():
    from placement_checks.inspection.recorder import LookRecorder

    told = [tuned("stopped", lambda: briefly_together("a", "0") and hold(), fail_fast=True)]
    told.append(tuned("idle", lambda: {"loss": 0}, samples=1))
    LookRecorder.add = lambda *_: int("made up for the test")
    told.append(tuned("broken", lambda: {"loss": 0}, samples=1))
    (FOLDER / "told.json").write_text(json.dumps(told))


def with_callback_and_bad_trials():
    def only_the_first_uses_its_gpu():
        if not (FOLDER / "used").exists():
            use_gpu()
            (FOLDER / "used").touch()

    def report_and_raise():
        from ray import train, tune

        use_gpu()
        getattr(tune, "report", train.report)({"loss": 0})  # older Rays have only the latter
        raise ZeroDivisionError

    told = [tuned("reused", only_the_first_uses_its_gpu, reuse_actors=True)]
    told.append(tuned("failed", lambda: 1 / 0, samples=1, gpus=0))
    told.append(tuned("aborted", report_and_raise, samples=1, fail_fast_in_tune="raise"))
    (FOLDER / "told.json").write_text(json.dumps(told))


if sys.argv[1] == "daemon":
    use_gpu()
    hold()
else:
    ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
    globals()[sys.argv[1]]()
