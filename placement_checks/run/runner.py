"""Runs one scenario and saves its evidence. It judges nothing."""

import contextlib
import dataclasses
import datetime
import importlib.metadata
import os
import pickle
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from placement_checks import startup
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.evidence.secrets import scrub, secret_values, without_secrets
from placement_checks.observe.events import HostAdded
from placement_checks.observe.journal import HOST_VARIABLE, Journal, now
from placement_checks.run import environment, sites, sweep
from placement_checks.run.job import SCENARIO_FILE, Job, LocalNode, command
from placement_checks.run.progress import Progress, ProgressReader
from placement_checks.run.record import save_evidence
from placement_checks.scenario import Scenario

OnProgress = Callable[[Progress], None]

_LONGEST_TEMPORARY_PARENT = 20  # Ray adds some 75 characters, and a socket's path can have 107


def record(
    scenario: Scenario,
    mode: sites.GpuMode,
    out: Path,
    on_progress: OnProgress,
    address: str | None = None,
    streams: tuple[int, int, int] | None = None,
) -> Path:
    """Gives the evidence file, in the existing folder `out`. Raises `HarnessError` only if none can be written.

    With an `address` it runs on that cluster, and otherwise on a Ray of its own. `streams` are the descriptors
    of a script's input, output and error; without them its output goes to the log.
    """
    if address and scenario.script:
        raise UsageError(f"{scenario.path}: a script starts its own Ray, so it cannot be run at an address")
    heading = _heading(scenario, mode)
    path = out / files.FILE_NAME
    try:
        try:
            with _temporary_folder() as folder, contextlib.ExitStack() as held:
                places: list[sites.Site] = []
                if address is None and scenario.nodes:
                    places = sites.of_nodes(scenario, mode, folder)
                elif address is None:
                    claim = sites.claim(scenario, mode, folder, lambda: on_progress(Progress("waiting for GPUs", {})))
                    places = [held.enter_context(claim)]
                job = _prepare(scenario, heading, places, folder=folder, out=out.absolute(), address=address, mode=mode)
                if streams:  # as copies, since the keeper has standard streams of its own
                    job = dataclasses.replace(job, streams=_copies(streams, held))
                _keep(job, [lock for place in places for lock in place.lease_descriptors], on_progress)
        except HarnessError as error:
            files.save(dataclasses.replace(heading, outcome=Outcome(kind="broken", message=str(error))), path)
    except OSError as error:
        raise HarnessError(f"The run's files cannot be written: {error}") from error
    return path


def public_name(scenario: Scenario) -> str:
    """A matrix item is named after its values, of which one may be a secret."""
    return scrub(scenario.name, secret_values(scenario.as_document()))


def _heading(scenario: Scenario, mode: sites.GpuMode) -> Evidence:
    versions = {name: importlib.metadata.version(name) for name in ("ray", "torch", "placement-checks")}
    is_known_here = SpecifierSet(scenario.reproduces_on_ray or "").contains(versions["ray"], prereleases=True)
    return Evidence(
        scenario=Subject(
            name=public_name(scenario),
            path=str(scenario.path),
            expect=scenario.expect.as_dict(),
            reproduces=scenario.reproduces if is_known_here else (),
            document=without_secrets(scenario.as_document()),
        ),
        gpus="simulated" if mode == "simulated" or startup.SIMULATOR_VARIABLE in os.environ else "real",
        outcome=Outcome(kind="interrupted"),
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        versions={**versions, "python": platform.python_version()},
    )


@contextlib.contextmanager
def _temporary_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    is_short = len(os.fsencode(parent)) <= _LONGEST_TEMPORARY_PARENT
    folder = Path(tempfile.mkdtemp(prefix="pc-", dir=parent if is_short else "/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _prepare(
    scenario: Scenario,
    heading: Evidence,
    places: Sequence[sites.Site],
    *,
    folder: Path,
    out: Path,
    address: str | None,
    mode: sites.GpuMode,
) -> Job:
    nodes = tuple(
        LocalNode(place.host, place.environment, environment.of_own_ray(scenario, place.environment, folder))
        for place in places
    )
    job = Job(
        folder=folder,
        out=out,
        heading=dataclasses.replace(heading, gpus=places[0].gpus) if places else heading,
        nodes=nodes,
        address=address,
        mode=mode,
        timeout=scenario.timeout,
        working_folder=scenario.folder,
        driver_environment=nodes[0].ray_environment if nodes else environment.of_driver(scenario, os.environ, folder),
        began=now(),
        secrets=secret_values(scenario.as_document()),
        script=tuple(scenario.script.argv if scenario.script else ()),
    )
    (folder / SCENARIO_FILE).write_bytes(pickle.dumps(scenario))
    journal = Journal(folder)
    journal.create()
    for number, place in enumerate(places):
        tags = [place.environment.get(HOST_VARIABLE), *([None] if number == 0 else [])]
        journal.write(HostAdded(described=place.host.as_json(), tags=tags, simulated=place.gpus == "simulated"))
    return job


def _copies(streams: tuple[int, int, int], held: contextlib.ExitStack) -> tuple[int, int, int]:
    given, output, error = copies = [os.dup(descriptor) for descriptor in streams]
    for copy in copies:
        held.callback(os.close, copy)
    return given, output, error


def _keep(job: Job, lease_descriptors: Sequence[int], on_progress: OnProgress) -> None:
    job.save()
    progress = ProgressReader(job.folder)
    keeper = subprocess.Popen(
        command("placement_checks.run.keeper", job.folder),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        pass_fds=[*lease_descriptors, *(job.streams or ())],
        start_new_session=True,
    )
    try:
        while keeper.poll() is None:
            on_progress(progress.read())
            with contextlib.suppress(subprocess.TimeoutExpired):
                keeper.wait(0.2)
    finally:
        # Closing its input tells a keeper that is still running to stop.
        complaint = keeper.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        if keeper.returncode < 0 and job.folder.exists():
            ended = now()
            sweep.end_strays(job.folder)
            save_evidence(job, Outcome(kind="broken", message="The process that kept the run was killed."), ended)
    if not (job.out / files.FILE_NAME).exists():
        raise HarnessError(f"The run left no evidence: {complaint}")
