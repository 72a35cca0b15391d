import copy
import io
import os
import pickle
import re
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from readings import forked, succeeded, tensor_bytes, used_cards

from placement_checks.simulator.torch_cuda.generators import TAKE_A_GENERATOR

SECOND = torch.device("cuda:1")


def factories_and_transfers_reach_the_device():
    host = torch.ones(2)
    there = host.to(SECOND)
    made = [
        *(torch.zeros(2, device=device) for device in (1, "cuda:1", SECOND, torch.device(1))),
        torch.tensor([1, 2], device=SECOND),
        torch.as_tensor(there),
        torch.as_tensor(np.ones(2), device=SECOND),
        torch.arange(2, device=SECOND),
        torch.randn(2, device=SECOND, generator=torch.Generator(SECOND)),
        torch.normal(0.0, 1.0, (2,), device=SECOND),
        torch.eye(2, device=SECOND).to_sparse(),
        torch.ones_like(there),
        torch.ones_like(host, device=SECOND),
        there.new_zeros(3),
        there.new_tensor([1]),
        host.new_ones(3, device=SECOND),
        host.cuda(1),
        host.to(there),
        host.to(device=1, dtype=torch.half),
        host.type_as(there),
        there.to(torch.int),
        there.type(torch.cuda.LongTensor),
        torch.cuda.FloatTensor([1, 2], device=1),
        torch.nn.Parameter(there),
        torch.cat([there, there]),
        *there.max(0),
        torch.tensor(2.0) * there,
    ]
    assert [(index, tensor.device) for index, tensor in enumerate(made) if tensor.device != SECOND] == []
    assert used_cards() == [1]
    assert (there.type(), repr(there)) == ("torch.cuda.FloatTensor", "tensor([1., 1.], device='cuda:1')")
    assert f"{there.sum():.2f}" == "2.00"


def what_belongs_on_the_host_stays_there():
    host, there = torch.ones(2), torch.ones(2, device="cuda")
    made = [
        there.cpu(),
        there.to("cpu", torch.double),
        there.to(host),
        there.type_as(host),
        there.type(torch.FloatTensor),
        host.copy_(there),
        host.view_as(there),
        torch.zeros_like(there, device="cpu"),
        there.new_zeros(1, device="cpu"),
        torch.as_tensor(there, device="cpu"),
    ]
    assert [index for index, tensor in enumerate(made) if type(tensor) is not torch.Tensor] == []
    assert tensor_bytes(0) == 8
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        np.asarray(there)


def two_cards_do_not_mix():
    first, second = torch.ones(2, device=0), torch.ones(2, device=1)
    for mistake in (lambda: first + second, lambda: first * second.sum(), lambda: first.lerp_(second, 0.5)):
        with pytest.raises(RuntimeError, match="found at least two devices, cuda:0 and cuda:1!"):
            mistake()
    with pytest.raises(RuntimeError, match=r"on the same device as the indexed tensor \(cuda:0\)"):
        first[second.long()]
    assert first.copy_(second).device.index == 0
    assert [tensor.device.index for tensor in torch.broadcast_tensors(first, second)] == [0, 1]
    assert [tensor.device.index for tensor in torch._foreach_mul([first, second], 2)] == [0, 1]


def a_transfer_is_a_differentiable_copy():
    array = np.ones(2, dtype=np.float32)
    torch.as_tensor(array, device="cuda").add_(1)
    torch.from_numpy(array).cuda().add_(1)
    assert array.tolist() == [1, 1]
    host = torch.ones(2, requires_grad=True)
    there = host.cuda()
    gradients = torch.autograd.grad((there * 3).sum(), [host, there])
    assert [(gradient.device.type, gradient.tolist()) for gradient in gradients] == [("cpu", [3, 3]), ("cuda", [3, 3])]


def the_default_device_is_followed():
    with torch.device("cuda:1"):
        assert torch.nn.Linear(2, 2).weight.device == SECOND
    assert torch.ones(1).is_cpu
    torch.set_default_device(1)
    assert torch.tensor([1]).device == torch.get_default_device() == SECOND
    assert torch.ones(1, device="cpu").is_cpu
    assert torch.ones(1).cpu().is_cpu
    assert (tensor := torch.ones(1)).to(SECOND) is tensor
    assert used_cards() == [1]
    torch.set_default_tensor_type(torch.cuda.DoubleTensor)
    assert torch.ones(1).type() == torch.Tensor(2).type() == "torch.cuda.DoubleTensor"
    torch.set_default_tensor_type("torch.FloatTensor")
    assert torch.ones(1).type() == "torch.FloatTensor"


def a_checkpoint_remembers_its_device():
    def save():
        torch.save({"state": torch.nn.Linear(2, 2).to(1).state_dict(), "where": SECOND}, "checkpoint")

    def load(**options):
        return torch.load("checkpoint", **options)["state"]["weight"].device

    def load_without_a_gpu():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        with pytest.raises(RuntimeError, match="Attempting to deserialize object on a CUDA device"):
            load()

    assert succeeded(forked(save))
    assert succeeded(forked(load_without_a_gpu))
    assert (load(map_location="cpu").type, used_cards()) == ("cpu", [])
    for location in ("cuda", {"cuda:1": "cuda:0"}, torch.device(0), lambda storage, _: storage.cuda(0)):
        assert (load(map_location=location).index, used_cards()) == (0, [0])
    assert (load(), used_cards()) == (SECOND, [0, 1])


def a_script_module_loads_onto_a_device():
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), "script")
    model = torch.jit.load("script", map_location=SECOND)
    assert (model.weight.device, tensor_bytes(1)) == (SECOND, 24)


def copies_keep_their_device_class_and_sharing():
    parameter = torch.nn.Parameter(torch.ones(4, device=SECOND))
    for duplicate in (copy.deepcopy(parameter), pickle.loads(pickle.dumps(parameter))):
        assert isinstance(duplicate, torch.nn.Parameter)
        assert (duplicate.device, duplicate.requires_grad, duplicate.tolist()) == (SECOND, True, [1] * 4)
        assert duplicate.data_ptr() != parameter.data_ptr()
    assert tensor_bytes(1) == 2 * 16

    base, file = torch.zeros(4, device=SECOND), io.BytesIO()
    torch.save([base, base[:2]], file)
    for whole, part in (copy.deepcopy([base, base[:2]]), torch.load(io.BytesIO(file.getvalue()))):
        part += 1
        assert (whole.device, whole.tolist()) == (SECOND, [1, 1, 0, 0])
    assert pickle.loads(ForkingPickler.dumps(base)).device == SECOND


def replaced_classes_still_pass_for_the_originals():
    assert isinstance(torch.ones(1).device, torch.device)
    assert isinstance(SECOND, str | torch.device)
    assert isinstance(torch.default_generator, torch.Generator)
    assert pickle.loads(pickle.dumps([SECOND, torch.zeros])) == [SECOND, torch.zeros]


def what_is_not_modelled_says_so():
    for use in (torch.cuda.CUDAGraph, torch.cuda.memory_snapshot, lambda: torch.cuda.caching_allocator_alloc(1)):
        with pytest.raises(NotImplementedError, match="The GPU simulator does not model"):
            use()


def every_function_that_takes_a_generator_is_known():
    schemas = map(str, torch._C._jit_get_all_schemas())
    names = {re.match(r"aten::(\w+)", text)[1] for text in schemas if re.match(r"aten::.*Generator\? generator", text)}
    public = {name for name in names if callable(getattr(torch, name, None)) or hasattr(torch.Tensor, name)}
    assert "randn" in public
    assert public <= set(TAKE_A_GENERATOR.split())
