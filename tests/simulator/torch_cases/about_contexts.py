import contextlib
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from readings import forked, rows, succeeded, tensor_bytes, used_cards


def counting_devices_does_not_fix_the_mask():
    assert torch.cuda.device_count() == 2
    with pytest.raises(OSError, match="not loaded"):
        ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert torch.cuda.device_count() == 1
    torch.zeros(1, device="cuda")
    assert used_cards() == [1]


def asking_for_availability_fixes_the_mask():
    assert torch.cuda.is_available()
    assert not torch.cuda.is_initialized()
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    torch.zeros(1, device="cuda")
    assert used_cards() == [0]


def the_nvml_based_check_does_not_fix_the_mask():
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    assert torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    torch.zeros(1, device="cuda")
    assert used_cards() == [1]


def an_empty_mask_sticks():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert not torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
        torch.zeros(1, device="cuda")


def an_ordinal_past_the_mask_is_invalid():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    for use in (
        lambda: torch.zeros(1, device="cuda:1"),
        lambda: torch.ones(1).cuda(1),
        lambda: torch.cuda.set_device(1),
    ):
        with pytest.raises(RuntimeError, match="CUDA error: invalid device ordinal"):
            use()
    assert used_cards() == []


def questions_and_a_backward_pass_on_the_cpu_make_no_context():
    torch.manual_seed(0)
    assert torch.cuda.get_device_name(1) == "NVIDIA T1000"
    assert torch.cuda.current_device() == torch.accelerator.current_device_index() == 0
    assert torch.cuda.memory_reserved(1) == torch.cuda.max_memory_reserved(1) == 0
    assert torch.cuda.is_bf16_supported()
    torch.cuda.set_per_process_memory_fraction(0.5)
    torch.cuda.empty_cache()
    torch.cuda.Event()
    torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())
    model = torch.nn.Linear(2, 2)
    with torch.cuda.device(0), torch.autocast("cuda"):
        model(torch.ones(2)).sum().backward()
    torch.optim.SGD(model.parameters()).step()
    assert used_cards() == []


def some_contexts_hold_nothing():
    def check(use):
        use()
        assert (used_cards(), tensor_bytes(0)) == ([0], 0)
        assert torch.cuda.memory_stats(0)["allocation.all.allocated"] == 0

    uses = [lambda: torch.cuda.set_device(0), torch.cuda.current_stream, lambda: torch.empty(0, device="cuda")]
    if torch.__version__ >= "2.13":
        uses.append(lambda: torch.optim.Adam(torch.nn.Linear(2, 2).parameters()).step())
    for use in uses:
        assert succeeded(forked(check, use))


def a_backward_pass_on_the_cpu_fixes_the_mask_and_spoils_forks():
    def child():
        with pytest.raises(RuntimeError, match="CUDA driver initialization failed"):
            torch.zeros(1, device="cuda")

    torch.ones(1, requires_grad=True).sum().backward()
    assert succeeded(forked(child))
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    torch.zeros(1, device="cuda")
    assert used_cards() == [0]


def each_way_to_a_context_takes_only_its_card():
    def check(use, cards):
        use()
        assert used_cards() == cards

    for use, cards in [
        (lambda: torch.cuda.set_device(1), [1]),
        (lambda: torch.accelerator.set_device_index(1), [1]),
        (lambda: torch.cuda.mem_get_info(1), [1]),
        (lambda: torch.cuda.synchronize(1), [1]),
        (lambda: torch.cuda.Stream(1), [1]),
        (lambda: contextlib.ExitStack().enter_context(torch.cuda.device(1)), [1]),
        (lambda: torch.ones(1).pin_memory(), [0]),
        (lambda: (torch.ones(1, device=1), torch.ones(1, pin_memory=True)), [1]),
    ]:
        assert succeeded(forked(check, use, cards)), use.__code__.co_firstlineno


def the_current_device_belongs_to_the_thread():
    torch.cuda.set_device(1)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: (torch.ones(1).cuda() + 1).device).result() == torch.device("cuda:0")
    with torch.cuda.device(0):
        assert torch.ones(1, device="cuda").get_device() == 0
    assert torch.ones(1, device="cuda").get_device() == 1


def a_fork_after_initialisation_cannot_use_cuda():
    def child():
        assert not torch.cuda.is_initialized()
        with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
            torch.zeros(1, device="cuda")

    torch.cuda.is_available()
    assert succeeded(forked(child))
    torch.zeros(1, device="cuda")
    assert succeeded(forked(child))


def data_loader_workers_are_not_listed():
    weights = torch.ones(4, device="cuda")
    loader = torch.utils.data.DataLoader(torch.ones(8, 4), batch_size=4, num_workers=2, pin_memory=True)
    for batch in loader:
        assert batch.is_pinned()
        assert (batch.cuda(non_blocking=True) @ weights).tolist() == [4] * 4
        assert (list(rows(0)), rows(1)) == ([os.getpid()], {})
