"""What judging evidence gives: a `Result`, with the verdict and the findings of each check.

Every report renders these records, and the Python API hands them to the user. A holder is a Tune trial with all its
processes or, outside Tune, an actor or task with a GPU.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from placement_checks.accounting.model import GpuTime, Times
from placement_checks.attribution.model import Piece, Work
from placement_checks.evidence.model import Act, Holder, Subject

Verdict = Literal["pass", "fail", "inconclusive", "error", "not_applicable"]
Harm = Literal["wrong_card", "crowded_card", "taken_memory"]
"""What a failed check says was done to a card. Each implies the ones after it: a process is on a card that is not its
own, more processes are on a card than should be, or memory was taken that other work may need."""

_VERDICTS_WORST_LAST: tuple[Verdict, ...] = ("not_applicable", "pass", "inconclusive", "fail", "error")

UNDECIDED = "undecided"
"""The cause of a finding whose facts fit several causes, or none."""
UNKNOWN_MASK = "?"
"""Stands in a `Row`, and in its JSON, for a mask that was never read."""


class Row(NamedTuple):
    """A row of a report's table: what one process reserved, was assigned, could see, and used on one device.

    Devices are named by NVML's index, after the host where there are several.
    """

    holder: str | None
    role: str
    pid: int | None
    reserved: float
    assigned: tuple[str, ...]
    mask: str | None
    """Its `CUDA_VISIBLE_DEVICES`: None if unset, and `UNKNOWN_MASK` if never read."""
    device: str | None
    """Where it was seen holding a context; None if nowhere."""
    uuid: str | None = None
    memory: int | None = None
    """Its peak there, in bytes."""
    overhead: int | None = None
    """The bytes that it cost beyond what torch's allocator held. It is given only in a finding about that."""
    graphics: bool = False
    """The context is a renderer's, such as EGL's, and not CUDA's."""

    @property
    def mask_is_known(self) -> bool:
        return self.mask != UNKNOWN_MASK


class Place(NamedTuple):
    """Where and when something was found. The device is named as in a `Row`, and times are seconds into the run."""

    device: str
    start: float
    end: float
    collision: bool = False
    """Several workers were there at once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Line:
    """A line of source that a finding blames. The fields are those of the evidence's `Call` and `Site`."""

    message: str
    """All of it in a sentence or two, beginning with `file:line`."""
    act: Act
    path: str
    line: int
    code: str = ""
    call: str = ""
    exact: bool = True
    in_library: bool = False


class About(NamedTuple):
    """All that a finding is about, from which its lines and details are made."""

    causes: Collection[str]
    holders: Sequence[Holder]
    work: Sequence[Work]
    pieces: Collection[Piece]
    is_collision: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One reason why a check failed or could not decide."""

    message: str
    cause: str
    """The stable id of its likely cause."""
    cause_text: str
    remedy: str
    holders: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    places: tuple[Place, ...] = ()
    """There are none if it is about no device, as with a crash."""
    lines: tuple[Line, ...] = ()
    """The lines of source that it blames. The one to mend comes first."""
    details: tuple[str, ...] = ()
    """Further sentences: a trial's hyperparameters, whose GPU was taken, who held a full one, where the log is."""
    error: str = field(default="", compare=False)
    """The line of the workload's error that the message quotes, if it is about a holder that raised one."""
    parties: frozenset[frozenset[str]] = frozenset()
    """For each holder and process that it is about, shown or not, the names by which a waiver can cover that."""
    subjects: frozenset[str] = field(default=frozenset(), compare=False)
    """The ids of all the holders and processes that it is about, shown or not. They tie findings into faults."""
    groups: frozenset[str] = frozenset()
    """The ids of the placement groups that its workers were in."""
    whereabouts: tuple[Place, ...] = ()
    """The cards that its workers used or, failing that, were assigned, and when they ran."""
    about: About | None = field(default=None, compare=False, repr=False)
    """It is there only while the run is being judged, until the lines and details have been made from it."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """One check's verdict."""

    name: str
    verdict: Verdict
    message: str
    findings: tuple[Finding, ...] = ()
    omitted: int = 0
    """How many further findings were left out."""


class Sign(NamedTuple):
    """A finding, with the name of the check that gave it."""

    check: str
    finding: Finding


class Precursor(NamedTuple):
    """A finding from which another, the effect, may have followed. The `follows` of the effect's cause decides."""

    check: str
    harm: Harm | None
    finding: Finding

    def shares_card_with(self, effect: Finding) -> bool:
        """Whether they are about one card at one time. An error has no places, so it is where its workers were."""
        return any(
            one.device == other.device and one.start <= other.end and other.start <= one.end
            for one in effect.places or effect.whereabouts
            for other in self.finding.places or self.finding.whereabouts
        )

    def shares_subject_with(self, effect: Finding) -> bool:
        """Whether some holder or process is in both."""
        return not effect.subjects.isdisjoint(self.finding.subjects)


@dataclass(frozen=True, slots=True)
class Fault:
    """One mistake, with all the findings that it gave rise to."""

    signs: tuple[Sign, ...]
    """The findings that show the mistake itself. The first names its root cause."""
    consequences: tuple[Sign, ...] = ()
    """The findings of what followed from it, such as running out of memory, a timeout or the script's exit."""

    @property
    def root(self) -> Finding:
        return self.signs[0].finding

    @property
    def checks(self) -> tuple[str, ...]:
        """The names of all the checks that it made fail."""
        return tuple(dict.fromkeys(sign.check for sign in self.signs + self.consequences))


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    """The share of a GPU to ask for, for one role in one kind of trial, actor or task. Sizes are bytes."""

    name: str
    """The name of the trainable, actor or task."""
    kind: str
    role: str
    reserved: float
    peak: int | None
    """The most memory that one worker held on a card, its context included."""
    margin: float
    card: int | None
    """The size of the card that the share is of."""
    least_share: float | None
    """The smallest of 1, 1/2, 1/3 and so on that holds the peak and the margin. It ignores all but memory."""
    utilisation: int | None
    """The mean of the busiest worker in percent, from when it opened its context; None if that is not known."""
    share: float | None
    """What it asks for in the job's set of requests, which may be what it has. None where the need is not known."""
    setting: str | None
    """What to write for that; None if nothing changes."""
    at_once: int | None
    """How many of the kind would run at once under that set."""
    depends_on: tuple[str, ...]
    """Where the peak depends on the config: the values that gave the highest, as `name=value`."""
    simulated: bool
    message: str
    caveats: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class AdvisedRequest:
    """All that each trial, actor or task of one kind asks for under the advice."""

    name: str
    kind: str
    bundles: tuple[dict[str, float], ...]
    at_once: int
    ran_at_once: int
    limited_by: str | None
    """What keeps more from running: a resource, or `max_concurrent_trials`. None if nothing is known to."""


@dataclass(frozen=True, slots=True, kw_only=True)
class JobAdvice:
    """One set of requests for the whole job, which fits the cluster together."""

    has_changes: bool
    """False if the job should keep its requests. The message then says why."""
    requests: tuple[AdvisedRequest, ...]
    recorded: float | None
    """The seconds from the first reservation to the end of the last, of the work that takes turns."""
    predicted: float | None
    """The same under the advice. Both are None without changes, and where the run cannot be replayed."""
    simulated: bool
    message: str
    caveats: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiting:
    """A request that waited: a trial, an actor, a placement group, or some tasks that are alike."""

    name: str
    kind: str
    job: str | None = None
    count: int = 1
    asks: dict[str, float]
    """What one such request asks for, in all its bundles."""
    waited: float = 0
    """For how many seconds it had waited when it was last seen to."""
    asked_by: str | None = None
    """The name of the actor or task that asked for it. None for a driver."""
    reason: str
    """A stable word for why, as `explain/wait_reasons.py` lists them."""
    held_by: tuple[str, ...] = ()
    """The names of those who hold what it is short of."""
    give_way: tuple[str, ...] = ()
    """Those of them without which it would fit."""
    wants: str
    why: str
    remedy: str
    """These three say in words what it waits for, why, and what to do about that."""
    until: float = 0
    """When it was last seen to wait."""
    is_at_end: bool = False
    """Whether it still waited when the job, or the observation, ended."""
    is_news: bool = False
    """Whether it has waited for long, and not merely for its turn."""
    is_for_resources: bool = True
    """False if it has them, and waits for its worker or its constructor."""
    id: str = ""
    role: str = ""
    cause: str | None = None
    """The cause that `scheduled` gives if the request never starts."""


class Subtotal(NamedTuple):
    """The GPU time of several owners together: of one kind, with one value of a hyperparameter, or in one job."""

    name: str
    owners: int
    times: Times


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    """The account of a whole run's GPU time, from its first reservation to the end of its last."""

    times: Times
    seconds: float
    """How long that was."""
    by_kind: tuple[Subtotal, ...]
    by_config: tuple[Subtotal, ...]
    by_job: tuple[Subtotal, ...]
    """These three have the largest waste first, and leave out the rest of a long list."""
    unreserved: float
    """The GPU-seconds that were not reserved."""
    limited_by: str | None
    """The resource that waiting work lacked for most of those; None if there is no telling one."""
    limited: float
    """How many of them that was. Without such a resource, it is all those in which work waited."""
    waited_beside_idle: float
    """For how many seconds a request for GPUs waited while some card was known not to be busy."""
    knows_queue: bool
    """False for evidence of formats 1 and 2, which does not say when work waited."""
    is_among_other_jobs: bool
    """Whether other jobs may have reserved what this one did not. The account is then about the cards that it had."""
    simulated: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A run's verdict, with everything that a report says about the run."""

    scenario: Subject
    gpus: Literal["real", "simulated"]
    verdict: Verdict
    message: str
    checks: tuple[CheckResult, ...] = ()
    faults: tuple[Fault, ...] = ()
    """The findings of the failed checks, each in just one fault."""
    notes: tuple[str, ...] = ()
    placements: Sequence[Row] = ()
    advice: tuple[Advice, ...] = ()
    job_advice: JobAdvice | None = None
    waiting: tuple[Waiting, ...] = ()
    gpu_time: tuple[GpuTime, ...] = ()
    account: Account | None = None
    reproduced: bool | None = None
    """Whether the run showed the declared fault and no other. None unless the scenario has `reproduces`."""
    exit_status: int

    @property
    def failed(self) -> list[CheckResult]:
        return [check for check in self.checks if check.verdict == "fail"]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_VERDICTS_WORST_LAST.index, default="not_applicable")
