"""Ways for a script's Ray to end while an actor holds a GPU: `rays_end.py NAME`. Each exits with 0."""

import ctypes
import os
import signal
import sys

import psutil
import ray


def use_gpu():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert (cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)) == (0, 0)


@ray.remote(num_gpus=1, num_cpus=0)
class Model:
    def use(self):
        use_gpu()


@ray.remote(num_gpus=1, num_cpus=0)
def never_returns():
    use_gpu()
    yield
    signal.pause()


def model_at_work():
    model = Model.remote()
    ray.get(model.use.remote())
    return model


def kill(name):
    """By a program without the probe, as the OOM killer would."""
    [daemon] = (child for child in psutil.Process().children() if child.name() == name)
    os.system(f"kill -9 {daemon.pid}")
    daemon.wait()


def raylet_killed():
    _model = model_at_work()
    kill("raylet")


def raylet_shut_down():
    """The script hears of its actor's death, and exits while the raylet's process is still there."""
    model = model_at_work()
    call = model.__ray_call__.remote(lambda _: signal.pause())
    [raylet] = (child for child in psutil.Process().children() if child.name() == "raylet")
    os.system(f"kill {raylet.pid}")
    ray.wait([call])


def gcs_killed():
    _model = model_at_work()
    kill("gcs_server")
    os._exit(0)


def silent_task():
    """The worker can neither write to the journal nor mark it, as in a sandbox, and its task then raises."""

    @ray.remote(num_gpus=1, num_cpus=0, max_calls=0)
    def fails():
        from placement_checks.observe.journal import journal
        from placement_checks.observe.probe import probe

        use_gpu()
        probe.current.look()
        journal.Journal.write = lambda *_: None
        raise ValueError("no good")

    ray.wait([fails.remote()])


def killed_while_unwinding():
    """Ray's SIGTERM ends the task, and its kill comes before the probe's next hook, as it may on a busy machine."""

    @ray.remote(num_gpus=1, num_cpus=0)
    def is_slow_to_unwind():
        from placement_checks.observe.probe import probe

        def show_title_and_stall(title):
            set_title(title)
            probe.current.sample()
            signal.pause()

        use_gpu()
        probe.current.look()
        set_title, ray._raylet.setproctitle = ray._raylet.setproctitle, show_title_and_stall
        yield
        signal.pause()

    running = is_slow_to_unwind.remote()
    next(running)
    return running


def twice():
    """The second Ray ends with the script, and so does a task that is still running."""
    _model = model_at_work()
    ray.shutdown()
    ray.init(num_cpus=1)
    running = never_returns.remote()
    next(running)
    return running


def late_tune():
    """Tune comes after `ray.init`, on a Ray that lacks one of the names that the probe hooks."""
    _model = model_at_work()
    from ray.tune.execution.tune_controller import TuneController

    del TuneController.add_trial


ray.init(num_cpus=1)
_kept_to_the_end = globals()[sys.argv[1]]()
