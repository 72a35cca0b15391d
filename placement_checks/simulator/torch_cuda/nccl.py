"""Lets `torch.distributed` make NCCL groups on the simulator. Gloo carries the data, under NCCL's rules about devices.

The rule that matters for placement is that two ranks of one group may not share a card. Besides, an NCCL group refuses
CPU tensors, and its operations open contexts. A function here whose first parameter is `original` stands in for one of
torch's; see `patching.wrap`.
"""

import datetime
import functools
import inspect
import os
import weakref
from typing import Any

import torch
import torch.cuda.nccl
import torch.distributed as dist

from placement_checks.simulator.torch_cuda.device_rules import HOST
from placement_checks.simulator.torch_cuda.operands import where_is
from placement_checks.simulator.torch_cuda.patching import Original, wrap
from placement_checks.simulator.torch_cuda.runtime import runtime
from placement_checks.simulator.torch_cuda.tensors import Tensor, likeliest_ordinal, tensors_in

_SHARES_CARDS_FROM = (2, 30)
"""From this release, ranks may share a card on request, and the refusal has other words."""
_ANSWER_BYTES = 64
"""The length to which each rank pads its text in `_exchange`, so that all send tensors of one size."""
_COLLECTIVES = """
    allreduce allreduce_coalesced broadcast reduce gather scatter allgather allgather_coalesced _allgather_base
    all_gather_single all_gather_single_coalesced allgather_into_tensor_coalesced reduce_scatter _reduce_scatter_base
    reduce_scatter_single reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced
    alltoall alltoall_base all_to_all_single
"""


class _Communicator:
    """One rank's part in an NCCL group.

    `_new_group` makes it. Each operation of the group then calls `use` or `barrier` before gloo does the work. As in
    NCCL, the ranks compare their cards at the first operation, or at once if the group is `bound` to a device by
    `device_id`. `takes_host` says that the group has a backend for CPU tensors too.
    """

    def __init__(self, group: Any, store: Any, *, takes_host: bool, bound: int | None) -> None:
        self.takes_host = takes_host
        self.bound = bound
        self._rank, self._size = group.rank(), group.size()
        self._gloo = group._get_backend(torch.device(HOST))
        self._store = dist.PrefixStore("simulated-nccl", store)
        self._ordinal: int | None = None
        self._is_connected = False

    def use(self, tensors: list[Tensor], peer: int | None = None) -> None:
        """Checks the tensors of a collective or, with `peer`, of a send or a receive."""
        if not self.takes_host and any(where_is(tensor) == HOST for tensor in tensors):
            raise RuntimeError("No backend type associated with device type cpu")
        ordinal = likeliest_ordinal(tensors)
        if ordinal is None:
            return
        if peer is None:
            self.connect(ordinal)
        else:
            self._meet(ordinal, peer)

    def barrier(self, device_ids: list[int]) -> None:
        """Opens the contexts that a barrier opens, and compares the ranks' cards."""
        chosen = device_ids[0] if device_ids else self.bound
        if chosen is None:
            runtime.context(runtime.current())
            chosen = self._ordinal
        if chosen is None:  # torch then goes by the rank, so ranks that see the same cards do not clash yet
            guessed = dist.get_rank() % runtime.device_count()
            runtime.work_on(guessed)
            self._compare(guessed, is_final=False)
        else:
            self.connect(chosen)

    def connect(self, ordinal: int) -> None:
        """Opens a context on the device, and raises if two ranks of the group are on one card."""
        runtime.context(ordinal)
        if self._ordinal is None:
            self._ordinal = ordinal
        self._compare(ordinal, is_final=True)

    def _compare(self, ordinal: int, *, is_final: bool) -> None:
        """Waits for all ranks' cards, and raises if two are the same.

        A card that is not `is_final` is only torch's guess, so the ranks compare again at the next operation. They all
        read the same answers, and so agree on when to stop.
        """
        if self._is_connected:
            return
        answers = [answer.split() for answer in self._exchange(f"{_card(ordinal)} {is_final}")]
        cards = [card for card, _ in answers]
        # Every rank fails, and one of a clashing pair names itself.
        for rank in (self._rank, *range(self._size)):
            for other, card in enumerate(cards):
                if other != rank and card == cards[rank] and not _may_share_cards():
                    raise _duplicate(rank, other, card)
        self._is_connected = all(final == "True" for _, final in answers)

    def _exchange(self, text: str) -> list[str]:
        """Sends a text to all ranks, and returns the texts of all.

        It goes over gloo, since the store ends with rank 0, which may have failed before another rank has read it.
        """
        own = torch.frombuffer(bytearray(text.ljust(_ANSWER_BYTES).encode()), dtype=torch.uint8)
        answers = [own.clone() for _ in range(self._size)]
        self._gloo.allgather([answers], [own]).wait()
        return [bytes(answer.tolist()).decode() for answer in answers]

    def _meet(self, ordinal: int, peer: int) -> None:
        """Raises if the peer of a send or a receive is on the same card.

        Only the later of the two sees the clash: waiting for the other could deadlock a ring of sends.
        """
        if self._is_connected or peer == self._rank or _may_share_cards():
            return
        card = _card(ordinal)
        self._store.set(f"pair/{self._rank}", card)
        if self._store.check([f"pair/{peer}"]) and self._store.get(f"pair/{peer}").decode() == card:
            raise _duplicate(self._rank, peer, card)


_communicators: weakref.WeakKeyDictionary[Any, _Communicator] = weakref.WeakKeyDictionary()


def install() -> None:
    if not dist.is_available():
        return
    dist.is_nccl_available = dist.distributed_c10d.is_nccl_available = lambda: True
    dist.distributed_c10d.default_pg_nccl_timeout = datetime.timedelta(minutes=10)
    if not hasattr(torch._C, "_nccl_version"):  # a CUDA build knows which NCCL comes with it
        torch.cuda.nccl.version = lambda: (2, 30, 7) if torch.__version__ >= "2.14" else (2, 27, 5)
    wrap(dist.distributed_c10d, "_new_process_group_helper", _new_group)
    for name in _COLLECTIVES.split():
        wrap(dist.ProcessGroup, name, _collective)
    for name in ("_verify_params_across_processes", "_broadcast_coalesced"):  # DistributedDataParallel's
        wrap(dist, name, _collective)
    wrap(dist.ProcessGroup, "send", _point_to_point)
    wrap(dist.ProcessGroup, "recv", _point_to_point)
    wrap(dist.ProcessGroup, "barrier", _barrier)
    # Torch reads this to choose the device for object collectives and barriers.
    dist.ProcessGroup._device_types = property(functools.partial(_device_types, dist.ProcessGroup._device_types))


def _new_group(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Makes a gloo group where an NCCL group is asked for, and enters it in torch's tables as the one asked for."""
    call = inspect.signature(original).bind(*args, **kwargs)
    backend = call.arguments["backend"]
    config = dist.distributed_c10d.BackendConfig(backend)
    backends = config.get_device_backend_map()
    bound = runtime.ordinal(call.arguments.pop("device_id", None))
    if backends.get("cuda") != "nccl":
        return original(*call.args, **call.kwargs)
    has_gpu = runtime.device_count() > 0
    if not has_gpu and backend != dist.Backend.UNDEFINED:
        raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
    call.arguments.update(backend=dist.Backend("gloo"), backend_options=None)
    group, store = original(*call.args, **call.kwargs)
    if not has_gpu or not isinstance(group, dist.ProcessGroup):  # this rank is no member
        return group, store
    world = dist.distributed_c10d._world
    world.pg_map[group], world.pg_backend_config[group] = (backend, store), str(config)
    if bound is None and dist.is_initialized() and dist.group.WORLD in _communicators:
        bound = _communicators[dist.group.WORLD].bound
    # With no backend named, whether gloo is there as well depends on torch's release and build.
    takes_host = HOST in backends or backend == dist.Backend.UNDEFINED
    _communicators[group] = communicator = _Communicator(group, store, takes_host=takes_host, bound=bound)
    if bound is not None:
        communicator.connect(bound)
    return group, store


def _collective(original: Original, group: Any, *args: Any, **kwargs: Any) -> Any:
    if group in _communicators:
        _communicators[group].use(tensors_in((args, kwargs)))
        options = next((argument for argument in (*args, *kwargs.values()) if hasattr(argument, "reduceOp")), None)
        if options is not None and options.reduceOp == dist.ReduceOp.AVG:
            options.reduceOp = dist.ReduceOp.SUM  # the gloo of torch 2.6 cannot average
            original(group, *args, **kwargs).wait()
            return _as_averages(tensors_in(args[:1]), group.size())
    return original(group, *args, **kwargs)


def _as_averages(totals: list[Tensor], ranks: int) -> Any:
    """Turns sums into averages, and returns a finished `Work` for them.

    Gloo's own `Work` would copy the sums over them again at the next wait.
    """
    for total in totals:
        total.data.div_(ranks, rounding_mode=None if total.is_floating_point() else "trunc")
    future = torch.futures.Future()
    future.set_result(totals)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _point_to_point(original: Original, group: Any, tensors: list[Tensor], peer: int, *args: Any, **kwargs: Any) -> Any:
    if group in _communicators:
        _communicators[group].use(tensors, peer)
    return original(group, tensors, peer, *args, **kwargs)


def _barrier(original: Original, group: Any, opts: Any = None, **kwargs: Any) -> Any:
    communicator = _communicators.get(group)
    device_ids = list(getattr(opts, "device_ids", ()))
    if communicator and (device_ids or communicator.bound is not None or not communicator.takes_host):
        communicator.barrier(device_ids)
    if isinstance(opts, dist.BarrierOptions):
        opts.device, opts.device_ids = torch.device(HOST), []
    return original(group, *([] if opts is None else [opts]), **kwargs)


def _device_types(original: Any, group: Any) -> Any:
    communicator = _communicators.get(group)
    return [torch.device("cuda")] if communicator and not communicator.takes_host else original.__get__(group)


def _card(ordinal: int) -> str:
    """Returns `UUID/bus` for a device's card, which is the same for two devices that clash.

    NCCL tells devices apart by host and bus, so two MIG instances of one card clash too.
    """
    index = runtime.device(ordinal).card_index
    return f"{runtime.driver.machine.uuids[index]}/{index + 1:x}000"


def _may_share_cards() -> bool:
    return os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1" and torch.cuda.nccl.version() >= _SHARES_CARDS_FROM


def _duplicate(rank: int, other: int, card: str) -> Exception:
    """Returns NCCL's error for two ranks on one card."""
    reason = f"Duplicate GPU detected : rank {rank} and rank {other} both on CUDA device {card.rpartition('/')[2]}"
    if torch.cuda.nccl.version() >= _SHARES_CARDS_FROM:
        reason = (
            "Multiple Ranks are using the same GPU/Partition. "
            "Set NCCL_MULTI_RANK_GPU_ENABLE=1 to enable this configuration."
        )
    error: Exception = dist.DistBackendError(
        "NCCL error in: torch/csrc/distributed/c10d/NCCLUtils.cpp, invalid usage "
        "(run with NCCL_DEBUG=WARN for details)\n"
        "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.\n"
        f"Last error:\n{reason}"
    )
    return error
