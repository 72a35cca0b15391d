"""The code that runs in the user's processes imports nothing but the standard library.

A worker may run in an environment that has none of our dependencies, or other releases of them, and whatever the probe
imports is there before the job's first line. import-linter can only forbid packages by name, which a new dependency
would slip past. So these tests walk the same graph against a list of what is allowed.
"""

import ast
import copy
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

from placement_checks import startup

PACKAGE = "placement_checks"
GUESTS = (
    "observe.probe",
    "observe.journal",
    "startup",
    "run.launch.script",
    "run.launch.lookout",
    "run.cluster.early_worker",
)
MAY_IMPORT_RAY = ("ray_internals", "run.launch.script", "plan.rllib")
"""Inside a function that only a hook on Ray calls, so that the job has imported Ray by then."""
NO_PART_OF_THE_PROBE = "simulator.torch_cuda"
"""The simulator loads it into a job on simulated GPUs, once that has imported torch."""


def is_within(module, *packages):
    return any(f"{module}.".startswith(f"{PACKAGE}.{package}.") for package in packages)


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph(
        PACKAGE, include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )


def imported_by_sitecustomize(graph):
    """That file lies in no package, so the graph does not have it."""
    for node in ast.walk(ast.parse(Path(startup.SITE_FOLDER, "sitecustomize.py").read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from {f"{node.module}.{alias.name}" for alias in node.names} & graph.modules


def imports_of_guests(graph):
    """Each import that the guests can come to, as a pair. To import a module runs its packages' `__init__` too."""
    waiting = [("sitecustomize", module) for module in imported_by_sitecustomize(graph)]
    waiting += [("the job", module) for module in graph.modules if is_within(module, *GUESTS)]
    imports = set()
    while waiting:
        pair = _, module = waiting.pop()
        if pair in imports or is_within(module, NO_PART_OF_THE_PROBE):
            continue
        imports.add(pair)
        if module.partition(".")[0] == PACKAGE:
            parent = module.rpartition(".")[0] or PACKAGE
            waiting += [(module, imported) for imported in {parent, *graph.find_modules_directly_imported_by(module)}]
    return imports


def third_party_imports(graph):
    return {
        (importer, module)
        for importer, module in imports_of_guests(graph)
        if module.partition(".")[0] not in {PACKAGE, *sys.stdlib_module_names}
        and not (module == "ray" and is_within(importer, *MAY_IMPORT_RAY))
    }


def test_the_probe_can_come_to_no_third_party_package(graph):
    assert third_party_imports(graph) == set()


@pytest.mark.parametrize(
    ("importer", "package"),
    [
        ("observe.probe.stacks", "a_new_dependency"),
        ("observe.probe.work_probe", "ray"),
        ("observe.journal.events", "msgspec"),
        ("startup.shipped", "yaml"),
        ("gpu.libcuda", "pynvml"),  # which the probe imports late
        ("evidence", "pydantic"),  # the `__init__` above a module that it imports
        ("ray_internals.working", "numpy"),
        ("run.launch.lookout", "ray"),
    ],
)
def test_such_an_import_would_be_found(graph, importer, package):
    changed = copy.deepcopy(graph)
    changed.add_import(importer=f"{PACKAGE}.{importer}", imported=package)
    assert third_party_imports(changed) == {(f"{PACKAGE}.{importer}", package)}


def test_all_of_it_can_be_imported_without_any_installed_package(graph):
    """So Ray, too, is imported only inside functions."""
    modules = sorted({module for _, module in imports_of_guests(graph) if module.startswith(PACKAGE)})
    root = Path(startup.__file__).parents[2]
    code = f"import sys; sys.path.append({str(root)!r}); import {', '.join(modules)}"
    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True, timeout=60)
