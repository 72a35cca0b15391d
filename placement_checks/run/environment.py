"""The environment of a run's driver, which Ray's daemons and workers inherit."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from placement_checks import startup
from placement_checks.observe.journal import DRIVER, WORKER_VARIABLE
from placement_checks.run import local_ray
from placement_checks.run.sites import Site
from placement_checks.scenario import Scenario

# None of these changes where work is placed, and the scenario's `env` can set each back.
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
    "RAY_enable_worker_prestart": "0",  # one idle Python for each logical CPU, which trials never use
    "RAY_prestart_worker_first_driver": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # their files would be thrown away
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
}


def of_own_ray(scenario: Scenario, site: Site, folder: Path) -> dict[str, str]:
    return local_ray.environment(of_driver(scenario, site.environment, folder), folder)


def of_driver(scenario: Scenario, node: Mapping[str, str], folder: Path) -> dict[str, str]:
    environment = {**(_for_script(scenario) if scenario.script else _DEFAULTS), **node, WORKER_VARIABLE: DRIVER}
    inherited = [os.path.abspath(entry) for entry in node.get("PYTHONPATH", "").split(os.pathsep) if entry]
    search_path = [*_listable(scenario.import_folders, folder), *inherited]
    if os.pathsep not in os.getcwd() and not scenario.script:
        search_path.append(os.getcwd())  # where `python -m` would look for a `pkg.module:name`
    return {
        **environment,
        "PYTHONPATH": startup.python_path({"PYTHONPATH": os.pathsep.join(dict.fromkeys(search_path))}),
        startup.PROBE_VARIABLE: str(folder),
    }


def _for_script(scenario: Scenario) -> dict[str, str]:
    """None of the defaults: a script's own logs and files must be what they always are."""
    counts = {"num_cpus": scenario.cpus, "num_gpus": scenario.ray_gpus}
    given = {name: count for name, count in counts.items() if count is not None}
    return {startup.SCRIPT_VARIABLE: json.dumps({**given, "runtime_env": scenario.runtime_env})}


def _listable(import_folders: list[Path], run_folder: Path) -> Iterator[str]:
    """`PYTHONPATH` cannot hold a name with a colon in it, so such a folder gets a link."""
    for number, import_folder in enumerate(import_folders):
        if os.pathsep in str(import_folder):
            if not (link := run_folder / f"code{number}").is_symlink():
                link.symlink_to(import_folder)
            yield str(link)
        else:
            yield str(import_folder)
