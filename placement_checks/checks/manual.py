"""What each check means, for `placement-checks explain` and docs/checks.md."""

import difflib
import textwrap
from typing import NamedTuple

from placement_checks.checks.causes import CAUSES
from placement_checks.errors import UsageError
from placement_checks.evidence.model import RELEASE_GRACE


class Entry(NamedTuple):
    argument: str | None
    """How it is written under `expect`; None for a check that runs by default."""
    fails: str
    detail: str
    no_subject: str
    causes: tuple[str, ...]


_DISPLACED = (
    "masks_not_set",
    "cuda_started_early",
    "mask_overwritten",
    "widened_mask",
    "reused_worker",
    "device_order",
)
_OVERBOOKED = ("mask_in_runtime_env", "double_booked", "nodes_share_card")
_NOBODY = "No trial or actor ran."
_NO_USE = "No process was seen using a GPU."

CHECKS = {
    "request_honoured": Entry(
        None,
        "Ray reserved other GPUs than the scenario asked for",
        "The keys that RLlib reads must add up to the bundles' GPUs, no GPU may be asked for under a key that it does"
        " not read, and a trial's own worker must hold what its first bundle says. A request that the scenario leaves"
        " to the code is not a mismatch.",
        "Nothing was asked of Ray.",
        ("ignored_key", "renamed_key", "unknown_key", "request_changed"),
    ),
    "scheduled": Entry(
        None,
        "a holder never starts",
        "A request that can never fit fails before launch. A trial that Tune marks as completed without having"
        " started it fails too. A run without any holder is inconclusive.",
        "Nothing was launched.",
        (
            "too_many_gpus",
            "fractions_do_not_pack",
            "fraction_above_one",
            "missing_accelerator_type",
            "missing_resource",
            "never_placed",
        ),
    ),
    "completed": Entry(
        None,
        "a trial or actor ends in an error, or has not ended at the timeout",
        "An attempt that failed and was retried successfully is only a note.",
        _NOBODY,
        (
            "ray_id_as_index",
            "hard_coded_index",
            "out_of_memory",
            "no_visible_gpu",
            "workload_error",
            "script_failed",
            "timed_out",
        ),
    ),
    "distinct_devices": Entry(
        None,
        "a whole-GPU worker has a device at the same time as another worker that reserved a GPU",
        "A device is a worker's by assignment, by a narrowed mask or by a context, its subprocesses' included. The"
        " two workers may belong to one holder. It passes only if two holders overlapped, at least one with a whole"
        " GPU, and each was seen using a device: masks alone can fail it, never pass it.",
        "No holder of a whole GPU overlapped another that reserved a GPU.",
        _OVERBOOKED + _DISPLACED,
    ),
    "within_capacity": Entry(
        None,
        "the shares of one device add up to more than 1",
        "It judges Ray's assignments alone, and allows for Ray rounding each share to 1/10,000.",
        "No worker was assigned a GPU.",
        _OVERBOOKED,
    ),
    "uses_assigned_device": Entry(
        None,
        "a process with a reservation has a context on a device that it was not assigned",
        "A subprocess is held to its worker's assignment. A wide mask is no fault so long as the code picks its own"
        " card.",
        "No process with a reservation was seen using a GPU.",
        _DISPLACED,
    ),
    "reserved_gpus_used": Entry(
        None,
        "a holder that ended well used fewer devices than it was assigned, or than its bundles need",
        "Each completed or paused attempt is judged, except one without a result where another has one. The failure"
        " rests on absence, so evidence that could hide the use makes it inconclusive instead. So does a trial that"
        " Tune stopped before its first result.",
        "No holder that reserved a GPU ended well.",
        ("never_used", "partly_used", "empty_bundle", "mask_in_runtime_env", "mask_overwritten"),
    ),
    "no_unreserved_use": Entry(
        None,
        "a process of the run that reserved no GPU holds a context",
        "The driver counts. A Ray worker has only its own reservation, not its trial's. To prove that a run stays"
        " off the GPUs altogether, name this check under `expect`.",
        "No process of the run was observed.",
        ("zero_gpu_worker_sees_all", "driver_uses_gpu", "use_outside_work", "reused_worker", "mask_overwritten"),
    ),
    "released": Entry(
        None,
        f"a context outlives its holder by more than {RELEASE_GRACE:g} s",
        "A process that Tune keeps for reuse is exempt until Tune drops it, and so is one that goes on to other work."
        " A context that was still open when observation ended, within the grace, is inconclusive.",
        "No trial or actor was seen using a GPU.",
        ("detached_child", "idle_worker", "lingering_actor"),
    ),
    "concurrent_trials": Entry(
        "N",
        "the peak number of trials that hold their resources at once is not N",
        "A trial that starts as another ends does not overlap it. Actors and tasks count only in a run without trials.",
        _NOBODY,
        ("too_few_at_once", "too_many_at_once"),
    ),
    "memory_within_share": Entry(
        "true",
        "a holder's peak memory on a device, contexts included, is above its share of the card",
        "The peak is NVML's figures, summed over the holder's processes at one moment. Where the peak of torch's"
        " allocator rose during the attempt, it is at least that plus the overhead, so a spike between samples counts.",
        _NO_USE,
        ("share_is_no_limit",),
    ),
    "max_memory": Entry(
        "SIZE",
        "a holder's peak memory is above SIZE",
        "The peak is measured as for `memory_within_share`, over all the holder's devices together.",
        _NO_USE,
        ("memory_over_limit",),
    ),
    "max_context_overhead": Entry(
        "SIZE",
        "a process costs more than SIZE on a device beyond what torch's allocator holds",
        "The finding says how many such processes fit on the card, and what one actor for them all would save.",
        _NO_USE,
        ("context_per_process",),
    ),
    "on_device": Entry(
        "{NAME: {model or uuid or index: ...}}",
        "a named actor, or `trials`, is on any other device",
        "`index` is NVML's, as nvidia-smi shows it, and `uuid` may be a prefix. Each holder must be seen using a"
        " device to pass; one that uses none is judged by its assignment, which can only fail it.",
        _NOBODY,
        ("accelerator_type_picks_node", "not_pinned", "no_such_device", "device_order"),
    ),
    "together": Entry(
        "[NAME, ...]",
        "the named actors do not all share one device",
        "Each must be seen using the device to pass.",
        "Fewer than two of the named actors ran.",
        ("not_pinned",),
    ),
    "apart": Entry(
        "[NAME, ...]",
        "actors of two of the names share a device",
        "Actors of one name may share. Each must be seen using a device to pass, and two names that have one device"
        " in turn are inconclusive.",
        "Fewer than two of the names ran.",
        ("not_pinned",),
    ),
}

_INCONCLUSIVE = (
    "no_subject",
    "no_overlap",
    "use_not_seen",
    "observation_gap",
    "doubtful_context",
    "unattributed_process",
    "unresolved_assignment",
    "no_memory_figures",
    "ended_too_soon",
    "undecided",
)

_INTRODUCTION = """\
# Checks

A run records four facts about each process: what it **reserved** in Ray's books, which devices it was **assigned**,
what its mask (`CUDA_VISIBLE_DEVICES`) made **visible**, and where it held a CUDA context, which is **use**. The checks
judge that record. `placement-checks explain CHECK` prints one section of this page, which is generated from
`placement_checks/checks/manual.py` and `causes.py` by `manual.markdown()`.
"""

_RULES = """\
## Rules of judgement

- A **holder** is a trial with all its processes, or one actor of an `actors:` scenario. It runs from its first
  worker's assignment until it completes, fails or pauses; each retry or resume is a new attempt. With `reuse_actors`
  one process serves several holders in turn.
- An OS subprocess shares its worker's reservation. A Ray worker has only its own. A holder's **share** of a device is
  the sum of its workers' reservations there.
- A device is a host and a UUID. Reports show NVML's index, as nvidia-smi does, which need not be the mask's number.
- Only holders that overlap in time can collide. A context that lingers afterwards is judged by `released`.
- A mask is evidence of placement only when it is **narrowed**: its process reserved GPUs, and it names no more devices
  than that reservation rounded up.
- Verdicts rank `error` > `fail` > `inconclusive` > `pass`. Every check runs even when another fails.
- **Missing evidence never passes.** A gap in observation, a doubtful context, or a GPU process that nothing ties to a
  holder turns a pass that rests on use into `inconclusive`. It never hides a failure that was seen.
- A default check with nothing to judge is `not_applicable`; named under `expect`, it is `inconclusive`. So is a run in
  which no assignment or use was judged at all. A run that met its timeout never passes.
- Processes that were on a card before the run are listed in the notes, and never blamed.
- With `reproduces`, the verdict is `fail` and the exit status 0 when every listed check fails. Otherwise the status is
  1. An `error` never counts as reproduced.

| Exit status | Meaning |
| --- | --- |
| 0 | pass, or reproduced as declared |
| 1 | fail |
| 2 | bad usage or scenario |
| 3 | inconclusive |
| 4 | the harness could not finish |
"""


def names() -> tuple[str, ...]:
    """Every check, the default ones first."""
    return tuple(CHECKS)


def unknown_check(name: str) -> str:
    nearest = difflib.get_close_matches(name.casefold().replace("-", "_"), CHECKS, n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"the checks are {', '.join(CHECKS)}"
    return f"unknown check {name!r}; {advice}"


def explain(name: str) -> str:
    """One check's meaning, usual causes and remedies, as plain text."""
    if name not in CHECKS:
        raise UsageError(unknown_check(name))
    entry = CHECKS[name]
    parts = [_wrap(f"{name} fails when {entry.fails}. {_switch(name)}"), _wrap(entry.detail), "Usual causes:"]
    for cause in entry.causes:
        text, remedy = CAUSES[cause]
        parts.append("\n".join([f"  {cause}", _wrap(text, indent=4), _wrap(f"Remedy: {remedy}", indent=4)]))
    return "\n\n".join(parts)


def markdown() -> str:
    """The text of docs/checks.md."""
    overview = ["| Check | Runs | Fails when |", "| --- | --- | --- |"] + [
        f"| [`{name}`](#{name}) | {'on request' if entry.argument else 'by default'} | {entry.fails} |"
        for name, entry in CHECKS.items()
    ]
    parts = [_INTRODUCTION, "\n".join(overview), _RULES]
    for name, entry in CHECKS.items():
        meaning = _wrap(f"Fails when {entry.fails}. {entry.detail} {_switch(name)}", width=120)
        parts += [f"## {name}", meaning, _cause_table(entry.causes)]
    parts += ["## When the evidence does not decide", _cause_table(_INCONCLUSIVE)]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def _switch(name: str) -> str:
    if argument := CHECKS[name].argument:
        return f"Ask for it under `expect` with `{name}: {argument}`."
    return f"It runs unless `expect` has `{name}: false`."


def _cause_table(causes: tuple[str, ...]) -> str:
    rows = (f"| `{cause}` | {CAUSES[cause].text} | {CAUSES[cause].remedy} |" for cause in causes)
    return "\n".join(["| Cause | What happened | Remedy |", "| --- | --- | --- |", *rows])


def _wrap(text: str, *, width: int = 80, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
