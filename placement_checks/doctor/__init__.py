"""What this machine can prove, found by trying. No Ray is started."""

import os
from concurrent.futures import ThreadPoolExecutor

from placement_checks.doctor import gpus, software
from placement_checks.doctor.examination import Examination

__all__ = ["Examination", "examine"]


def examine(*, needs_gpus: bool, patience: float) -> Examination:
    """`patience` is the seconds to wait for each answer of the driver."""
    found, environment = Examination(), dict(os.environ)
    with ThreadPoolExecutor(1) as meanwhile:
        probe = meanwhile.submit(software.try_the_probe, environment)
        gpus.examine(found, environment, needs_gpus=needs_gpus, patience=patience)
        software.examine_versions(found)
        found.remarks.append(probe.result())
    return found
