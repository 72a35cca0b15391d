"""Which contexts count as use, on torch's own allocator and with its own ways of opening them."""

import pytest

pytestmark = pytest.mark.ray

WORK = """
import ctypes, multiprocessing, os, subprocess, sys, time
import ray

def adam():
    import torch
    torch.cuda.get_device_name()
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()

def pins():
    import torch
    list(torch.utils.data.DataLoader(torch.ones(4), pin_memory=True))

def selects():
    import torch
    torch.cuda.set_device(0)

def allocates():
    import torch
    torch.cuda.set_device(0)
    torch.empty(4, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()

def shares_with_ctypes():
    selects()
    ctypes.CDLL("libcuda.so.1").cuInit(0)

ALLOCATES = "import torch; torch.cuda.set_device(0); kept = torch.empty(4, device='cuda')"

def pool():
    with multiprocessing.get_context("fork").Pool(1) as children:
        children.apply(exec, [ALLOCATES, {}])

def killed_child():
    code = f"{ALLOCATES}; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()

def engine():
    import torch
    torch.cuda.set_device(0)
    allocator = torch.cuda.memory.CUDAPluggableAllocator(os.environ["STUB_ALLOCATOR"], "allocate", "release")
    weights = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(weights):
        return allocator, weights, [torch.empty(12 << 20, dtype=torch.uint8, device="cuda") for _ in range(600)]

def run(function, **variables):
    '''In an actor that is killed as soon as it has answered.'''
    def call(self):
        self.kept = function()
    kind = ray.remote(type(variables.pop("name", function.__name__), (), {"call": call}))
    actor = kind.options(num_gpus=1, runtime_env={"env_vars": variables}).remote()
    ray.get(actor.call.remote())
    ray.kill(actor)

ray.init(num_cpus=1)
"""

TRAIN = """
import tempfile
from ray import train
from ray.train.torch import TorchTrainer

def loop():
    import torch
    torch.nn.Linear(8, 1)(torch.ones(4, 8)).sum().backward()

with tempfile.TemporaryDirectory() as storage:
    scaling = train.ScalingConfig(num_workers=1, use_gpu=True)
    TorchTrainer(loop, scaling_config=scaling, run_config=train.RunConfig(storage_path=storage)).fit()
"""


@pytest.fixture
def watched(observe, tmp_path):
    def run(script):
        (tmp_path / "job.py").write_text(script)
        observed = observe(f"{{gpus: 1, timeout: 5m, script: {tmp_path / 'job.py'}}}", gpus="real")
        assert observed.evidence.outcome.script_status == 0, observed.evidence.outcome
        return observed

    return run


def role_of(run, context):
    return next(work.role for work in run.evidence.assignments if work.process == context.process)


def contents(run):
    return {role_of(run, context): context.contents for context in run.evidence.contexts}


def opening_call(run, role):
    [process] = {work.process for work in run.evidence.assignments if work.role == role}
    [calls] = [each.calls for each in run.evidence.processes if each.id == process]
    return [call for call in calls if call.act == "context"][-1]


def test_a_context_is_empty_only_if_torch_opened_it_and_nothing_could_have_used_it(watched):
    run = watched(
        WORK
        + "for function in (adam, pins, engine): run(function)\n"
        + "run(lambda: exec(ALLOCATES), name='asynchronous', PYTORCH_CUDA_ALLOC_CONF='backend:cudaMallocAsync')"
    )
    assert contents(run) == {"adam": "nothing", "pins": "nothing", "engine": "something", "asynchronous": "something"}
    run.assert_only(reserved_gpus_used="never_used")
    call = opening_call(run, "adam")
    assert (call.site.code, call.exact) == ("optimizer.step()", True)
    [engines] = [context for context in run.evidence.contexts if role_of(run, context) == "engine"]
    assert engines.overhead is None, "what the pluggable allocator took is no overhead"


@pytest.mark.slow
def test_use_that_the_allocator_does_not_count_or_that_is_cut_short_is_still_use(watched):
    run = watched(
        WORK
        + "for function in (allocates, shares_with_ctypes, pool, killed_child): run(function)\n"
        + "run(allocates, name='uncached', PYTORCH_NO_CUDA_MEMORY_CACHING='1')"
    )
    roles = ("allocates", "shares_with_ctypes", "child of pool", "child of killed_child", "uncached")
    assert contents(run) == dict.fromkeys(roles, "something")
    run.assert_passed("reserved_gpus_used")


def test_ray_train_opens_a_context_for_a_loop_that_stays_on_the_cpu(watched):
    run = watched(TRAIN)
    assert contents(run) == {"train worker": "nothing"}
    run.assert_only(reserved_gpus_used="never_used")
    assert opening_call(run, "train worker").site.call == "torch.cuda.set_device"
