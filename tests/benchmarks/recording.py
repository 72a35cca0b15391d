"""A day of recording in seconds: the real sampler, probe and followers, on a simulated clock and a scripted NVML."""

import contextlib
import dataclasses
import os
import random
import types
import uuid
from unittest import mock

import psutil

from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu import nvml
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe import procfs, smoothing
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import HostAdded, SamplerStopped
from placement_checks.observe.probe import probe
from placement_checks.observe.sampler import sampler
from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.progress import ProgressReader
from placement_checks.startup import JOURNAL_FILE
from placement_checks.units import GIB, MIB
from tests.benchmarks.measuring import Figure

HOUR, DAY = 3600, 24 * 3600
_CARD = InstalledCard("GPU-aaaa", "V100", 16 * GIB, 0)
_HEADING = Evidence(scenario=Subject(name="day", path="day.yaml"), gpus="simulated", outcome=Outcome(kind="finished"))
_USES = {
    "busy at 60 to 100%": lambda dice, _at, _card: dice.randint(60, 100),
    "pausing for 2 s in every 7": lambda dice, at, card: dice.randint(60, 100) if (at + card) % 7 >= 2 else 0,
    "pausing for 1 s in every 2": lambda dice, at, _card: dice.randint(60, 100) if at % 2 >= 1 else 0,
    "busy or idle by chance in each half second": lambda dice, _at, _card: dice.choice([0, dice.randint(1, 100)]),
}


def measure(folder, _rounds):
    hour, _ = record(folder / "hour", HOUR, changes=100)
    busy_hour, _ = record(folder / "busy hour", HOUR, changes=10_000)
    day, (first, *later) = record(folder / "day", DAY, changes=100)
    yield Figure("evidence of 24 h against 1 h, with 100 changes", day / hour, "times", 1.1, f"{day:,} bytes")
    yield Figure("  for each further change", (busy_hour - hour) / 9_900, "bytes")
    yield Figure("the recorder's growth after its first hour", (max(later) - first) / MIB, "MiB", 1)
    for name, percent in _USES.items():
        size, journal_size = record_use(folder / name, percent)
        yield Figure(
            f"evidence of 24 h of eight cards, {name}", size / 1e6, "MB", 1, f"journal: {journal_size / 1e6:.1f} MB"
        )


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
    evidence = assemble(_HEADING, log.read_new(), began=0, ended=clock.seconds)
    assert ([len(context.memory) for context in evidence.contexts], evidence.gaps) == ([changes + 1], ())
    files.save(evidence, folder / files.FILE_NAME)
    return (folder / files.FILE_NAME).stat().st_size, resident


def record_use(folder, percent):
    """The sizes of the evidence and of the journal, for a day of eight cards whose utilisation is scripted."""
    folder.mkdir()
    dice, cards = (
        random.Random(0),
        [dataclasses.replace(_CARD, uuid=f"GPU-{uuid.UUID(int=it)}", index=it) for it in range(8)],
    )
    uuids, drawn = tuple(card.uuid for card in cards), {}

    def of_card(gpu):
        drawn[gpu.index] = percent(dice, clock.seconds, gpu.index)
        return drawn[gpu.index]

    def of_processes(gpu, _since):
        return [nvml.UtilisationSample(os.getpid(), int(clock.seconds * 1e6), drawn[gpu.index])]

    with (
        _scripted(DAY, 0) as clock,
        mock.patch.object(nvml, "utilisation", of_card),
        mock.patch.object(nvml, "process_utilisation", of_processes),
    ):
        log = journal.Journal(folder)
        log.create()
        host = Host("host", Inventory("1", tuple(cards), uuids, uuids), uuids)
        log.write(HostAdded(described=host.as_json(), tags=[None], simulated=True))
        running = sampler.Sampler(str(folder), [nvml.Gpu(it.uuid, it.name, it.memory, it.index, None) for it in cards])
        while clock.seconds <= DAY:
            running.sample()
            clock.seconds += smoothing.INTERVAL
        log.write(SamplerStopped())
    evidence = assemble(_HEADING, journal.Journal(folder), began=0, ended=clock.seconds)
    assert sum(trace.end - trace.start for trace in evidence.utilisation if trace.process) >= 8 * DAY
    files.save(evidence, folder / files.FILE_NAME)
    return (folder / files.FILE_NAME).stat().st_size, (folder / JOURNAL_FILE).stat().st_size


@contextlib.contextmanager
def _scripted(seconds, changes):
    clock = types.SimpleNamespace(seconds=0.0)

    def now():
        return clock.seconds

    def listed(_gpu):
        return nvml.ComputeList({os.getpid(): (500 + int(clock.seconds * changes / seconds) % 2) * MIB})

    def steady(_gpu):
        return 90

    def sampled(_gpu, _since):
        return [nvml.UtilisationSample(os.getpid(), int(clock.seconds * 1e6), 90)]

    def drawing(_gpu):
        return {}

    with (
        mock.patch.object(journal, "now", now),
        mock.patch.object(sampler, "now", now),
        mock.patch.object(nvml, "compute_list", listed),
        mock.patch.object(nvml, "graphics_processes", drawing),
        mock.patch.object(nvml, "utilisation", steady),
        mock.patch.object(nvml, "process_utilisation", sampled),
        mock.patch.object(procfs, "pids", list),
    ):
        yield clock
