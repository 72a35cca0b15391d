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
    # By path, because a worker may run in a virtual environment that lacks the package.
    package = os.path.dirname(os.path.dirname(_HERE))
    _execute(importlib.util.spec_from_file_location("placement_checks", os.path.join(package, "__init__.py")))

    from placement_checks import startup

    if machine := os.environ.get(startup.SIMULATOR_VARIABLE):
        from placement_checks.simulator import install

        install.install(machine)
    if run_folder := os.environ.get(startup.PROBE_VARIABLE):
        from placement_checks.observe import probe

        probe.install(run_folder)


_start()
_execute(importlib.machinery.PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _HERE]))
