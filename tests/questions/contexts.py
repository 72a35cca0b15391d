"""Listed questions: after this call, in a fresh process, has CUDA started, and where is there a context?"""

import functools
import importlib
import threading

import torch
import torch.utils.checkpoint
from torch import accelerator, cuda, nn
from torch.utils.data import DataLoader

from tests.questions.forks import ask_in_forks, cuda_state


def _on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def _leaf():
    return torch.ones(1, requires_grad=True)


def _backward():
    nn.Linear(2, 2)(torch.ones(2)).sum().backward()


def _step(optimiser):
    model = nn.Linear(2, 2)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimiser(model.parameters(), lr=0.1).step()


def _fake_tensor():
    with torch._subclasses.FakeTensorMode():
        torch.empty(2, device="cuda")


def _tensor_on_1(**options):
    return torch.ones(2, device="cuda:1", **options)


def _settle_on_1():
    cuda.set_device(1)
    return torch.ones(2, device="cuda")


def _enter_a_stream_on_1():
    with cuda.stream(cuda.Stream(1)):
        pass


# Those that only a real card can settle come first, in case time runs out.
_ONE_CARD = {
    "cpu_adam_step": lambda: _step(torch.optim.Adam),
    "current_stream": cuda.current_stream,
    "stream_is_capturing": lambda: cuda.current_stream().is_capturing(),
    "empty0": lambda: torch.empty(0, device="cuda:0"),
    "compile_cpu": lambda: torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)),
    "is_capturing": cuda.is_current_stream_capturing,
    "cpu_sgd_step": lambda: _step(torch.optim.SGD),
    "cpu_backward": _backward,
    "cpu_autograd_grad": lambda: torch.autograd.grad((leaf := _leaf()) * 2, leaf),
    "manual_seed": lambda: torch.manual_seed(0),
    "cpu_dataloader": lambda: list(DataLoader([1, 2])),
    "cpu_dataloader_pin": lambda: list(DataLoader([1, 2], pin_memory=True)),
    "is_pinned": lambda: torch.ones(1).is_pinned(),
    "pin_empty": lambda: torch.ones(0).pin_memory(),
    "accel_available": accelerator.is_available,
    "accel_current": accelerator.current_accelerator,
    "device_int": lambda: torch.device(0),
    "set_device0": lambda: cuda.set_device(0),
    "accel_set0": lambda: accelerator.set_device_index(0),
    "accel_sync": accelerator.synchronize,
    "rng_state": cuda.get_rng_state,
    "rng_state_all": cuda.get_rng_state_all,
    "bf16": cuda.is_bf16_supported,
    "autocast": lambda: torch.autocast("cuda", dtype=torch.bfloat16).__enter__(),
    "fraction0": lambda: cuda.set_per_process_memory_fraction(0.5, 0),
    "get_fraction": lambda: cuda.get_per_process_memory_fraction(0),
    "ipc_collect": cuda.ipc_collect,
    "cudnn_version": torch.backends.cudnn.is_available,
    "event": cuda.Event,
    "checkpoint_cpu": lambda: torch.utils.checkpoint.checkpoint(lambda x: x * 2, _leaf(), use_reentrant=False),
    "fake": _fake_tensor,
}
_TWO_CARDS = {
    "accel_set1": lambda: accelerator.set_device_index(1),
    "current_stream1": lambda: cuda.current_stream(1),
    "empty0_on1": lambda: torch.empty(0, device="cuda:1"),
    "tensor_on1": _tensor_on_1,
    "tensor1_empty_cache": lambda: (_tensor_on_1(), cuda.empty_cache()),
    "tensor1_sync": lambda: (_tensor_on_1(), cuda.synchronize()),
    "tensor1_pin": lambda: (_tensor_on_1(), torch.ones(2).pin_memory()),
    "tensor1_backward": lambda: (_tensor_on_1(requires_grad=True) * 2).backward(_tensor_on_1()),
    "tensor1_cpu_nonblocking": lambda: _tensor_on_1().to("cpu", non_blocking=True),
    "tensor1_current_stream": lambda: (_tensor_on_1(), cuda.current_stream()),
    "tensor1_stream_query": lambda: (_tensor_on_1(), cuda.current_stream().query()),
    "tensor1_cpu_adam_step": lambda: (_tensor_on_1(), _step(torch.optim.Adam)),
    "cpu_backward_after_set1": lambda: (_settle_on_1(), _backward()),
    "set1_cpu_adam_step": lambda: (_settle_on_1(), _step(torch.optim.Adam)),
    "set1_thread_pin": lambda: (_settle_on_1(), _on_a_thread(torch.ones(2).pin_memory)),
    "set1_thread_to": lambda: (_settle_on_1(), _on_a_thread(lambda: torch.ones(2).to("cuda:1", non_blocking=True))),
    "set1_thread_stream": lambda: (_settle_on_1(), _on_a_thread(_enter_a_stream_on_1)),
    "set1_thread_empty_cache": lambda: (_settle_on_1(), _on_a_thread(cuda.empty_cache)),
    "set1_thread_is_capturing": lambda: (_settle_on_1(), _on_a_thread(cuda.is_current_stream_capturing)),
    "set1_thread_with_device": lambda: (_settle_on_1(), _on_a_thread(lambda: cuda.device(1).__enter__())),
    "stream_ctx_on1": _enter_a_stream_on_1,
    "set1_rng_all": lambda: (_settle_on_1(), cuda.set_rng_state_all(cuda.get_rng_state_all()), torch.manual_seed(1)),
    "set1_fork_rng": lambda: (_settle_on_1(), torch.random.fork_rng().__enter__()),
    "generator1": lambda: torch.Generator("cuda:1"),
    "mem_info1": lambda: cuda.mem_get_info(1),
    "mem_stats1": lambda: (cuda.init(), cuda.memory_allocated(1)),
    "reset_peak": lambda: (cuda.init(), cuda.reset_peak_memory_stats(1)),
    "fraction1": lambda: cuda.set_per_process_memory_fraction(0.5, 1),
    "can_peer": lambda: cuda.can_device_access_peer(0, 1),
}


def ask(cards, deadline):
    # Optimisers import the compiler, which takes seconds. This spares each fork that.
    importlib.import_module("torch._dynamo")
    answers = {"import_dynamo": cuda_state()}
    calls = _ONE_CARD | _TWO_CARDS if cards > 1 else _ONE_CARD
    questions = {name: functools.partial(_state_after, call) for name, call in calls.items()}
    return answers | ask_in_forks(questions, spoils=lambda answer: True, deadline=deadline)


def _state_after(call):
    try:
        call()
    except Exception as error:
        return f"{cuda_state()}, {type(error).__name__}"
    return cuda_state()
