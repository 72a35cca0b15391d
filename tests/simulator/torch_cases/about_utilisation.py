import threading
import time

import pynvml
import torch
from readings import forked, percent_since, succeeded

from placement_checks.simulator import kernels


def _shows(work, card=0):
    since = time.time()
    work()
    return percent_since(since, card) > 0


def a_loop_of_tiny_operations_is_busy_and_sleep_is_idle():
    x = torch.ones(2, 2, device="cuda:1")
    since = time.time()
    while time.time() < since + 0.5:
        x @ x
    assert percent_since(since, 1) > 50
    assert percent_since(since, 0) == 0
    assert not _shows(lambda: time.sleep(0.05), card=1)


def each_kind_of_work_shows():
    assert _shows(lambda: torch.ones(2, device="cuda"))
    assert _shows(lambda: torch.ones(2).to(1), card=1)
    x = torch.ones(2, device="cuda", requires_grad=True)
    loss, script = x.sum(), torch.jit.trace(torch.nn.ReLU(), torch.ones(2))
    for work in (lambda: x + 1, loss.backward, x.cpu, lambda: script(x), lambda: torch.cuda._sleep(1000)):
        assert _shows(work), work


def describing_and_allocating_are_no_work():
    x = torch.ones(2, device="cuda")
    assert not _shows(lambda: (x.shape, x.device, x.numel(), len(x), x.untyped_storage(), x.to("cuda")))
    assert not _shows(lambda: (torch.empty(2, device="cuda"), torch.ones(2) + 1, torch.cuda.synchronize()))


def a_long_operation_is_busy_while_it_runs():
    x, seen = torch.ones(1, device="cuda"), []

    def in_the_middle(value):
        since = time.time()
        time.sleep(0.2)
        seen.append((percent_since(since, 0), torch.cuda.utilization()))
        return value

    x.apply_(in_the_middle)
    assert seen == [(100, 100)]


def an_operation_that_fails_ends_its_work():
    x = torch.ones(2, device="cuda")
    try:
        x @ torch.ones(3, device="cuda")
    except RuntimeError:
        assert not _shows(lambda: time.sleep(0.01))
    else:
        raise AssertionError("the sizes differ")


def a_fork_leaves_its_parents_work_alone():
    torch.ones(1, device="cuda")
    assert not _shows(lambda: succeeded(forked(lambda: torch.ones(2) + 1)))
    threading.Thread(target=torch.cuda._sleep, args=[10**12], daemon=True).start()
    while not _shows(lambda: time.sleep(0.01)):
        pass
    assert succeeded(forked(pynvml.nvmlInit))
    assert percent_since(time.time() - 0.001, 0) == 100


def kernels_follow_the_current_device():
    torch.ones(1, device="cuda")
    torch.cuda.set_device(1)
    assert _shows(lambda: kernels.run(0.001), card=1)
