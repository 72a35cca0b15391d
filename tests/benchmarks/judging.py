"""Judging very large records, from the file to the verdict."""

import dataclasses
import multiprocessing
import uuid

from placement_checks.evidence import files
from placement_checks.evidence.model import (
    Ask,
    Assignment,
    Attempt,
    Context,
    Device,
    Evidence,
    Holder,
    Outcome,
    Process,
    Reading,
    Subject,
)
from placement_checks.evidence.usage import PlacedGroup, Queued, Trace
from placement_checks.units import GIB, MIB
from tests.benchmarks.measuring import COMMAND, Figure, duration, in_turns, ratio, timed

GPUS, GPUS_A_HOST = 1024, 8


def measure(folder, rounds):
    def check(trials, status=0):
        path = folder / f"{trials}-{status}.json"
        # In a process of its own: a child starts out with its parent's peak memory.
        writer = multiprocessing.get_context("spawn").Process(target=_save, args=(path, trials, bool(status)))
        writer.start()
        writer.join()
        return lambda: timed([COMMAND, "check", path], folder, status=status)

    large, small, failing = in_turns(min(rounds, 3), check(100_000), check(10_000), check(100_000, status=1))
    for name, runs in (("100,000 trials", large), ("100,000 trials, all misplaced", failing)):
        yield duration(f"check, {name}", runs, 10)
        yield Figure("  its peak memory", max(run.peak_bytes for run in runs) / GIB, "GiB", 1)
    yield ratio("check, 100,000 trials against 10,000", [it.seconds for it in large], [it.seconds for it in small], 12)


def _save(path, trials, is_misplaced):
    files.save(record(trials, is_misplaced), path)


def record(trials, is_misplaced=False):
    """Whole-GPU trials in waves, each with what a real run records. Misplaced ones use their host's first card."""
    devices = [_device(number) for number in range(GPUS)]
    parts = [_trial(number, devices, is_misplaced) for number in range(trials)]
    holders, processes, assignments, contexts, traces, groups = zip(*parts, strict=True)
    levels = f"_16{'?104_16' * (trials // GPUS)}?104_56"
    return Evidence(
        scenario=Subject(name="large", path="large.yaml", expect={"distinct_devices": True}),
        gpus="simulated",
        outcome=Outcome(kind="finished"),
        duration=assignments[-1].end + 20,
        versions={"ray": "2.61.0"},
        devices=tuple(devices),
        holders=holders,
        processes=processes,
        assignments=assignments,
        contexts=contexts,
        private_ray=True,
        utilisation=(*traces, *(Trace(device=device.id, start=0, levels=levels) for device in devices)),
        placed_groups=groups,
        queued=(Queued(start=6, end=assignments[-1].start, short_of=("GPU",)),),
    )


def _device(number):
    host, index, name = f"node-{number // GPUS_A_HOST}", number % GPUS_A_HOST, f"GPU-{uuid.UUID(int=number)}"
    return Device(
        id=f"{host}/{name}", host=host, uuid=name, name="V100", memory=16 * GIB, index=index, cuda_index=index
    )


def _trial(number, devices, is_misplaced):
    given = devices[number % GPUS]
    neighbours = tuple(device.id for device in devices[number % GPUS - given.index :][:GPUS_A_HOST])
    used = neighbours[0] if is_misplaced else given.id
    start = 5 + 60 * (number // GPUS) + number % 997 / 1000
    pid, end = 1000 + number, start + 55
    process = f"{given.host}/{pid}/{number}"
    unmasked = Reading(at=start - 1, mask=None, visible=neighbours)
    masked = Reading(at=start, mask=str(given.index), visible=(given.id,))
    in_use = dataclasses.replace(masked, at=start + 3, fixed=(used,), allocator={used: 200 * MIB})
    work = Assignment(
        id=f"{process}#1",
        process=process,
        kind="actor",
        role="trainable",
        start=start,
        end=end + 0.1,
        root=f"{process}#1",
        worker=f"{process}#1",
        reserved=1.0,
        ray_ids=(str(given.index),),
        assigned=(given.id,),
        node=f"{number % GPUS // GPUS_A_HOST:056x}",
        slots=(given.index,),
        group=f"{number:028x}01000000",
        job="01000000",
    )
    holder = Holder(
        id=f"2cfc3_{number:05}",
        name=f"train_2cfc3_{number:05}",
        kind="trial",
        group="trials",
        status="completed",
        asks=(Ask(key="resources_per_trial", gpus=1.0),),
        bundles=({"CPU": 1.0, "GPU": 1.0},),
        config=(f"lr={number % 10 / 1000}", f"seed={number // 10}"),
        attempts=(Attempt(root=work.id, start=start, end=end, ending="completed"),),
    )
    memory = ((start + 3, 300 * MIB), (start + 4, 500 * MIB))
    context = Context(process=process, device=used, start=start + 3, end=end, memory=memory, overhead=300 * MIB)
    readings = (unmasked, masked, in_use)
    # Two spells of work, of lengths that differ from trial to trial.
    first, pause = 30 + number % 31, 4 + number % 17
    trace = Trace(device=used, process=process, start=start + 2.7, levels=f"_3r{first}_{pause}q{100 - first - pause}_3")
    group = PlacedGroup(id=work.group, gpus=1.0, smallest=1.0, start=start - 1.5, end=end + 0.2, is_tunes=True)
    running = Process(id=process, host=given.host, pid=pid, name="python", readings=readings)
    return holder, running, work, context, trace, group
