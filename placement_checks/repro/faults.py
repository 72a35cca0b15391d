"""Says how a few lines of plain Ray can show each kind of fault, for `script` to build repro.py from.

A workload's sketch runs the work, calls a function `look` in each worker, and leaves the answers in the variable
`seen`. This module supplies the body of `look`, and the `verdict`. A verdict reads `seen`, prints what was expected and
what it got, and sets `fault` and `sure`. A script exits with 0 only if it is sure, so `sure` must rest on something
that was seen.

The strings here are source code that goes into the script as it is. Wherever such a script might miss the fault that
the run showed, `CannotSketch` is raised. A sketch is a workload written as plain Ray code.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from placement_checks.checks import catalogue
from placement_checks.checks.explain.causes import Cause
from placement_checks.checks.result import CheckResult, Row
from placement_checks.evidence.model import Evidence, Holder
from placement_checks.gpu.masks import ORDER
from placement_checks.scenario import Scenario
from placement_checks.scenario.documents import variables
from placement_checks.workloads.sketch import CannotSketch, Question, amounts


@dataclass(frozen=True)
class ReportedFault:
    """The parts of a short script that depend on the fault."""

    question: Question
    """What the workload's sketch is to leave in `seen`."""
    verdict: str
    """The code that judges `seen`."""
    look: str = ""
    """The body of the function that runs in each worker."""
    libraries: tuple[str, ...] = ()
    """What the script imports beside Ray. With any, the script needs GPUs."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables that the script sets before Ray starts."""


@dataclass(frozen=True)
class FailedCheck:
    """A failed check, in its run."""

    scenario: Scenario
    evidence: Evidence
    check: CheckResult
    imports: set[str]
    """The top-level modules that the user's files import."""

    @property
    def causes(self) -> list[Cause]:
        return [catalogue.cause(finding.cause) for finding in self.check.findings]

    @property
    def defies_short_script(self) -> bool:
        return any(cause.defies_short_script for cause in self.causes)

    @property
    def rows(self) -> list[Row]:
        return [row for finding in self.check.findings for row in finding.rows]

    @property
    def runs_own_code(self) -> bool:
        return any(path[-1] == "run" and target.kind != "builtin" for path, target in self.scenario.targets.items())


def fault_of(failure: FailedCheck) -> ReportedFault:
    """How a short script shows this failure. Raises `CannotSketch` if none can."""
    name = failure.check.name
    sketch = catalogue.check_traits(name).sketch
    if sketch is None:
        raise CannotSketch(f"judging {name} takes more than a few lines")
    if isinstance(failure.scenario.expect.as_dict().get(name), dict):
        raise CannotSketch(f"a short script has no place for what `expect` says of {name}")
    fault = _FAULTS[sketch](failure)
    if fault.look:
        _require_one_process_each(failure)
    if fault.libraries and failure.scenario.nodes:
        raise CannotSketch("the nodes of one script cannot have cards of their own")
    return fault


def require_fault_at_the_end(failure: FailedCheck, left: set[str]) -> None:
    """Raise `CannotSketch` unless the fault still shows at the end, among the holders that are `left` then.

    It is for a script that looks only once, after its last step.
    """
    attempts = {holder.name: holder.attempts for holder in failure.evidence.holders}
    last_start = max((attempt.start for own in attempts.values() for attempt in own), default=0)
    for finding in failure.check.findings:
        names = {row.holder or "" for row in finding.rows}
        if names and names <= left and all(place.end >= last_start for place in finding.places):
            return
    raise CannotSketch("the fault was over before the last step, which --minimise may do without")


def _require_one_process_each(failure: FailedCheck) -> None:
    """Raise `CannotSketch` unless each holder is one process whose work went well, as a `look` sees no more."""
    evidence = failure.evidence
    if any(holder.status == "failed" for holder in evidence.holders):
        raise CannotSketch("some of the work ended in an error")
    if not failure.runs_own_code:
        return
    roots = {attempt.root for holder in evidence.holders for attempt in holder.attempts}
    looked_at = {work.process for work in evidence.assignments if work.id in roots}
    ours = {process.id for process in evidence.processes if process.origin == "run"}
    on_gpus = {context.process for context in evidence.contexts}
    on_gpus |= {work.process for work in evidence.assignments if work.reserved}
    if on_gpus & ours - looked_at or evidence.groups:
        raise CannotSketch("the code has other processes on GPUs beside its own")
    if any(len(holder.attempts) > 1 for holder in evidence.holders):
        raise CannotSketch("some of the work was tried more than once")


_SHARE = 'ray.get_runtime_context().get_assigned_resources().get("GPU", 0)'
_ASSIGNED = f"return {_SHARE}, ray.get_gpu_ids()"
_ASSIGNED_ON_NODE = f"""\
gpus = [f"{{ray.get_runtime_context().get_node_id()[:6]}}/{{gpu}}" for gpu in ray.get_gpu_ids()]
return {_SHARE}, gpus"""
_TENSORS = 'tensors = [torch.zeros(1, device=f"cuda:{i}") for i in range(len(ray.get_gpu_ids()))]'
_USED_BY_TORCH = f"""\
{_TENSORS}
used = [str(torch.cuda.get_device_properties(tensor.device).uuid) for tensor in tensors]
return {_SHARE}, used"""
_USED_BY_NVML = """\
pynvml.nvmlInit()
cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
pids = [[process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card)] for card in cards]
used = [gpu for gpu, listed in enumerate(pids) if os.getpid() in listed]"""
_SHARED = """\
taken = {{gpu for _, gpus in seen.values() for gpu in gpus}}
load = {{gpu: sum(min(share, 1) for share, gpus in seen.values() if gpu in gpus) for gpu in taken}}
print("expected: the workers that {verb} one GPU have reserved at most 1 of it between them")
print("got:", load, "from the (share, GPUs) of", seen)
fault = any(total > 1.00001 for total in load.values())
sure = len(load) > 0 and len(seen) > 1 and all(len(gpus) >= share for share, gpus in seen.values())"""


def _shared_gpu(failure: FailedCheck) -> ReportedFault:
    """Workers were on a GPU that they do not fit on together: by Ray's assignment, or else by their use."""
    pairs = [(a, b) for a, b in itertools.combinations(failure.rows, 2) if a.pid != b.pid]
    if failure.defies_short_script:
        raise CannotSketch("a worker cannot see this fault from within")
    if any(set(a.assigned) & set(b.assigned) for a, b in pairs):
        look = _ASSIGNED_ON_NODE if failure.scenario.nodes else _ASSIGNED
        return ReportedFault(Question.LOOK_TOGETHER, _SHARED.format(verb="were assigned"), look)
    if not any(a.device and a.device == b.device for a, b in pairs):
        raise CannotSketch("the recorded run did not show two contexts on the GPU")
    verdict = _SHARED.format(verb="use")
    if not failure.runs_own_code:
        return ReportedFault(Question.LOOK_TOGETHER, verdict, _USED_BY_TORCH, ("torch",))
    _require_listed_by_nvml(failure.evidence)
    return ReportedFault(Question.LOOK_TOGETHER, verdict, f"{_USED_BY_NVML}\nreturn {_SHARE}, used", ("pynvml",))


_BUNDLES = """\
held = {}  # the GPUs that the workers of each bundle got, and those of each worker outside the groups
for name, (share, gpus) in seen.items():
    size = groups[aims[name][0]].bundle_specs[aims[name][1]]["GPU"] if name in aims else share
    held.setdefault((aims.get(name, name), size), set()).update(gpus)
load = [sum(min(size, 1) for (_, size), own in held.items() if gpu in own) for gpu in set().union(*held.values())]
print("expected: a bundle has GPUs of its own, or shares one with no more than fits beside it")
print("got ((bundle, its size): GPUs):", held)
fault = max(load) > 1.00001 or any(len(gpus) >= size + 1 for (_, size), gpus in held.items())
sure = len(aims) > 0 and all(len(gpus) >= share for share, gpus in seen.values())"""


def _other_bundles_gpu(failure: FailedCheck) -> ReportedFault:
    """Workers got GPUs that are not those of their bundles."""
    return ReportedFault(Question.LOOK_IN_BUNDLES, _BUNDLES, _ASSIGNED_ON_NODE if failure.scenario.nodes else _ASSIGNED)


_STRAY = """\
print("expected: each worker uses only the GPUs that Ray assigned to it")
print("got (assigned, used):", seen)
fault = any(set(used) - set(own) for own, used in seen.values())
sure = all(used or not own for own, used in seen.values()) and any({witness} for own, _ in seen.values())"""


def _stray_use(failure: FailedCheck) -> ReportedFault:
    """A worker used a GPU that it was not assigned."""
    evidence = failure.evidence
    _require_listed_by_nvml(evidence)
    sets_order = any(path[-1] == ORDER for path, _ in variables(failure.scenario.as_document()))
    are_numbers = all(ray_id.isdigit() for work in evidence.assignments for ray_id in work.ray_ids)
    if sets_order or not are_numbers or any(device.index != device.cuda_index for device in evidence.devices):
        raise CannotSketch("Ray's GPU ids are not NVML's indices here")
    # On the first card alone, a worker that ignores its mask looks right.
    is_beyond_first = any(set(row.assigned) - {"0"} for row in failure.rows)
    verdict = _STRAY.format(witness="set(own) - {0}" if is_beyond_first else "own")
    opening = [] if failure.runs_own_code else [_TENSORS]
    look = "\n".join([*opening, _USED_BY_NVML, "return [int(gpu) for gpu in ray.get_gpu_ids()], used"])
    libraries = ("pynvml",) if failure.runs_own_code else ("pynvml", "torch")
    return ReportedFault(Question.LOOK_TOGETHER, verdict, look, libraries, {ORDER: "PCI_BUS_ID"})


def _require_listed_by_nvml(evidence: Evidence) -> None:
    if any(context.source != "nvml" or context.graphics for context in evidence.contexts):
        raise CannotSketch("NVML's list of compute processes did not show every context")


_ALLOCATED = """\
used = [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.max_memory_allocated(gpu)]
return len(ray.get_gpu_ids()), len(used)"""
_IDLE = """\
print("expected: each worker puts something on every GPU that it reserved")
print("got (GPUs reserved, GPUs used):", seen)
fault = any(used < reserved for reserved, used in seen.values())
sure = len(seen) > 0"""


def _idle_gpu(failure: FailedCheck) -> ReportedFault:
    """A worker left a GPU that it reserved unused, which the script sees through torch's allocator."""
    evidence = failure.evidence
    is_plain_disuse = all(cause.is_plain_disuse for cause in failure.causes)
    if not is_plain_disuse or any(len(holder.bundles) > 1 for holder in evidence.holders):
        raise CannotSketch("the idle GPU need not be one that a worker was assigned")
    by_torch = {
        (process.id, device)
        for process in evidence.processes
        for reading in process.readings
        for device in reading.allocator
    }
    in_use = {(context.process, context.device) for context in evidence.contexts}
    if "torch" not in failure.imports or in_use - by_torch:
        raise CannotSketch("the code may use a GPU without torch")
    return ReportedFault(Question.LOOK, _IDLE, _ALLOCATED, ("torch",))


_UNRESERVED = """\
print("expected: Ray reserves {asked} GPU for each trial, as its config asks")
print("got:", seen)
fault = any(abs(gpus - {asked}) > 0.001 for gpus in seen.values())
sure = len(seen) > 0"""


def _other_reservation(failure: FailedCheck) -> ReportedFault:
    """Ray reserved another number of GPUs for the trials than their config asks for."""
    holders = failure.evidence.holders
    asked = {_asked(holder) for holder in holders}
    if (
        len(asked) != 1
        or 0 in asked
        or any(_booked(holder) in asked or holder.status == "failed" for holder in holders)
    ):
        raise CannotSketch("no one number of GPUs tells the fault from its absence")
    return ReportedFault(Question.RESERVED, _UNRESERVED.format(asked=amounts(asked.pop())))


def _asked(holder: Holder) -> float:
    """The GPUs that a holder's config asks for. A key that RLlib ignores counts in place of the one that it reads."""
    asks = holder.asks or ()
    replaced = {ask.instead for ask in asks if ask.fate != "read"}
    return round(sum(ask.gpus for ask in asks if ask.key not in replaced), 4)


def _booked(holder: Holder) -> float:
    """The GPUs that Ray reserved for a holder."""
    return round(sum(bundle.get("GPU", 0) for bundle in holder.bundles), 4)


_WAITING = """\
waiting = [name for name, has_started in seen.items() if not has_started]
print(f"expected: all {len(seen)} start")
print(f"got: {waiting} still waiting; free:", {key: n for key, n in ray.available_resources().items() if "GPU" in key})
fault, sure = len(waiting) > 0, len(seen) > 0"""


def _not_placed(failure: FailedCheck) -> ReportedFault:
    """Work waited for room, and never started."""
    if failure.defies_short_script:
        raise CannotSketch("the work may not have been waiting for room")
    return ReportedFault(Question.STARTED, _WAITING)


_FAULTS: dict[catalogue.Sketch, Callable[[FailedCheck], ReportedFault]] = {
    "reservation": _other_reservation,
    "waiting": _not_placed,
    "shared_card": _shared_gpu,
    "bundle_card": _other_bundles_gpu,
    "stray_use": _stray_use,
    "idle_card": _idle_gpu,
}
