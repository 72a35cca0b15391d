import multiprocessing
import resource

import pytest
import torch
from readings import CONTEXT, MIB, forked, succeeded, tensor_bytes


def _mebibytes(count, make=torch.empty):
    return make(count * MIB, dtype=torch.uint8, device="cuda")


def memory_is_the_live_storages():
    base = torch.zeros(1000, device="cuda")
    view = base[:10].view(2, 5).detach()
    assert base.to("cuda") is base
    assert tensor_bytes(0) == torch.cuda.memory_reserved(0) == torch.cuda.memory_allocated() == 4000
    result = base + 1
    assert tensor_bytes(0) == 8000
    del base, result
    assert tensor_bytes(0) == 4000
    view.resize_(1500)
    assert tensor_bytes(0) == 6000
    del view
    assert tensor_bytes(0) == 0
    assert torch.cuda.max_memory_reserved(0) >= 8000
    assert torch.cuda.memory_stats(0)["reserved_bytes.all.freed"] >= 8000
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0


def a_module_takes_its_memory_with_it():
    model = torch.nn.Linear(10, 10, bias=False).cuda()
    model(torch.ones(10, device="cuda")).sum().backward()
    model.to(1)
    assert (tensor_bytes(0), tensor_bytes(1)) == (0, 800)
    model.cpu()
    assert tensor_bytes(1) == 0
    assert type(model.weight) is torch.nn.Parameter
    assert model.weight.grad.is_cpu


def large_tensors_cost_the_host_nothing():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    held = _mebibytes(2560), _mebibytes(1000, torch.zeros)
    assert held[1][:3].add_(1).tolist() == [1, 1, 1]
    assert tensor_bytes(0) == 3560 * MIB
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 * 1024
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory\. Tried to allocate 1000\.00 GiB"):
        _mebibytes(1024_000, torch.ones)


def the_card_is_shared_with_other_processes():
    ours, theirs = multiprocessing.Pipe()

    def neighbour():
        held = _mebibytes(3000)
        theirs.send(held.numel())
        theirs.recv()

    process = forked(neighbour)
    taken = ours.recv()
    assert torch.cuda.mem_get_info() == (4096 * MIB - taken - 2 * CONTEXT, 4096 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        _mebibytes(1000)
    assert tensor_bytes(0) == 0
    ours.send("leave")
    assert succeeded(process)
    assert _mebibytes(1000).is_cuda


def a_fraction_caps_tensors_and_not_the_context():
    torch.cuda.set_per_process_memory_fraction(0.25)
    held = _mebibytes(1024)
    assert tensor_bytes(0) == held.numel()
    with pytest.raises(torch.OutOfMemoryError, match=r"1\.00 GiB allowed"):
        torch.ones(1).cuda()
    assert torch.ones(1).cuda(1).is_cuda


def allocations_are_counted_for_good_on_their_own_device():
    def count(device):
        return torch.cuda.memory_stats(device)["allocation.all.allocated"]

    base = torch.ones(4, device="cuda")
    assert (count(0), count(1)) == (1, 0)
    base.view(2, 2).add_(1)
    assert count(0) == 1
    (base + 1).cpu()
    del base
    assert torch.cuda.memory_stats_as_nested_dict(0)["allocation"]["all"]["allocated"] == 2
    torch.cuda.reset_accumulated_memory_stats(0)
    assert count(0) == 0
