"""What a *mask*, a value of `CUDA_VISIBLE_DEVICES`, means to the driver.

The simulator, the inventory and the checks all read masks through this module, so that they cannot disagree. The
driver's parser is closed. These rules follow NVIDIA's documentation and, where that is silent, PyTorch's tests and
what a real driver answers in `tests/hardware`.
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
    """Returns the devices that the driver makes visible under `mask`, in ordinal order.

    `uuids` are in CUDA's order, with their `GPU-` or `MIG-` prefix. `mig_paths` maps the older spelling of a MIG
    instance, `MIG-GPU-<card uuid>/<GPU instance>/<compute instance>`, to its UUID.

    The first entry decides whether the list holds indices or UUIDs. An entry that names no device ends the list, and a
    device that is named twice voids it.
    """
    devices = named(mask, uuids, mig_paths)
    return devices if len(set(devices)) == len(devices) else []


def named(mask: str | None, uuids: Sequence[str], mig_paths: Mapping[str, str] | None = None) -> list[str]:
    """Returns the devices that a mask names, as `resolve` does, but keeps a device that is named twice."""
    if mask is None:
        return list(uuids)
    by_uuid = is_by_uuid(mask)
    devices: list[str] = []
    for entry in mask.split(","):
        device = _by_uuid(entry, uuids, mig_paths or {}) if by_uuid else _by_index(entry, uuids)
        if device is None:
            break
        devices.append(device)
    return devices


def indices(mask: str) -> list[int]:
    """Returns the integers that a mask begins with, as the driver reads them."""
    matches = itertools.takewhile(bool, map(_INDEX.match, mask.split(",")))
    return [int(match[1] + match[2]) for match in matches if match]


def is_by_uuid(mask: str) -> bool:
    return mask.startswith(_UUID_PREFIXES)


def is_mig(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def first_instance_alone(uuids: Sequence[str]) -> list[str]:
    """Returns what a driver before 570 shows of these devices: the first MIG instance alone, if there is any."""
    return [uuid for uuid in uuids if is_mig(uuid)][:1] or list(uuids)


def _by_index(entry: str, uuids: Sequence[str]) -> str | None:
    match = _INDEX.match(entry)
    if match is None:
        return None
    index = int(match[1] + match[2])
    return uuids[index] if 0 <= index < len(uuids) else None


def _by_uuid(entry: str, uuids: Sequence[str], mig_paths: Mapping[str, str]) -> str | None:
    """Returns the device whose UUID begins with this entry, if there is exactly one."""
    if not entry.startswith(_UUID_PREFIXES) or entry in _UUID_PREFIXES:
        return None
    if entry.startswith("MIG-GPU-"):
        card, _, ids = entry.partition("/")
        matches = [uuid for path, uuid in mig_paths.items() if _begins(path, card) and path.partition("/")[2] == ids]
    else:
        matches = [uuid for uuid in uuids if _begins(uuid, entry)]
    return matches[0] if len(matches) == 1 else None


def _begins(uuid: str, entry: str) -> bool:
    """The driver takes hexadecimal digits in either case."""
    return uuid.lower().startswith(entry.lower())
