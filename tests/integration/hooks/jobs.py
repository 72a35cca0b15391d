"""Jobs that between them reach every hook of the probe: `jobs.py NAME`. What they print does not vary."""

import contextlib
import os
import sys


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
    with contextlib.suppress(TypeError):
        reductions.rebuild_cuda_tensor()
    say(model.weight.device)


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

    @ray.remote(num_gpus=1, max_calls=1)
    def divide(number):
        open_context()
        return 1 / number

    say(ray.get(divide.remote(2)))
    try:
        ray.get(divide.remote(0))
    except ZeroDivisionError as error:
        say(repr(error.cause))
    killed, leaving = Model.remote(), Model.remote()
    say(ray.get([killed.use.remote(), leaving.use.remote()]))
    ray.cancel(divide.remote(1))
    ray.kill(killed)
    with contextlib.suppress(ray.exceptions.RayActorError):
        ray.get(leaving.leave.remote())
    del killed, leaving
    group = ray.util.placement_group([{"GPU": 1}])
    say(group.wait(100))
    ray.util.remove_placement_group(group)


def _tune():
    from ray import tune

    class Trainable(tune.Trainable):
        def reset_config(self, _config):
            return True

        def step(self):
            open_context()
            return {"share": 1 / self.config["parts"], "done": True}

    done = tune.run(
        Trainable,
        config={"parts": tune.grid_search([1, 2, 0])},
        resources_per_trial={"gpu": 2},
        reuse_actors=True,
        raise_on_failed_trial=False,
        storage_path=os.path.abspath("storage"),
        verbose=0,
    )
    say([(trial.status, trial.last_result.get("share")) for trial in done.trials])
    say(done.trials[-1].reset().status)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    say("finished")
