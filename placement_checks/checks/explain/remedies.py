"""Fits a cause's remedy to the setting. The usual one can do harm: where Ray sets no masks, "use cuda:0" collides.

A function here is named after its cause, and gives None where the usual words hold.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from placement_checks.attribution.model import WHOLE, Relation
from placement_checks.checks.explain import exhaustion
from placement_checks.checks.explain.causes import CAUSES, HIDE_GPUS, ONE_CALL, PIN, Cause
from placement_checks.checks.explain.setting import Circumstances
from placement_checks.gpu import masks
from placement_checks.gpu.masks import MASK, NO_MASKS, ORDER

_Fit = Callable[[Circumstances], Cause | str | None]
_FITS: dict[str, _Fit] = {}

_BY_ID = "torch.cuda.set_device(int(ray.get_gpu_ids()[0]))"
_BY_POSITION = f'index = os.environ["{MASK}"].split(",").index(str(ray.get_gpu_ids()[0]))'
_NCCL_REFUSES = "NCCL refuses two ranks on one card."
_RESERVE_BY_ROLE = {
    "trainable": 'reserve a GPU for the trial, as by resources_per_trial={"gpu": 1} or RLlib\'s num_gpus_per_learner',
    "env runner": "reserve a share for it with num_gpus_per_env_runner",
    "learner": "reserve a share for it with num_gpus_per_learner",
    "train worker": "reserve a GPU for it with use_gpu=True in the ScalingConfig",
}
_NEIGHBOURS = {Relation.ASSIGNED: "sharers", Relation.TENANT: "tenants", Relation.UNATTRIBUTED: "tenants"}
_FULL_CARD = {
    "idle": Cause("The card ran out of memory, much of which the idle workers of finished tasks held.", ONE_CALL),
    "tenants": Cause(
        "The card ran out of memory, much of which another tenant held. Ray counts such a card as free.",
        f"End that process, or start Ray under a {MASK} that leaves its card out.",
    ),
    "intruders": Cause(
        "The card ran out of memory, much of which was held by processes that had no reservation on it.",
        "Keep them off it; the findings of uses_assigned_device, no_unreserved_use or released say how.",
    ),
}


def fitted(causes: Sequence[str], setting: Circumstances) -> Cause:
    """Where the facts fit several causes, all their remedies are given, since more than one may be needed."""
    if len(causes) == 1:
        return _fitted(causes[0], setting)
    undecided = CAUSES["undecided"]
    if not (known := [cause for cause in causes if cause != "undecided"]):
        return undecided
    each = (f"For {cause}: {_fitted(cause, setting).remedy}" for cause in known)
    return Cause(f"{undecided.text} It fits each of: {', '.join(causes)}.", " ".join(each))


def _fitted(cause: str, setting: Circumstances) -> Cause:
    usual = CAUSES[cause]
    fit = _FITS[cause](setting) if cause in _FITS else None
    return usual._replace(remedy=fit) if isinstance(fit, str) else fit or usual


def _fits(function: _Fit) -> _Fit:
    _FITS[function.__name__] = function
    return function


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _use_own_card(setting: Circumstances) -> str:
    """How code gets onto the card that Ray gave it."""
    if setting.role == "train worker":
        return "use ray.train.torch.get_device()"
    if not setting.masks_off:
        return 'use "cuda"'
    if not setting.has_outer_mask:
        return f'call {_BY_ID} first, and then use "cuda"'
    return f'take {_BY_POSITION}, call torch.cuda.set_device(index), and then use "cuda"'


def _is_plain(setting: Circumstances) -> bool:
    """Whether "cuda:0" is the worker's own card."""
    return not setting.masks_off and setting.role != "train worker"


def _reserve(setting: Circumstances) -> str:
    """How a worker without a GPU gets one."""
    if setting.role in _RESERVE_BY_ROLE:
        return _RESERVE_BY_ROLE[setting.role]
    if setting.title.startswith("replica "):
        return "give it num_gpus in the deployment's ray_actor_options"
    if setting.has_idle_bundle:
        return "give it num_gpus, up to what its bundle has free"
    if setting.is_in_bundle:
        return f"add a GPU to its bundle{' in resources_per_trial' if setting.is_in_trial else ''} and give it num_gpus"
    return "give it num_gpus"


def _choose_card(setting: Circumstances) -> str:
    """How work gets a certain card."""
    if setting.can_be_pinned:
        return PIN + (" A pin is a placement group, which takes the place of its own." if setting.is_in_bundle else "")
    wanted = setting.wanted_cards
    how = f"a {MASK} that names only the right cards, by the UUIDs that `nvidia-smi -L` lists"
    if setting.has_several_hosts:
        return f"{_no_pin(setting)} Start each node under {how}."
    if wanted and not any(masks.is_mig(it.uuid) for it in wanted):
        how = f"{ORDER}=PCI_BUS_ID and {MASK}={','.join(str(it.index) for it in wanted)}"
    return f"{_no_pin(setting)} Start Ray under {how}."


def _no_pin(setting: Circumstances) -> str:
    return (
        f"{'A Tune trial' if setting.is_in_trial else 'A worker of Train, Serve or Data'} takes any card that Ray has."
    )


def _or_choose(setting: Circumstances) -> str:
    if setting.can_be_pinned:
        return "To choose a card, use placement_checks.pin(...)."
    return f"To choose cards, set {MASK} before Ray starts."


@_fits
def ray_id_as_index(setting: Circumstances) -> Cause | str | None:
    if setting.masks_off:
        return Cause(
            f"Ray's GPU id is used as a torch index. Ray sets no masks here, so torch counts from 0 in the {MASK}"
            " that the job started under, and cuda:0 is the same card for every worker.",
            _sentence(_use_own_card(setting)),
        )
    return None if _is_plain(setting) else _sentence(f"{_use_own_card(setting)}, not the value of ray.get_gpu_ids()")


@_fits
def hard_coded_index(setting: Circumstances) -> str:
    if setting.lacks_reservation:
        return _sentence(f"{_reserve(setting)}; in place of the index, {_use_own_card(setting)}")
    return f"In place of the index, {_use_own_card(setting)}. {_or_choose(setting)}"


@_fits
def no_visible_gpu(setting: Circumstances) -> str | None:
    if setting.worker is None:
        return None
    if setting.worker.runtime_env_mask is not None:
        reserve = f" and {_reserve(setting)}" if setting.lacks_reservation else ""
        return f"Take {MASK} out of its runtime_env{reserve}."
    if setting.lacks_reservation:
        return f"{_sentence(_reserve(setting))} Or keep its work on the CPU."
    return f"Leave the {MASK} that Ray sets alone, and start CUDA only once the task or actor runs."


@_fits
def out_of_memory(setting: Circumstances) -> Cause | None:
    """The remedy is for those who held most of the card beside it."""
    attribution, work = setting.attribution, setting.culprit
    if work is None or not (shortages := exhaustion.shortages(attribution, work)):
        return None
    device = attribution.devices.get(shortages[0].device)
    held: Counter[str] = Counter()
    for it in exhaustion.occupants(attribution, shortages[0].device, shortages[0].at):
        if it.size is None:
            return None
        if it.is_idle_worker:
            held["idle"] += it.size
        elif it.piece.holder is not work.holder or it.piece.work is None:
            held[_NEIGHBOURS.get(it.piece.relation, "intruders")] += it.size
    if device is None or not device.memory:
        return None
    if sum(held.values()) < exhaustion.TELLING_SHARE * device.memory:
        capped = " If cap_memory_to_share() caps it, reserve a larger share." if work.share < WHOLE else ""
        return Cause(
            "It ran out of memory, and others held little or none of its card.",
            f"Use smaller batches or a smaller model, or a larger card.{capped}",
        )
    return _FULL_CARD.get(held.most_common(1)[0][0])


@_fits
def tensors_on_two_devices(setting: Circumstances) -> str | None:
    if _is_plain(setting):
        return None
    return f"Move the model and all its inputs to one device with .to(device). For that, {_use_own_card(setting)}."


@_fits
def ranks_share_card(setting: Circumstances) -> Cause | None:
    if (worker := setting.worker) is None:
        return None
    if worker.runtime_env_mask is not None:
        text, remedy, *_ = _fitted("mask_in_runtime_env", setting)
        return Cause(f"{_NCCL_REFUSES} {text}", remedy)
    if setting.was_assigned_a_shared_card:
        return None
    return Cause(
        f"{_NCCL_REFUSES} Ray gave each a card of its own, but they did not each select it.",
        f"Before a rank joins the process group, leave {MASK} alone and {_use_own_card(setting)}.",
    )


@_fits
def mask_in_runtime_env(setting: Circumstances) -> Cause | str | None:
    own_card = "" if _is_plain(setting) else f" In its code, {_use_own_card(setting)}."
    if setting.lacks_reservation:
        return Cause(
            f"runtime_env sets {MASK} in place of a reservation, so Ray counts the card as free.",
            f"Take the variable out of runtime_env and {_reserve(setting)}.{own_card} {_or_choose(setting)}",
        )
    return CAUSES["mask_in_runtime_env"].remedy + own_card


@_fits
def masks_not_set(setting: Circumstances) -> str | None:
    if setting.lacks_reservation:
        return f"{_sentence(_reserve(setting))} Then unset {NO_MASKS}, or {_use_own_card(setting)}."
    return f'Unset it and use "cuda". Or keep it, {_use_own_card(setting)}.' if setting.masks_off else None


@_fits
def mask_overwritten(setting: Circumstances) -> Cause | str:
    remedy = f"leave the variable alone and {_use_own_card(setting)}. {_or_choose(setting)}"
    if setting.lacks_reservation:
        return Cause(
            f"The code set {MASK} in place of a reservation, so Ray counts the card as free.",
            f"{_sentence(_reserve(setting))} Then {remedy} If it shares other workers' cards on purpose, as verl's"
            " rollout server does, a reservation would wait for ever: waive it under no_unreserved_use instead.",
        )
    remedy = remedy[0].upper() + remedy[1:]
    return Cause(f"The code set {MASK} to another card than Ray's.", remedy) if setting.masks_off else remedy


@_fits
def widened_mask(setting: Circumstances) -> str | None:
    if setting.role == "train worker":
        return 'Use ray.train.torch.get_device(), not "cuda:0".'
    return f"Do not widen the mask, and {_use_own_card(setting)}. Under Ray Train, use ray.train.torch.get_device()."


@_fits
def graphics_ignores_mask(setting: Circumstances) -> str | None:
    remedy = "name its own card to the renderer, as by MUJOCO_EGL_DEVICE_ID; or render on the CPU"
    return f"{_sentence(_reserve(setting))} Then {remedy}." if setting.lacks_reservation else _sentence(remedy)


@_fits
def zero_gpu_worker_sees_all(setting: Circumstances) -> Cause | str | None:
    if setting.has_idle_bundle:
        return Cause(
            "It runs in a placement group with a GPU bundle, but asks for no GPU itself. A bundle only keeps room:"
            " Ray assigns a card, and sets the mask, only for a worker that asks.",
            _sentence(_reserve(setting)),
        )
    if (release := setting.ray_release) is None:
        return None
    hide = f"hides them only if {HIDE_GPUS} is set: set it" if release >= (2, 56) else None
    hide = hide or f"hides them by default: restore {HIDE_GPUS}"
    return f"If it needs a GPU, {_reserve(setting)}. If not, Ray {setting.ray} {hide} before Ray starts."


@_fits
def never_used(setting: Circumstances) -> str | None:
    if _is_plain(setting):
        return None
    return f"Move the model and data to the GPU: {_use_own_card(setting)}. Or drop the reservation."


@_fits
def empty_bundle(setting: Circumstances) -> str | None:
    if setting.is_in_trial:
        return "Give the trial's child actor or task num_gpus, or take the bundle's GPU out of resources_per_trial."
    return None


@_fits
def not_pinned(setting: Circumstances) -> Cause | str:
    if setting.is_collision:
        or_pin = " Or pin each to a card of its own, with placement_checks.pin(...)." if setting.can_be_pinned else ""
        return Cause(
            "Ray packs fractions onto one card while that has room.",
            f"Reserve more than half a GPU for each, so that no two fit on one card.{or_pin}",
        )
    if setting.can_be_pinned and setting.hides_wanted_cards:
        return Cause(
            f"Ray started under {MASK}={setting.outer_mask}, which hides the card that is wanted.",
            f"Add that card to the variable, or unset it. {_choose_card(setting)}",
        )
    return _choose_card(setting)


@_fits
def accelerator_type_picks_node(setting: Circumstances) -> str:
    return _choose_card(setting)


@_fits
def too_many_gpus(setting: Circumstances) -> str | None:
    if setting.outer_mask is None:
        return None
    return f"Ask for fewer GPUs, or offer more: Ray has only those in {MASK}={setting.outer_mask}."


@_fits
def share_is_no_limit(setting: Circumstances) -> str | None:
    """`cap_memory_to_share` refuses a worker without a share."""
    is_unreserved = setting.work and not any(
        setting.attribution.worker_of(it.assignment).reserved for it in setting.work
    )
    return f"It has no share at all: {_reserve(setting)}." if is_unreserved else None
