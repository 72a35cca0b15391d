"""Runs one scenario and saves its evidence, without judging it. It runs in the harness, and `api` calls it.

The keeper (the process that supervises the run) is started first, so that there is a process to tidy up even if the
harness is killed. The runner then makes the run's folders, claims its cards, writes the `Job` into the run's folder,
and waits for the keeper to end. The harness is the process that the user started.
"""

import contextlib
import dataclasses
import datetime
import importlib.metadata
import math
import os
import pickle
import platform
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from placement_checks import startup
from placement_checks.errors import HarnessError, UnmetError
from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.evidence.redaction import Redactor
from placement_checks.observe.journal.events import HostAdded
from placement_checks.observe.journal.journal import HOST_VARIABLE, Journal, now
from placement_checks.releases import Release
from placement_checks.run import environment, outcomes
from placement_checks.run.cluster import surroundings
from placement_checks.run.guest import Guest, copies_of, release_descriptors
from placement_checks.run.job import SCENARIO_FILE, Job, LocalNode, Streams
from placement_checks.run.keeper import saving
from placement_checks.run.keeper_process import KeeperProcess, OnProgress
from placement_checks.run.machines import sites
from placement_checks.run.progress import Progress
from placement_checks.run.signals import interrupts
from placement_checks.scenario import Scenario
from placement_checks.workloads import workload_of

__all__ = ["OnProgress", "record"]


def record(
    scenario: Scenario,
    mode: sites.GpuMode,
    out: Path,
    on_progress: OnProgress,
    release: Release,
    address: str | None = None,
    guest: Guest | None = None,
) -> Path:
    """Run the scenario, and return the path of its evidence file in the existing folder `out`.

    A run that fails or breaks leaves evidence that says so. `HarnessError` means that the run's files cannot be
    written.

    With an `address` it runs on that cluster, and otherwise on a Ray of its own. With a `guest`, the scenario's script
    is the user's own job. Without one, the signals that `interrupts` holds back end the run.
    """
    watched = guest.terms if guest else None
    program = watched.command if watched else workload_of(scenario).command
    is_private = address is None and not (watched and watched.chooses_its_ray)
    cluster = surroundings.cluster_passed_over(is_script=bool(program))
    if is_private and cluster:
        surroundings.tell(f"a private Ray stands in for {cluster}; see --address")
    try:
        with contextlib.ExitStack() as held:
            keeper, streams = _start_keeper(out.absolute(), guest)
            held.callback(keeper.close)
            job = Job(
                folder=keeper.folder,
                work_folder=keeper.work_folder,
                out=out.absolute(),
                heading=_heading(scenario, mode, release),
                redactor=Redactor.of(scenario.as_document()),
                address=address,
                mode=mode,
                timeout=math.inf if watched and not watched.has_deadline else scenario.timeout,
                working_folder=scenario.folder,
                command=program,
                watched=watched,
                streams=streams,
                blocked_signals=keeper.blocked_signals,
            )
            keeper.send(job)
            job.folder.mkdir(mode=0o700)
            job.work_folder.mkdir(mode=0o700)
            try:
                with interrupts.allowed():
                    run_sites = _claim_sites(scenario, mode, job, held, on_progress)
                    job = _complete_job(job, scenario, run_sites, release)
            except KeyboardInterrupt:
                saving.save_heading(job, outcomes.INTERRUPTED)
                raise
            except HarnessError as error:
                saving.save_heading(job, outcomes.broken(str(error)))
            else:
                leases = [lock for site in run_sites for lock in site.lease_descriptors]
                keeper.keep(job, leases, on_progress, guest.relay if guest else None)
    except OSError as error:
        raise HarnessError(f"The run's files cannot be written: {error}") from error
    return out / files.FILE_NAME


def _start_keeper(out: Path, guest: Guest | None) -> tuple[KeeperProcess, Streams | None]:
    """Start the keeper. Return it, and the descriptors under which it has inherited a guest's standard streams."""
    if guest is None:
        return KeeperProcess(out, ()), None
    with guest.relay.witnesses_end, contextlib.ExitStack() as copies:
        streams = copies_of(guest.streams, copies) if guest.streams else None
        terms = guest.terms
        keeper = KeeperProcess(out, [terms.witnesses_socket, *terms.descriptors, *filter(None, streams or ())])
    release_descriptors(guest)
    return keeper, streams


def _heading(scenario: Scenario, mode: sites.GpuMode, release: Release) -> Evidence:
    """The evidence as far as it is known before the run. Its outcome is a placeholder."""
    installed = {package: importlib.metadata.version(package) for package in ("torch", "placement-checks")}
    is_fault_expected = SpecifierSet(scenario.reproduces_on_ray or "").contains(release.version, prereleases=True)
    return Evidence(
        scenario=Subject(
            name=scenario.public_name,
            path=str(scenario.path),
            expect=scenario.expect.as_dict(),
            reproduces=scenario.reproduces if is_fault_expected else (),
            document=scenario.as_document(),
        ),
        gpus="simulated" if mode == "simulated" or startup.SIMULATOR_VARIABLE in os.environ else "real",
        outcome=Outcome(kind="interrupted"),
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        cores=len(os.sched_getaffinity(0)),
        versions={"ray": release.version, **installed, "python": platform.python_version()},
    )


def _claim_sites(
    scenario: Scenario, mode: sites.GpuMode, job: Job, held: contextlib.ExitStack, on_progress: OnProgress
) -> list[sites.RunSite]:
    """A site for each node that the run starts, kept until `held` is closed. An existing cluster needs none."""
    if job.address is not None:
        if scenario.only_simulated:
            raise UnmetError(f"It cannot run on an existing cluster: {scenario.only_simulated}.")
        return []
    if scenario.nodes:
        return sites.of_nodes(scenario, mode, job.work_folder, held)

    def on_wait() -> None:
        on_progress(Progress("waiting for GPUs", {}))
        if job.watched:
            surroundings.tell("waiting for the cards of --cards, which another run holds")

    may_wait = not (job.watched and job.watched.has_all_cards)
    return [held.enter_context(sites.claim(scenario, mode, job.work_folder, on_wait, may_wait=may_wait))]


def _complete_job(job: Job, scenario: Scenario, run_sites: Sequence[sites.RunSite], release: Release) -> Job:
    """Fill in what depends on the sites, and put the job, the scenario and a new journal into the run's folder."""
    nodes = tuple(
        LocalNode(site.host, site.environment, release.environment(environment.of_own_ray(scenario, site, job)))
        for site in run_sites
    )
    driver = (
        nodes[0].ray_environment if nodes else release.environment(environment.of_driver(scenario, os.environ, job))
    )
    needs_companion = job.command and (job.address or scenario.nodes)
    job = dataclasses.replace(
        job,
        heading=dataclasses.replace(job.heading, gpus=run_sites[0].gpus) if run_sites else job.heading,
        nodes=nodes,
        driver_environment=driver,
        companion_environment=environment.of_companion(driver) if needs_companion else None,
        began=now(),
    )
    job.save()
    (job.folder / SCENARIO_FILE).write_bytes(pickle.dumps(scenario))
    journal = Journal(job.folder)
    journal.create()
    for number, site in enumerate(run_sites):
        tags = [site.environment.get(HOST_VARIABLE)]
        if number == 0:  # an event that names no host is from the driver's
            tags.append(None)
        journal.write(HostAdded(described=site.host.as_json(), tags=tags, simulated=site.gpus == "simulated"))
    return job
