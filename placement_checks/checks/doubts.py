"""What keeps a record from showing that something did not happen."""

from collections.abc import Iterable

from placement_checks.checks import wording
from placement_checks.checks.findings import NOTHING, Findings, finding, findings, one
from placement_checks.checks.intervals import Timed, Timeline, merged
from placement_checks.checks.record import Record, Stint, Tenure
from placement_checks.checks.result import Finding
from placement_checks.checks.rows import bare_row
from placement_checks.evidence.model import Context, Gap, ProcessId


class Doubts:
    """Gaps in observation, and contexts that may not be real or may be anyone's."""

    def __init__(self, record: Record) -> None:
        self._record = record
        evidence = record.evidence
        reserved = {device for work in record.assignments.values() for device in work.assigned}
        foreign = {device.id for device in evidence.devices if not device.offered} - reserved
        general: list[Gap | Context] = [gap for gap in evidence.gaps if gap.device not in foreign]
        general += [
            Gap(device=None, start=tenure.start, end=tenure.end, reason=f"no worker of {tenure.holder.name} reported")
            for tenure in record.tenures
            if not tenure.stints
        ]
        self._lost_work = {work.process for work in record.assignments.values() if record.lost(work)}
        self._doubtful: dict[ProcessId, list[Context]] = {}
        for context in evidence.contexts:
            origin = record.origin(context.process)
            if (origin == "unknown" and context.device in reserved) or (origin == "run" and self._lost(context)):
                general.append(context)
            elif origin == "run" and context.doubtful:
                self._doubtful.setdefault(context.process, []).append(context)
        self._general = Timeline(merged(general))
        personal = (context for contexts in self._doubtful.values() for context in contexts)
        self._sources = (*general, *personal)

    def _lost(self, context: Context) -> bool:
        return context.process in self._lost_work and any(
            work.start <= context.end and context.start <= work.end and self._record.lost(work)
            for work in self._record.work_of.get(context.process, ())
        )

    def during(self, subjects: Iterable[Timed]) -> Findings:
        """All that could have hidden some use in these times."""
        if not self._sources:
            return NOTHING
        times = Timeline(merged(subjects))
        return findings([source for source in self._sources if times.touches(source.start, source.end)], self._describe)

    def could_hide_use_by(self, tenure: Tenure) -> bool:
        return self._general.touches(tenure.start, tenure.end) or any(
            context.start <= stint.end and stint.start <= context.end
            for stint in tenure.stints
            for context in self._doubtful.get(stint.work.process, ())
        )

    def _describe(self, source: Gap | Context) -> Finding:
        record = self._record
        if isinstance(source, Gap):
            where = wording.devices(record, [source.device]) if source.device else "the GPUs"
            message = f"Use of {where} was not observed from {source.start:.1f} s to {source.end:.1f} s"
            return finding(record, f"{message}: {source.reason.rstrip('.')}.", "observation_gap")
        who, where = wording.process(record, source.process), wording.devices(record, [source.device])
        if source.doubtful:
            return finding(record, f"{who} may or may not have used {where}.", "doubtful_context")
        rows = [bare_row(record, source)]
        return finding(record, f"{who} used {where} and has no known holder.", "unattributed_process", rows=rows)


def unresolved_among(record: Record, stints: Iterable[Stint]) -> Findings:
    def describe(stint: Stint) -> Finding:
        ids = ", ".join(stint.work.ray_ids) or "none"
        message = f"{wording.who(record, stint)} reserved {wording.gpus(stint.work.reserved)}"
        message += f", but which is not known (Ray's ids: {ids})."
        return finding(record, message, "unresolved_assignment", [stint])

    if not record.unresolved:
        return NOTHING
    return findings([stint for stint in stints if stint.work.id in record.unresolved], describe)


def cut_short(record: Record) -> Findings:
    """For claims about how things ended."""
    if record.evidence.outcome.kind != "timeout":
        return NOTHING
    return one(finding(record, "The timeout cut the run short.", "timed_out"))
