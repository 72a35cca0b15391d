"""Rules that one card can show. tests/hardware runs these on a real one, so they know nothing of the simulator."""

import copy
import copyreg
import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from readings import forked, succeeded
from torch import nn
from torch.nn.utils import rnn

SAME = "Expected all tensors to be on the same device"
HALF, FULL = torch.float16, torch.float32


def _outcomes(calls):
    """By each call's line, its error or the kind of device that its result is on."""
    outcomes = {}
    for call in calls:
        try:
            outcomes[call.__code__.co_firstlineno] = call().device.type
        except RuntimeError as error:
            outcomes[call.__code__.co_firstlineno] = str(error)
    return outcomes


def _assert_all(wanted, *calls):
    others = {line: outcome for line, outcome in _outcomes(calls).items() if not outcome.startswith(wanted)}
    assert not others, others


def _pair(*shape, dtype=FULL):
    return torch.ones(shape, dtype=dtype), torch.ones(shape, dtype=dtype, device="cuda")


def operands_on_different_devices_are_refused():
    (host, there), (indices, placed_indices) = _pair(2, 2), _pair(2, dtype=torch.long)
    for mode in (torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cuda")):
        with mode():
            _assert_all(
                SAME,
                lambda: host + there,
                lambda: there == host,
                lambda: 2 * there - host[0, :1],
                lambda: host * there.sum(),
                lambda: torch.tensor(0.0).add_(there.sum()),
                lambda: torch.add(there, 1, out=host),
                lambda: there @ host,
                lambda: torch.einsum("ij,jk", host, there),
                lambda: torch.cat([there, host]),
                lambda: torch.stack([there.sum(), host.sum()]),
                lambda: torch.where(host > 0, there, there),
                lambda: there.gather(0, indices[None]),
                lambda: there.index_select(0, indices),
                lambda: there.index_put((placed_indices,), host),
                lambda: nn.Linear(2, 2)(there),
                lambda: nn.Linear(2, 2).cuda()(host),
                lambda: nn.Embedding(2, 2).cuda()(indices),
                lambda: nn.LayerNorm(2)(there),
                lambda: nn.MultiheadAttention(2, 1)(there, there, there),
                lambda: F.cross_entropy(there, indices),
                lambda: F.cross_entropy(there, placed_indices, weight=host[0]),
                lambda: F.mse_loss(there, host),
                lambda: torch._foreach_add([there], [host]),
            )
    assert host.tolist() == [[1, 1], [1, 1]]


def some_refusals_have_words_of_their_own():
    host, there = _pair(1, 2, 2)
    _assert_all(f"{SAME}, but found at least two devices, cuda:0 and cpu!", lambda: host + there)
    _assert_all("indices should be either on cpu or on the same device", lambda: host[there > 0])
    _assert_all("Input type (torch.cuda.FloatTensor) and weight type (torch.F", lambda: nn.Conv1d(2, 2, 1)(there))
    _assert_all("Input and parameter tensors are not at the same device", lambda: nn.LSTM(2, 2)(there))
    _assert_all("Input and hidden tensors are not at the same device", lambda: nn.GRU(2, 2).cuda()(there, host))
    _assert_all("masked_fill_: Expected inputs to be on same device", lambda: host.masked_fill_(host > 0, there.sum()))
    _assert_all("'lengths' argument should be", lambda: rnn.pack_padded_sequence(there, there[0, 0].long()))


def an_optimiser_whose_state_was_left_behind_is_refused():
    for foreach in (False, True):
        model = nn.Linear(2, 2)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, foreach=foreach)
        model(torch.ones(2)).sum().backward()
        optimiser.step()
        model.cuda()
        with pytest.raises(RuntimeError, match="same device"):
            optimiser.step()


def scalars_indices_copies_and_lengths_may_be_on_the_host():
    (host, there), (indices, placed_indices) = _pair(2, 2), _pair(2, dtype=torch.long)
    scalar, sequence, lengths = torch.tensor(2.0), torch.ones(2, 2, 2, device="cuda"), torch.tensor([1, 2])
    packed = rnn.pack_padded_sequence(sequence, lengths, enforce_sorted=False)
    assert packed.batch_sizes.is_cpu
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            _assert_all(
                "cuda",
                lambda: scalar * there - scalar,
                lambda: scalar**there,
                lambda: scalar < there.sum(),
                lambda: there.clone().div_(scalar),
                lambda: torch.where(there > 0, there, scalar),
                lambda: there.masked_fill(there > 0, scalar),
                lambda: there[indices],
                lambda: there[host > 0],
                lambda: there[indices, placed_indices],
                lambda: there.index_put((indices,), there),
                lambda: there.index_put((placed_indices,), scalar),
                lambda: there.clone().copy_(host),
                lambda: there.new_tensor(host.numpy()),
                lambda: there.view_as(host).expand_as(host).reshape_as(host),
                lambda: there.tensor_split(indices)[0],
                lambda: there.narrow(0, indices[0], 1),
                lambda: there.repeat(indices[0], indices[:1]),
                lambda: rnn.pad_sequence([there, host]),
                lambda: rnn.pad_packed_sequence(nn.LSTM(2, 2).cuda()(packed)[0])[0],
                lambda: F.ctc_loss(sequence.log_softmax(2), placed_indices[:, None], lengths, indices),
                lambda: F.interpolate(sequence, size=[lengths[1]]),
                lambda: torch._foreach_mul([there], scalar)[0],
            )
    there[0], there[:, 1], there[there > 5] = host[0], host[0] * 2, scalar
    host[1] = there[0]
    assert host.tolist() == [[1, 1], [1, 2]]


def a_number_from_the_card_does_not_move_the_result():
    host, two = torch.ones(3), torch.tensor(2, device="cuda")
    _assert_all(
        "cpu",
        lambda: torch.zeros(two),
        lambda: torch.arange(two),
        lambda: torch.full((2,), two),
        lambda: torch.randperm(two),
        lambda: torch.tensor([two, two]),
        lambda: host[two] + host,
        lambda: host[:two] * 2,
        lambda: host.repeat(two),
        lambda: host.new_zeros(two) + host[:2],
        lambda: host.clone().fill_(two),
    )


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, seen):
        context.save_for_backward(result := tensor * 2)
        context.seen = seen
        return result

    @staticmethod
    def backward(context, gradient):
        context.seen += [gradient, *context.saved_tensors]
        return gradient * torch.full((2,), 2, device=gradient.device), None


def tensors_that_torch_makes_out_of_sight_are_not_refused():
    there, layer, made = torch.ones(2, device="cuda", requires_grad=True), nn.Linear(2, 2).cuda(), []
    layer.register_full_backward_hook(lambda layer, inputs, outputs: made.extend(inputs + outputs))
    hidden = layer(_Double.apply(there, made))
    hidden.register_hook(made.append)
    hidden.grad_fn.register_prehook(made.extend)
    (hidden * 3).sum().backward()
    assert len(made) == 6
    plain, generator = there.detach(), torch.Generator("cuda")
    made += [
        torch.func.grad(lambda x: (x * plain).sum())(plain),
        torch.vmap(lambda x: x + torch.ones((), device=x.device))(plain),
        torch.func.jacrev(torch.sin)(plain),
        torch.func.jvp(torch.sin, (plain,), (plain,))[1],
        torch.autograd.functional.jacobian(torch.sin, plain, vectorize=True),
        torch.from_dlpack(plain),
        torch.from_dlpack(torch.utils.dlpack.to_dlpack(plain)),
        torch.empty(0, device=plain.untyped_storage().device).set_(plain.untyped_storage()),
        torch.autograd.Variable(plain),
        torch.Tensor(plain),
        torch.jit.script(nn.Linear(2, 2).cuda())(plain),
        torch.jit.trace(torch.sin, plain)(plain),
        (torch.nested.nested_tensor([plain, plain], layout=torch.jagged) * 2).values()[:2],
        torch.randn(2, generator=copy.deepcopy(generator), device=generator.device),
    ]
    for index, tensor in enumerate(made):
        assert (tensor.exp() * torch.ones(2, device=tensor.device) + there).is_cuda, index
    torch.testing.assert_close(layer.bias, layer.bias.detach())
    _assert_all(SAME, lambda: there + torch.ones(2))


def _to_host(tensor: torch.Tensor):
    return tensor.cpu() + 1


def a_script_may_return_to_the_host():
    result = torch.jit.script(_to_host)(torch.ones(2, device="cuda"))
    assert (result * 2 + torch.ones(2) + torch.zeros(2, device=result.device)).numpy().tolist() == [5, 5]


def a_saved_script_remembers_its_device():
    script, file, notes = torch.jit.script(nn.Sequential(nn.Linear(2, 2)).cuda()), io.BytesIO(), {"note": ""}
    torch.jit.save(script, file, _extra_files={"note": "kept"})
    script.save("saved-script")
    loaded = [torch.jit.load(io.BytesIO(file.getvalue()), _extra_files=notes), torch.jit.load("saved-script")]
    loaded.append(torch.jit.load("saved-script", "cpu"))
    assert ([next(it.parameters()).device.type for it in loaded], notes) == (["cuda", "cuda", "cpu"], {"note": b"kept"})


def hooks_of_a_model_on_the_host_get_gradients_there():
    torch.ones(1, device="cuda")
    layer, seen = nn.Linear(2, 2), []
    layer.register_full_backward_hook(lambda layer, inputs, outputs: seen.extend(inputs + outputs))
    layer(torch.ones(2, requires_grad=True)).sum().backward()
    assert [gradient.device.type for gradient in seen] == ["cpu", "cpu"]


def autocast_follows_the_lists_for_cuda():
    full, layer = torch.ones(2, 4, device="cuda"), nn.Linear(4, 4).cuda()
    half = full.half()
    with torch.autocast("cuda"):
        low = [
            layer(half),
            layer(full),
            half @ full.T,
            nn.Conv1d(2, 2, 1).cuda()(half),
            nn.MultiheadAttention(4, 2).cuda()(half, half, half)[0],
            nn.LSTM(4, 4).cuda()(half)[0],
            half.relu() * 2,
            half.sum(dtype=HALF),
        ]
        high = [
            half.softmax(1),
            half.sum(),
            half.exp(),
            half**2,
            half.norm(),
            nn.LayerNorm(4).cuda()(half),
            F.mse_loss(half, full),
            F.cross_entropy(half, full[:, 0].long()),
            torch.dot(half[0], full[0]),
            nn.Linear(4, 4)(full.cpu()),
        ]
        with torch.autocast("cuda", enabled=False):
            high.append(layer(full))
        assert (full.double() @ full.double().T).dtype is torch.float64
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(full, full)
    with torch.autocast("cpu"):
        high.append(layer(full))
    assert [tensor.dtype for tensor in low + high] == [HALF] * len(low) + [FULL] * len(high)
    assert all(tensor.is_cuda for tensor in low)
    low[0].sum().backward()
    assert (layer.bias.grad.dtype, layer.bias.grad.tolist()) == (FULL, [2] * 4)
    with pytest.raises(RuntimeError, match="dtype"):
        layer(half)


class Boxes(torch.Tensor):
    pass


class Image(torch.Tensor):
    """Like torchvision's: it stays an image when it is moved or copied, and not when it is computed with."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
        return result.as_subclass(cls) if function in (torch.Tensor.to, torch.Tensor.clone) else result

    @property
    def device(self):
        with torch._C.DisableTorchFunctionSubclass():
            return super().device


def subclasses_keep_their_class():
    host, there = _pair(2)
    boxes, file = host.as_subclass(Boxes).cuda(), io.BytesIO()
    torch.save(boxes, file)
    kept = [
        boxes * 2,
        there + boxes,
        boxes[:1],
        boxes.half(),
        boxes.new_zeros(1, device="cuda"),
        boxes * torch.tensor(2).as_subclass(Boxes),
        torch.cat([there, boxes]),
        nn.Linear(2, 2).cuda()(boxes),
        there.as_subclass(Boxes),
        there.as_subclass(type(boxes)),
        Boxes(there),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ]
    assert [(type(it), it.device.type) for it in kept] == [(Boxes, "cuda")] * len(kept)
    assert (type(boxes.cpu()), boxes.cpu().is_cpu, "Boxes(" in repr(boxes)) == (Boxes, True, True)
    assert type(pickle.loads(ForkingPickler.dumps(boxes.cpu()))) is Boxes
    _assert_all(SAME, lambda: boxes + host, lambda: there + boxes.cpu())


def a_subclass_decides_what_keeps_its_class():
    image = torch.ones(2).as_subclass(Image).to("cuda").clone()
    assert ({Image: "found"}[type(image)], image.device.type) == ("found", "cuda")
    for plain in (image * 2, image.as_subclass(torch.Tensor)):
        assert (isinstance(plain, Image), plain.is_cuda) == (False, True)
    assert type(image.to("cpu")) is Image


def a_serializer_for_the_plain_class_is_found():
    class Pickler(pickle.Pickler):
        dispatch_table = dict.fromkeys((torch.Tensor, nn.Parameter), lambda tensor: (str, (tensor.device.type,)))

    there, file = torch.ones(2).cuda(), io.BytesIO()
    Pickler(file).dump([there, there * 2, nn.Parameter(there), there.cpu()])
    assert pickle.loads(file.getvalue()) == ["cuda", "cuda", "cuda", "cpu"]
    assert pickle.loads(pickle.dumps(there)).is_cuda
    copyreg.pickle(torch.Tensor, lambda tensor: (list, (tensor.tolist(),)))
    for module in (pickle, cloudpickle):
        assert pickle.loads(module.dumps({"weights": there})) == {"weights": [1, 1]}


def a_tensor_on_the_host_is_still_shared_between_processes():
    _pair(2)
    host = torch.ones(2)
    pickle.loads(ForkingPickler.dumps(host)).zero_()
    assert host.tolist() == [0, 0]


def a_generator_must_be_for_the_device():
    (host, there), on_host, on_card = _pair(2, 2), torch.Generator(), torch.Generator("cuda")
    _assert_all(
        "Expected a 'cuda' device type for generator but found 'cpu'",
        lambda: nn.init.normal_(there, generator=on_host),
        lambda: nn.init.kaiming_uniform_(there, generator=on_host),
        lambda: torch.randperm(2, device=0, generator=on_host),
    )
    _assert_all("Expected a 'cpu' device type", lambda: host.uniform_(generator=on_card))
    _assert_all(
        "cuda",
        lambda: nn.init.kaiming_uniform_(there, generator=on_card),
        lambda: nn.init.trunc_normal_(there, generator=on_card),
        lambda: torch.rand(2, out=there[0], generator=on_card),
        lambda: torch.normal(0, 1, (2,), device="cuda", generator=on_card),
    )
    with torch.device("cuda"):
        _assert_all("cuda", lambda: torch.rand(2, generator=on_card))
        _assert_all("cpu", lambda: torch.rand(2, device="cpu", generator=on_host))


def _join(name, rank=0, size=1, **options):
    dist.init_process_group("nccl", f"file://{os.path.abspath(name)}", rank=rank, world_size=size, **options)


def nccl_refuses_two_ranks_on_one_card():
    def rank(number, name, first_use):
        clash = f"Duplicate GPU detected : rank {number} and rank"  # NCCL's words before 2.30
        with pytest.raises(dist.DistBackendError, match=f"{clash}|Multiple Ranks are using the same GPU"):
            first_use(lambda **options: _join(name, number, 2, **options))

    uses = [
        lambda join: (join(), dist.all_reduce(torch.ones(1, device="cuda"))),
        lambda join: (join(), dist.barrier(device_ids=[0])),
        lambda join: (join(), nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())),
        lambda join: (join(device_id=torch.device("cuda:0")), dist.barrier()),
    ]
    for index, use in enumerate(uses):
        assert all(map(succeeded, [forked(rank, number, f"clash-{index}", use) for number in (0, 1)]))


def nccl_opens_a_context_for_a_barrier_or_an_object():
    def rank(name, use):
        _join(name)
        assert (dist.get_backend(), torch._C._cuda_hasPrimaryContext(0)) == ("nccl", False)
        use()
        torch.cuda.init()
        assert torch._C._cuda_hasPrimaryContext(0)
        with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
            dist.all_reduce(torch.ones(1))
        dist.all_reduce(torch.ones(1, device="cuda"), dist.ReduceOp.AVG)

    assert succeeded(forked(rank, "barrier", dist.barrier))
    assert succeeded(forked(rank, "object", lambda: dist.all_gather_object([None], "text")))
