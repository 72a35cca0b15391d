"""The environment of a run's driver, which Ray's daemons and workers inherit."""

import os
from collections.abc import Mapping
from pathlib import Path

from placement_checks import startup
from placement_checks.masks import MASK, ORDER
from placement_checks.observe.journal import DRIVER, WORKER_VARIABLE
from placement_checks.run import local_ray, surroundings
from placement_checks.run.launch.script import JOB_VARIABLE
from placement_checks.run.sites import Site
from placement_checks.scenario import Scenario
from placement_checks.startup import user_folders
from placement_checks.workloads import workload_of


def of_own_ray(scenario: Scenario, site: Site, folder: Path) -> dict[str, str]:
    node = {**site.environment, **_callers_mask(scenario, site)}
    chosen = {*scenario.env, *(name for each in scenario.nodes or () for name in each.env)}
    node = {name: value for name, value in node.items() if name in chosen or not surroundings.is_supervisors(name)}
    return local_ray.environment(of_driver(scenario, node, folder), folder)


def of_driver(scenario: Scenario, node: Mapping[str, str], folder: Path) -> dict[str, str]:
    workload = workload_of(scenario)
    # Absolute, as the driver has another working folder.
    search_path = map(os.path.abspath, startup.python_path(node).split(os.pathsep))
    inherited = user_folders.listed(node.get(startup.FOLDERS_VARIABLE, ""))
    return {
        **workload.environment(),
        **node,
        **user_folders.variables([*workload.import_folders(scenario), *inherited]),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(search_path)),
        WORKER_VARIABLE: DRIVER,
        startup.PROBE_VARIABLE: str(folder),
    }


def of_companion(driver: Mapping[str, str]) -> dict[str, str]:
    """It has no probe, and is no part of a job that was submitted."""
    left_out = (startup.PROBE_VARIABLE, startup.SCRIPT_VARIABLE, JOB_VARIABLE)
    kept = {name: value for name, value in driver.items() if name not in left_out}
    return {**kept, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


def _callers_mask(scenario: Scenario, site: Site) -> dict[str, str]:
    """A command that has leased just the cards of the caller's mask gets that mask as it was typed."""
    mask = os.environ.get(MASK)
    if mask is None or MASK in scenario.env or scenario.ray_gpus is not None or not site.lease_descriptors:
        return {}
    named = site.host.inventory.visible(mask, site.environment.get(ORDER))
    return {MASK: mask} if workload_of(scenario).command and set(named) == set(site.host.offered) else {}
