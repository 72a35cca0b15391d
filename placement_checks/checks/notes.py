"""What a reader should know about a run, though no check blames it."""

from collections import defaultdict
from collections.abc import Iterator

from placement_checks.checks import wording
from placement_checks.checks.record import Record
from placement_checks.evidence.model import DeviceId, ProcessId

_ON_THE_CARDS = {
    "before": "On the GPUs before the run",
    "mps": "The MPS server",
    "unknown": "Appeared during the run, with nothing to tie them to it",
    "run": "Part of the run, but of no trial or actor",
}


def notes(record: Record) -> tuple[str, ...]:
    return (*_bystanders(record), *_libcuda(record), *_retries(record))


def _bystanders(record: Record) -> Iterator[str]:
    """Every one of them is named, however many there are; reports may shorten the line."""
    found: dict[str, dict[ProcessId, set[DeviceId]]] = defaultdict(lambda: defaultdict(set))
    for context in record.evidence.contexts:
        origin = record.origin(context.process)
        if origin != "run" or not _attributed(record, context.process):
            found[origin][context.process].add(context.device)
    for origin, heading in _ON_THE_CARDS.items():
        places = found[origin].items()
        if listed := [f"{wording.process(record, it)} on {wording.devices(record, used)}" for it, used in places]:
            yield f"{heading}: {'; '.join(listed)}."


def _attributed(record: Record, process: ProcessId) -> bool:
    work = record.work_of.get(process, ())
    return bool(work) and all(one.root in record.tenures_under or one.kind == "driver" for one in work)


def _libcuda(record: Record) -> Iterator[str]:
    if processes := {context.process for context in record.own_contexts if context.source == "libcuda"}:
        yield (
            f"For {wording.counted(len(processes), 'process', 'processes')} the evidence of use is from libcuda, not"
            " NVML: the use was brief, or NVML's PIDs do not match. In a container, use --pid=host."
        )


def _retries(record: Record) -> Iterator[str]:
    retried = [
        tenure for tenure in record.tenures if tenure.attempt.ending == "failed" and tenure.holder.status == "completed"
    ]
    if retried:
        names = wording.holders(tenure.holder for tenure in retried)
        yield f"{names} completed on a retry, after: {wording.gist(retried[0].attempt.error)}."
