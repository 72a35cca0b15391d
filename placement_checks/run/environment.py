"""Builds the environment variables of a run's first process: a scenario's driver, or a watched script.

The runner calls this in the harness (the process that the user started), once the run has its cards. Ray's daemons and
workers inherit the result, and that is how the probe, the simulator and the user's import folders reach every process.
A watched script gets its caller's environment with as few changes as possible.
"""

import json
import os
from collections.abc import Mapping

from placement_checks import startup
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.observe import procfs
from placement_checks.observe.journal.journal import DRIVER, WORKER_VARIABLE
from placement_checks.ray_internals.conventions import JOB_CONFIG_VARIABLE
from placement_checks.run.cluster import local_ray, surroundings
from placement_checks.run.job import Job
from placement_checks.run.machines.sites import RunSite
from placement_checks.scenario import Scenario
from placement_checks.startup import user_folders
from placement_checks.workloads import workload_of

_CHARACTER_SET = "LC_CTYPE"
_UV_HOOK = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"


def of_own_ray(scenario: Scenario, site: RunSite, job: Job) -> dict[str, str]:
    """The environment of a process that starts Ray itself, on the site's cards."""
    chosen = {*scenario.env, *(name for node in scenario.nodes or () for name in node.env)}
    variables = {
        name: value
        for name, value in _with_callers_mask(scenario, site, job).items()
        if name in chosen or not surroundings.is_set_by_job_supervisor(name)
    }
    driver = of_driver(scenario, variables, job)
    if job.watched is None:
        return local_ray.environment(driver, job.work_folder)
    return {**driver, **local_ray.NO_USAGE_REPORTS} if job.watched.chooses_its_ray else local_ray.on_loopback(driver)


def of_driver(scenario: Scenario, node: Mapping[str, str], job: Job) -> dict[str, str]:
    """The node's environment, with the workload's defaults and with what puts the probe into each Python."""
    workload = workload_of(scenario)
    inherited = user_folders.listed(node.get(startup.FOLDERS_VARIABLE, ""))
    environment = {
        **workload.environment(),
        **node,
        **user_folders.variables([*workload.import_folders(scenario), *inherited]),
        "PYTHONPATH": startup.python_path(node),
        WORKER_VARIABLE: DRIVER,
        startup.PROBE_VARIABLE: str(job.folder),
    }
    if job.watched is None:  # its driver has another working folder
        search_path = map(os.path.abspath, environment["PYTHONPATH"].split(os.pathsep))
        return {**environment, "PYTHONPATH": os.pathsep.join(dict.fromkeys(search_path))}
    settings = {**json.loads(workload.environment()[startup.SCRIPT_VARIABLE]), "is_watched": True}
    environment[startup.SCRIPT_VARIABLE] = json.dumps({**settings, "chooses_its_ray": job.watched.chooses_its_ray})
    if _UV_HOOK not in node and not _is_under_uv_run():
        environment.pop(_UV_HOOK, None)  # a launcher may call `uv run` itself
    if job.streams:  # under the C locale, Python has set this one for the harness
        environment.pop(_CHARACTER_SET, None)
        callers_value = procfs.initial_environment(os.getpid()).get(_CHARACTER_SET)
        if callers_value:
            environment[_CHARACTER_SET] = callers_value
    return environment


def of_companion(driver: Mapping[str, str]) -> dict[str, str]:
    """The environment of a script's companion, which has no probe and is no part of a submitted job."""
    left_out = (startup.PROBE_VARIABLE, startup.SCRIPT_VARIABLE, JOB_CONFIG_VARIABLE)
    kept = {name: value for name, value in driver.items() if name not in left_out}
    return {**kept, _UV_HOOK: "0"}


def _is_under_uv_run() -> bool:
    """Whether an ancestor of the harness is `uv run`. Ray would take such an ancestor for the script's own."""
    pid = os.getpid()
    while pid := procfs.parent(pid):
        program, *arguments = procfs.command(pid)
        if os.path.basename(program) == "uv" and "run" in arguments:
            return True
    return False


def _with_callers_mask(scenario: Scenario, site: RunSite, job: Job) -> dict[str, str]:
    """The site's environment. A command that gets just the cards of the caller's mask gets that mask as typed."""
    mask, environment = os.environ.get(MASK), dict(site.environment)
    if MASK in scenario.env or scenario.ray_gpus is not None or not site.has_callers_cards or not job.command:
        return environment
    if mask is None:
        if job.watched and job.watched.has_all_cards:
            environment.pop(MASK, None)
    elif set(site.host.inventory.visible(mask, environment.get(ORDER))) == set(site.host.offered):
        environment[MASK] = mask
    return environment
