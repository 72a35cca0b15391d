"""Jobs that between them reach every hook of the probe: `jobs.py NAME`. What they print does not vary."""

import contextlib
import logging
import os
import sys
import warnings


def say(*words):
    print("job:", *words, flush=True)


def open_context():
    import ctypes

    cuda = ctypes.CDLL("libcuda.so.1")
    return cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


def status_of_fork(action):
    if not (pid := os.fork()):
        action()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def plain():
    import concurrent.futures.process
    import multiprocessing
    import signal
    import subprocess

    os.environ["GREETING"] = "hello"
    say(subprocess.run(iter(["sh", "-c", "echo $GREETING"]), capture_output=True).stdout)
    del os.environ["GREETING"]
    say(os.system("echo job: once ${GREETING:-alone}; exit 3"))
    for spawn, program in ((os.posix_spawn, "/bin/sh"), (os.posix_spawnp, "sh")):
        say(os.waitpid(spawn(program, ["sh", "-c", "echo job: spawned"], os.environ), 0)[1])
    say(status_of_fork(lambda: os._exit(4)))
    say(status_of_fork(lambda: os.execv("/bin/sh", ["sh", "-c", "exit 5"])))
    say(status_of_fork(lambda: os.execve("/bin/sh", ["sh", "-c", "exit $STATUS"], {"STATUS": "6"})))
    for kill in (os.kill, os.killpg):
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
        kill(child.pid, signal.SIGTERM)
        say(child.wait())
    try:
        subprocess.run(["/no/such/program"])
    except FileNotFoundError as error:
        say(error, error.__context__)
    reader, writer = multiprocessing.Pipe()
    writer.send(1)
    writer.send_bytes(b"2")
    say(reader.recv(), reader.recv_bytes(), reader.poll())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        say(pool.map(abs, [-7]))
    with concurrent.futures.process.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        say(executor.submit(abs, -8).result())
    say(open_context())
    import _csv  # noqa: F401 - native code


def with_torch():
    import torch
    import torch._dynamo.eval_frame
    from torch.multiprocessing import reductions

    say(torch.cuda.is_available(), torch.ones(2, device="cuda").sum().item())
    torch.cuda.set_device(0)
    model = torch.nn.Linear(1, 1).cuda().to("cuda:0")
    model(torch.ones(1, device="cuda")).backward()
    torch.optim.Adam(model.parameters()).step()
    torch.cuda.reset_accumulated_memory_stats()
    say(model.weight.device)
    # What needs a real card is called so that it refuses. The hook runs all the same.
    hooked = [member for member in vars(torch._C).values() if type(member) is type(say)]
    hooked = [member for member in hooked if member.__code__.co_filename.endswith("wrapping.py")]
    hooked += [member for name, member in vars(torch.optim.Optimizer).items() if name.endswith("health_check")]
    for function in (*hooked, torch.cuda.MemPool.__init__, reductions.rebuild_cuda_tensor):
        with contextlib.suppress(Exception), warnings.catch_warnings(record=True):
            function(no_such_keyword=None)


def with_libraries():
    """Those parts of Tune and Train that need no running Ray."""
    from ray import tune
    from ray.train.v2._internal import util
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.tune.experiment import Trial

    logging.disable()  # its lines have times
    tune.register_trainable("trainable", tune.Trainable)
    say(Trial("trainable").reset().status)
    say(type(DataParallelTrainer(lambda: None)).__name__)
    try:
        raise ValueError("it diverged")
    except ValueError as error:
        say(type(util.construct_user_exception_with_traceback(error)).__name__)


def with_ray():
    import ray

    # Its own arguments keep it on loopback, as the hook that would do so is broken.
    ray.init(address="local", num_cpus=2, num_gpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    _core(ray)
    _tune()
    ray.shutdown()


def _core(ray):
    @ray.remote(num_gpus=1, num_cpus=0)
    class Model:
        def use(self):
            return open_context()

        def leave(self):
            ray.actor.exit_actor()

        def divide(self, number):
            return 1 / number

    @ray.remote(num_gpus=1, max_calls=1)
    def use():
        return open_context()

    say(ray.get(use.remote()))
    killed, leaving = Model.remote(), Model.remote()
    say(ray.get([killed.use.remote(), leaving.use.remote()]))
    try:
        ray.get(killed.divide.remote(0))
    except ZeroDivisionError as error:
        say(repr(error.cause))
    ray.cancel(ray.remote(lambda: None).remote())
    ray.kill(killed)
    with contextlib.suppress(ray.exceptions.RayActorError):
        ray.get(leaving.leave.remote())
    del killed, leaving
    group = ray.util.placement_group([{"CPU": 1}])
    say(group.wait(100))
    ray.util.remove_placement_group(group)


def _tune():
    from ray import tune

    has_failed = os.path.abspath("has_failed")

    class Trainable(tune.Trainable):
        def reset_config(self, _config):
            return True

        def step(self):
            if self.config["number"] == 3 and not os.path.exists(has_failed):
                os.mkdir(has_failed)
                raise ValueError("only once")
            return {"square": self.config["number"] ** 2, "done": True}

    done = tune.run(
        Trainable,
        config={"number": tune.grid_search([1, 2, 3])},
        resources_per_trial={"cpu": 2},
        reuse_actors=True,
        max_failures=1,
        storage_path=os.path.abspath("storage"),
        verbose=0,
    )
    say([(trial.status, trial.last_result["square"]) for trial in done.trials])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    say("finished")
