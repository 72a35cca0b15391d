import copy
import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from readings import forked, succeeded, used_cards
from torch import nn
from torch.utils.checkpoint import checkpoint

CLASH = "Duplicate GPU detected|Multiple Ranks are using the same GPU"
SECOND = torch.device("cuda:1")


def _train(device, make_optimiser):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1)).to(device)
    optimiser, inputs = make_optimiser(model.parameters()), torch.randn(16, 4, device=device)
    for _ in range(3):
        optimiser.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    optimiser.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    parameter = next(model.parameters())
    assert {loss.device, parameter.device, parameter.grad.device, next(model.buffers()).device} == {device}
    return loss.item()


def optimisers_give_the_cpus_numbers():
    torch.cuda.set_device(1)  # or an optimiser's step opens a context on the current device too
    for make in (
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
        torch.optim.RMSprop,
        torch.optim.Adam,
        lambda parameters: torch.optim.AdamW(parameters, foreach=True),
        lambda parameters: torch.optim.Adam(parameters, fused=True),
    ):
        assert _train(SECOND, make) == _train(torch.device("cpu"), make)
    assert used_cards() == [1]


def mixed_precision_runs():
    model = nn.Linear(4, 1).to(SECOND)
    before, optimiser, scaler = model.bias.item(), torch.optim.SGD(model.parameters(), 1.0), torch.amp.GradScaler()
    for _ in range(2):  # the first scale overflows half precision, so that step is skipped
        optimiser.zero_grad()
        with torch.autocast("cuda", dtype=torch.float16):
            loss = model(torch.ones(4, device=SECOND)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    assert scaler.is_enabled()
    assert abs(model.bias.item() - (before - 1)) < 1e-5
    assert used_cards() == [1]


def streams_and_events_run():
    torch.cuda.set_device(1)
    side, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.Event(enable_timing=True)
    start.record()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == torch.accelerator.current_stream() == side
        torch.ones(1, device="cuda").record_stream(side)
    end.record()
    torch.accelerator.synchronize()
    assert torch.cuda.current_stream() != side
    assert start.elapsed_time(end) > 0
    assert used_cards() == [1]


def _scriptable(tensor: torch.Tensor, device: torch.device):
    return tensor + torch.zeros(1, device=torch.device("cpu")).to(device)


def layers_of_every_kind_run():
    sequence = torch.randn(3, 2, 4, device=SECOND, requires_grad=True)
    packed = nn.utils.rnn.pack_padded_sequence(sequence, [3, 2])
    lazy, linear = nn.LazyLinear(2).to(SECOND), nn.Linear(4, 4).to(SECOND)
    outputs = [
        nn.utils.rnn.pad_packed_sequence(nn.LSTM(4, 4).to(SECOND)(packed)[0])[0],
        nn.TransformerEncoderLayer(4, 2, 8, device=SECOND)(sequence),
        nn.Conv1d(2, 2, 1).cuda(1)(sequence),
        nn.Embedding(3, 2).to(SECOND)(torch.tensor([1], device=SECOND)),
        lazy(sequence),
        torch.distributions.Categorical(logits=sequence).entropy(),
        checkpoint(lambda x: linear(x) * torch.ones(1, device=x.device), sequence, use_reentrant=False),
        checkpoint(linear, sequence, use_reentrant=True),
        torch.compile(linear)(sequence),
        torch.jit.script(linear)(sequence),
        torch.jit.script(_scriptable)(sequence, torch.device("cpu")),
    ]
    assert [index for index, output in enumerate(outputs) if output.device != SECOND] == []
    sum(output.sum() for output in outputs).backward()
    assert lazy.weight.grad.device == sequence.grad.device == SECOND
    assert used_cards() == [1]


def data_parallel_takes_every_visible_card():
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1), nn.Linear(1, 1)).cuda()
    output = nn.DataParallel(model)(torch.randn(4, 1))
    output.sum().backward()
    assert (output.device.index, model[2].bias.grad.item()) == (0, 4)
    assert used_cards() == [0, 1]


def nccl_ranks_average_their_gradients():
    def rank(number):
        torch.cuda.set_device(number)
        dist.init_process_group("nccl", f"file://{os.path.abspath('store')}", rank=number, world_size=2)
        model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda(), device_ids=[number])
        for _ in range(2):
            model.zero_grad()
            model(torch.tensor([[number * 2.0]])).sum().backward()
        assert model.module.weight.grad.item() == 1
        total, names = torch.ones(1, device="cuda"), [None, None]
        dist.all_reduce(total, group=dist.new_group(backend="nccl"))
        dist.all_gather_object(names, number)
        dist.barrier(device_ids=[number])
        assert (total.item(), total.device.index, names, used_cards()) == (2, number, [0, 1], [number])
        dist.destroy_process_group()

    ranks = [forked(rank, number) for number in (0, 1)]
    assert all(map(succeeded, ranks))


def _ranks(work, backend="nccl"):
    def rank(number):
        dist.init_process_group(backend, f"file://{os.path.abspath(work.__name__)}", rank=number, world_size=2)
        work(number)

    assert all(map(succeeded, [forked(rank, number) for number in (0, 1)]))


def nccl_ranks_average_a_tensor():
    def averaging(number):
        loss, count = torch.full((2,), number + 1.0, device=number), torch.tensor([number + 2], device=number)
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        [count] = dist.all_reduce(count, dist.ReduceOp.AVG, async_op=True).get_future().wait()
        assert count.device == loss.device
        assert (loss.tolist(), count.item(), loss.device.index) == ([1.5, 1.5], 2, number)
        part, whole = torch.empty(1, device=number), torch.tensor([1.0, 3.0], device=number) * (number + 1)
        dist.reduce_scatter_tensor(part, whole, dist.ReduceOp.AVG)
        assert (part.item(), whole[0].item()) == ([1.5, 4.5][number], number + 1)

    _ranks(averaging)


def a_barrier_without_set_device_leaves_a_context_on_the_first_card():
    def forgetful(number):
        assert used_cards() == []
        dist.barrier()
        dist.all_reduce(torch.ones(1, device=number))
        assert used_cards() == sorted({0, number})

    _ranks(forgetful)


def a_first_barrier_also_goes_to_the_card_of_the_ranks_number():
    def crossed(number):
        torch.cuda.set_device(1 - number)
        dist.barrier()
        assert used_cards() == [0, 1]

    def crossed_after_a_collective(number):
        torch.cuda.set_device(1 - number)
        dist.all_reduce(torch.ones(1, device="cuda"))
        dist.barrier()
        assert used_cards() == [1 - number]

    _ranks(crossed)
    _ranks(crossed_after_a_collective)


def ranks_share_a_card_on_request_from_nccl_2_30():
    def summing(number):
        dist.all_reduce(total := torch.ones(1, device="cuda"))
        assert (total.item(), used_cards()) == (2, [0])

    def refused_unasked(number):
        with pytest.raises(dist.DistBackendError, match="Multiple Ranks are using the same GPU"):
            summing(number)

    def refused_by_an_older_release(number):
        with pytest.raises(dist.DistBackendError, match="Duplicate GPU detected"):
            summing(number)

    torch.cuda.nccl.version = lambda: (2, 30, 7)
    _ranks(refused_unasked)
    os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    _ranks(summing)
    torch.cuda.nccl.version = lambda: (2, 27, 5)
    _ranks(refused_by_an_older_release)


def object_collectives_use_the_current_device():
    def careful(number):
        with torch.cuda.device(number):
            dist.broadcast_object_list(message := [number])
        assert (message, used_cards()) == ([0], [number])

    def careless(number):
        with pytest.raises(dist.DistBackendError, match=CLASH):
            dist.all_gather_object([None, None], number)

    _ranks(careful)
    _ranks(careless)


def ranks_may_share_a_card_over_gloo_and_in_groups_of_their_own():
    def sharing(number):
        total = torch.ones(1, device="cuda")
        dist.all_reduce(total, group=[dist.new_group([rank], backend="nccl") for rank in (0, 1)][number])
        dist.all_reduce(total)
        assert total.item() == 2

    def on_the_host(number):
        dist.all_gather_object(numbers := [None, None], number)
        dist.all_reduce(torch.ones(1))
        dist.barrier()
        assert (numbers, used_cards()) == ([0, 1], [])

    _ranks(sharing, "gloo")
    _ranks(on_the_host, "cpu:gloo,cuda:nccl")


def ranks_send_to_each_other():
    def exchange(number):
        tensor = torch.full((1,), number, device=number)
        (dist.send if number else dist.recv)(tensor, 1 - number)
        assert (tensor.item(), used_cards()) == (1, [number])

    def clash(number):
        with pytest.raises(RuntimeError) as raised:  # the earlier rank only hears that the other has gone
            (dist.send if number else dist.recv)(torch.ones(1, device=0), 1 - number)
        Path(f"refusal-{number}").write_text(str(raised.value))

    _ranks(exchange)
    _ranks(clash)
    assert any(re.search(CLASH, path.read_text()) for path in Path().glob("refusal-*"))


def a_model_split_over_devices_trains():
    layers = [nn.Linear(2, 2), nn.Linear(2, 2).to(0), nn.Linear(2, 2).to(1)]
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    optimiser, values = torch.optim.Adam(parameters, foreach=True), torch.ones(2)
    for layer in layers:
        values = layer(values.to(layer.weight.device))
    values.sum().backward()
    nn.utils.clip_grad_norm_(parameters, 0.1)
    optimiser.step()
    assert all(optimiser.state[it]["exp_avg"].device == it.grad.device == it.device for it in parameters)
