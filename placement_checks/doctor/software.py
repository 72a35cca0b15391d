"""Ray, torch, and whether the probe fits them."""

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

_PATIENCE = 90.0  # importing Ray from a cold network disk
_FOREIGN_BUILDS = {"hip": "AMD GPUs (ROCm)", "xpu": "Intel GPUs (XPU)"}


def examine_versions(found: Examination) -> None:
    found.versions["python"] = platform.python_version()
    for name in ("placement-checks", "ray", "torch"):
        try:
            found.versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            found.versions[name] = None
            found.say("versions", "error", f"{name} is not installed.")
    listed = (f"{name} {version}" for name, version in found.versions.items() if version and name != "driver")
    found.say("versions", "ok", ", ".join(listed))
    backends = _torch_backends() if found.versions["torch"] else {}
    for backend, build in _FOREIGN_BUILDS.items():
        if backends.get(backend):
            found.say("torch", "note", f"This build is for {build}, on which placement cannot be judged.")
    if found.gpus == "real" and backends.get("cuda") is False:
        found.say("torch", "error", "This build has no CUDA, so it cannot use the real GPUs. Install a CUDA build.")


def try_the_probe(environment: Mapping[str, str]) -> Remark:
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
