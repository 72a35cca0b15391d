"""Python runs this at start-up in every process of a run. It then hands over to any `sitecustomize` that it hides."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)


def _execute(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    if os.path.basename(_HERE) == "site":  # on a cluster this file travels alone, and the package is on the path
        # By path, because a worker may run in a virtual environment that lacks the package.
        package = os.path.dirname(os.path.dirname(_HERE))
        _execute(importlib.util.spec_from_file_location("placement_checks", os.path.join(package, "__init__.py")))

    from placement_checks import startup

    if prefix := os.environ.pop(startup.NODE_FOLDERS_VARIABLE, None):
        from placement_checks.startup import shipped

        shipped.settle_in(prefix)
    if machine := os.environ.get(startup.SIMULATOR_VARIABLE):
        from placement_checks.simulator import install

        install.install(machine)
    if run_folder := os.environ.get(startup.PROBE_VARIABLE):
        from placement_checks.observe import probe, work_probe

        installed = probe.install(run_folder)
        work_probe.install(installed)
        if given := os.environ.get(startup.SCRIPT_VARIABLE):
            from placement_checks.run.launch import script

            script.install(installed, run_folder, given)


if "placement_checks.startup" not in sys.modules:  # the path can hold this file twice
    _start()
_later = sys.path[sys.path.index(_HERE) + 1 :] if _HERE in sys.path else []
_execute(importlib.machinery.PathFinder.find_spec("sitecustomize", [entry for entry in _later if entry != _HERE]))
