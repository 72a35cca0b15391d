"""Finds accelerators that are not NVIDIA's, so that `doctor` can say that their placement cannot be judged.

Ray schedules work on many kinds of accelerator, and this package observes only CUDA and NVML. The search reads local
files alone: it loads no vendor's library and asks no cloud's metadata service. It goes by the compute driver that has
claimed a device, and not by the device's vendor, who may also have made the chipset or a server's management display.
"""

from pathlib import Path

from placement_checks.doctor.examination import Examination

_DRIVERS = "sys/bus/pci/drivers"
"""Each driver's folder has an entry for every device that it has claimed, named by the device's PCI address."""
_SIGNS = {
    "AMD GPU": [f"{_DRIVERS}/amdgpu/*:*"],
    "Intel GPU": [f"{_DRIVERS}/i915/*:*", f"{_DRIVERS}/xe/*:*"],
    "Intel Gaudi": [f"{_DRIVERS}/habanalabs/*:*"],
    "Google TPU": ["dev/accel[0-9]*"],  # not the folder dev/accel, which other drivers make
    "AWS Neuron": ["dev/neuron[0-9]*"],
    "Huawei Ascend": ["dev/davinci[0-9]*"],
    "Cambricon MLU": ["dev/cambricon_dev[0-9]*"],
    "Tenstorrent": ["dev/tenstorrent/*"],
}
"""For each kind of accelerator, patterns of the files that show one."""
_INTEL_CPU_GRAPHICS = "0000:00:02.0"
"""The address of the graphics inside an Intel CPU, which most desktops have and nobody means as an accelerator."""
_GOOGLE = "0x1ae0"


def examine(examination: Examination, root: Path = Path("/")) -> None:
    """Adds a note for each kind of foreign accelerator on the machine whose file system begins at `root`."""
    kinds = [
        kind
        for kind, patterns in _SIGNS.items()
        if any(path.name != _INTEL_CPU_GRAPHICS for pattern in patterns for path in root.glob(pattern))
    ]
    # Newer TPUs have no driver of their own. Ray knows them as Google's devices under the generic one.
    if any(vendor.read_text().strip() == _GOOGLE for vendor in root.glob(f"{_DRIVERS}/vfio-pci/*:*/vendor")):
        kinds.append("Google TPU")
    examination.foreign_accelerators = sorted(set(kinds))
    for kind in examination.foreign_accelerators:
        examination.say(kind, "note", "Work on this accelerator cannot be judged: only NVIDIA GPUs are observed.")
