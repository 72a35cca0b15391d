"""The record of what `doctor` found on a machine, with the conclusion and the exit status that follow from it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from placement_checks import statuses
from placement_checks.report.text import wrap

Level = Literal["ok", "note", "inconclusive", "error"]


class Remark(NamedTuple):
    """One line of the report. Its level is what it means for runs on this machine."""

    topic: str
    level: Level
    message: str


@dataclass
class Examination:
    """What is known of a machine. It starts empty, and each part of `doctor` sets its fields and adds its remarks.

    The fields are the keys of `doctor --json`.
    """

    gpus: Literal["real", "simulated"] | None = None
    """None without a working driver and a usable card."""
    versions: dict[str, str | None] = field(default_factory=dict)
    cards: list[dict[str, Any]] = field(default_factory=list)
    tenants: list[dict[str, Any]] = field(default_factory=list)
    """The processes that are on the cards already."""
    pid_matching: Literal["pid", "thread", "foreign", "unlisted", "unreadable"] | None = None
    """How NVML listed a test process that held a context, or None if that was not tried."""
    libcuda_readable: bool | None = None
    """Whether the test process could read its own contexts from libcuda."""
    memory_by_process: bool | None = None
    """Whether NVML gave a figure for the test process's memory."""
    foreign_accelerators: list[str] = field(default_factory=list)
    """The kinds of accelerator here that are not NVIDIA's, such as `AMD GPU`."""
    remarks: list[Remark] = field(default_factory=list)

    def say(self, topic: str, level: Level, message: str) -> None:
        self.remarks.append(Remark(topic, level, message))

    @property
    def exit_status(self) -> int:
        levels = {remark.level for remark in self.remarks}
        if "error" in levels:
            return statuses.HARNESS_ERROR
        return statuses.INCONCLUSIVE if "inconclusive" in levels else statuses.PASS

    @property
    def conclusion(self) -> str:
        if self.exit_status == statuses.HARNESS_ERROR:
            return "This machine is not fit for runs until the errors above are mended."
        if self.exit_status == statuses.INCONCLUSIVE:
            return "It is not shown that this machine can prove placement: expect inconclusive runs."
        where = "its real GPUs" if self.gpus == "real" else "simulated GPUs only"
        if self.foreign_accelerators:
            where += f", and not on its {' or '.join(self.foreign_accelerators)}"
        return f"This machine can prove placement on {where}."

    def text(self, width: int) -> str:
        lines = []
        for topic, level, message in self.remarks:
            lines += wrap(f"[{level}] {topic}: {message}", width)
        return "\n".join([*lines, self.conclusion])

    def as_json(self) -> dict[str, Any]:
        remarks = [remark._asdict() for remark in self.remarks]
        return {**vars(self), "remarks": remarks, "conclusion": self.conclusion, "exit_status": self.exit_status}
