"""What a value of `CUDA_VISIBLE_DEVICES` means to the driver.

The driver's parser is closed. These rules follow NVIDIA's documentation and, where that is silent, PyTorch's tests
and what a real driver answers in `tests/hardware`.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

MASK = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
NO_MASKS = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
"""Tells Ray to leave a worker's mask alone."""

# As C's strtoul: leading blanks and a sign are allowed, and whatever follows the digits is ignored.
_INDEX = re.compile(r"\s*([+-]?)0*([0-9]{1,18})", re.ASCII)
_UUID_PREFIXES = ("GPU-", "MIG-")


def resolve(mask: str | None, uuids: Sequence[str], mig_paths: Mapping[str, str] | None = None) -> list[str]:
    """The devices that the driver makes visible under `mask`, in ordinal order.

    `uuids` are in CUDA's order, with their `GPU-` or `MIG-` prefix. `mig_paths` maps the older spelling of a MIG
    instance, `MIG-GPU-<card uuid>/<GPU instance>/<compute instance>`, to its UUID.

    The first item decides whether the list holds indices or UUIDs. An item that names no device ends the list, and a
    device that is named twice voids it.
    """
    devices = named(mask, uuids, mig_paths)
    return devices if len(set(devices)) == len(devices) else []


def named(mask: str | None, uuids: Sequence[str], mig_paths: Mapping[str, str] | None = None) -> list[str]:
    """What `resolve` gives, but with repeats kept."""
    if mask is None:
        return list(uuids)
    by_uuid = is_by_uuid(mask)
    devices: list[str] = []
    for item in mask.split(","):
        device = _by_uuid(item, uuids, mig_paths or {}) if by_uuid else _by_index(item, uuids)
        if device is None:
            break
        devices.append(device)
    return devices


def indices(mask: str) -> list[int]:
    """The integers that a mask begins with, as the driver reads them."""
    matches = itertools.takewhile(bool, map(_INDEX.match, mask.split(",")))
    return [int(match[1] + match[2]) for match in matches if match]


def is_by_uuid(mask: str) -> bool:
    return mask.startswith(_UUID_PREFIXES)


def is_mig(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def first_instance_alone(uuids: Sequence[str]) -> list[str]:
    """What a driver before 570 shows of these: where there are MIG instances, the first one and nothing else."""
    return [uuid for uuid in uuids if is_mig(uuid)][:1] or list(uuids)


def _by_index(item: str, uuids: Sequence[str]) -> str | None:
    match = _INDEX.match(item)
    if match is None:
        return None
    index = int(match[1] + match[2])
    return uuids[index] if 0 <= index < len(uuids) else None


def _by_uuid(item: str, uuids: Sequence[str], mig_paths: Mapping[str, str]) -> str | None:
    if not item.startswith(_UUID_PREFIXES) or item in _UUID_PREFIXES:
        return None
    if item.startswith("MIG-GPU-"):
        card, _, ids = item.partition("/")
        matches = [uuid for path, uuid in mig_paths.items() if _begins(path, card) and path.partition("/")[2] == ids]
    else:
        matches = [uuid for uuid in uuids if _begins(uuid, item)]
    return matches[0] if len(matches) == 1 else None


def _begins(uuid: str, item: str) -> bool:
    """The driver takes hexadecimal digits in either case."""
    return uuid.lower().startswith(item.lower())
