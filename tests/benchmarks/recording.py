"""A day of recording in seconds: the real sampler, probe and followers, on a simulated clock and a scripted NVML."""

import contextlib
import os
import types
from unittest import mock

import psutil

from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu import nvml
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe import procfs
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import HostAdded, SamplerStopped
from placement_checks.observe.probe import probe
from placement_checks.observe.sampler import sampler
from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.progress import ProgressReader
from placement_checks.units import GIB, MIB
from tests.benchmarks.measuring import Figure

HOUR, DAY = 3600, 24 * 3600
_CARD = InstalledCard("GPU-aaaa", "V100", 16 * GIB, 0)


def measure(folder, _rounds):
    hour, _ = record(folder / "hour", HOUR, changes=100)
    busy_hour, _ = record(folder / "busy hour", HOUR, changes=10_000)
    day, (first, *later) = record(folder / "day", DAY, changes=100)
    yield Figure("evidence of 24 h against 1 h, with 100 changes", day / hour, "times", 1.1, f"{day:,} bytes")
    yield Figure("  for each further change", (busy_hour - hour) / 9_900, "bytes")
    yield Figure("the recorder's growth after its first hour", (max(later) - first) / MIB, "MiB", 1)


def record(folder, seconds, changes):
    """The size of the evidence, and the resident memory after each hour. One process changes its memory."""
    folder.mkdir()
    with _scripted(seconds, changes) as clock:
        log = journal.Journal(folder)
        log.create()
        host = Host("host", Inventory("1", (_CARD,), (_CARD.uuid,), (_CARD.uuid,)), (_CARD.uuid,))
        log.write(HostAdded(described=host.as_json(), tags=[None], simulated=True))
        gpu = nvml.Gpu(_CARD.uuid, _CARD.name, _CARD.memory, _CARD.index, handle=None)
        steps = (
            sampler.Sampler(str(folder), [gpu]).sample,
            probe.Probe(str(folder)).look,
            RunState(folder).update,
            ProgressReader(folder).read,
        )
        resident = []
        while clock.seconds <= seconds:
            for step in steps:
                step()
            clock.seconds += sampler.INTERVAL
            if clock.seconds % HOUR == 0:
                resident.append(psutil.Process().memory_info().rss)
        log.write(SamplerStopped())
    heading = Evidence(
        scenario=Subject(name="day", path="day.yaml"), gpus="simulated", outcome=Outcome(kind="finished")
    )
    evidence = assemble(heading, log.read_new(), began=0, ended=clock.seconds)
    assert ([len(context.memory) for context in evidence.contexts], evidence.gaps) == ([changes + 1], ())
    files.save(evidence, folder / files.FILE_NAME)
    return (folder / files.FILE_NAME).stat().st_size, resident


@contextlib.contextmanager
def _scripted(seconds, changes):
    clock = types.SimpleNamespace(seconds=0.0)

    def now():
        return clock.seconds

    def listed(_gpu):
        return nvml.ComputeList({os.getpid(): (500 + int(clock.seconds * changes / seconds) % 2) * MIB})

    def drawing(_gpu):
        return {}

    with (
        mock.patch.object(journal, "now", now),
        mock.patch.object(sampler, "now", now),
        mock.patch.object(nvml, "compute_list", listed),
        mock.patch.object(nvml, "graphics_processes", drawing),
        mock.patch.object(procfs, "pids", list),
    ):
        yield clock
