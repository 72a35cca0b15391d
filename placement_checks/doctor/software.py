"""Examines the installed software for `doctor`: the versions of Ray and torch, and whether the probe fits them.

The probe is the code that a run puts into each Python process, to record what that process does with GPUs.
"""

import importlib.metadata
import platform
import re
import tempfile
from collections.abc import Mapping

from placement_checks import startup
from placement_checks.doctor import questions
from placement_checks.doctor.examination import Examination, Remark
from placement_checks.errors import HarnessError
from placement_checks.gpu import throwaway
from placement_checks.observe.journal.journal import Journal

_PATIENCE = 90.0  # seconds; enough to import Ray from a cold network disk
_FOREIGN_BUILDS = {"hip": "AMD GPUs (ROCm)", "xpu": "Intel GPUs (XPU)"}


def examine_versions(examination: Examination) -> None:
    """Records the versions, and whether this build of torch suits the GPUs, which must have been examined first."""
    examination.versions["python"] = platform.python_version()
    for name in ("placement-checks", "ray", "torch"):
        try:
            examination.versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            examination.versions[name] = None
            examination.say("versions", "error", f"{name} is not installed.")
    listed = (f"{name} {version}" for name, version in examination.versions.items() if version and name != "driver")
    examination.say("versions", "ok", ", ".join(listed))
    backends = _torch_backends() if examination.versions["torch"] else {}
    for backend, build in _FOREIGN_BUILDS.items():
        if backends.get(backend):
            examination.say("torch", "note", f"This build is for {build}, on which placement cannot be judged.")
    if examination.gpus == "real" and backends.get("cuda") is False:
        examination.say(
            "torch", "error", "This build has no CUDA, so it cannot use the real GPUs. Install a CUDA build."
        )


def try_the_probe(environment: Mapping[str, str]) -> Remark:
    """Starts a Python with the probe in it, as a run would, and has it test itself against the installed Ray."""
    try:
        with tempfile.TemporaryDirectory(prefix="pc-doctor-") as folder:
            Journal(folder).create()
            probed = {**environment, "PYTHONPATH": startup.python_path(environment), startup.PROBE_VARIABLE: folder}
            throwaway.ask(questions.does_the_probe_fit, probed, _PATIENCE)
    except (HarnessError, OSError) as error:
        return Remark("probe", "error", f"Its self-test failed: {error}")
    return Remark("probe", "ok", "It starts with Python, and fits this Ray.")


def _torch_backends() -> dict[str, bool]:
    """Whether torch was built with `cuda`, `hip` and so on. Read from its source, as importing it takes seconds."""
    try:
        source = importlib.metadata.distribution("torch").locate_file("torch/version.py").read_text()
    except OSError:
        return {}
    return {name: value != "None" for name, value in re.findall(r"^(\w+)[^=\n]*= *(\S+)", source, re.MULTILINE)}
