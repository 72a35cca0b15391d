"""What each check means, for `placement-checks explain` and docs/checks.md."""

import difflib
import textwrap
from collections.abc import Iterable, Sequence

from placement_checks.attribution.model import Relation
from placement_checks.checks.catalogue import Check, checks
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.errors import UsageError

_INTRODUCTION = """\
# Checks

A run records four facts about each process: what it **reserved** with Ray, which devices it was **assigned**,
what its mask (`CUDA_VISIBLE_DEVICES`) made **visible**, and where it held a CUDA context, which is **use**. The checks
judge that evidence. `placement-checks explain CHECK` prints one section of this page, which is generated from
the checks' declarations by `python -m placement_checks.checks.manual`.
"""

_RULES = """\
## Rules of judgement

- A Tune trial is a **holder**, with all its processes. Outside Tune each actor or task that reserves a GPU is one,
  whoever started it and however long that starter lives: a Serve replica, a Train rank, a pool's worker. Work that
  reserves none belongs to its nearest living ancestor that does, or else stands alone.
- A holder runs from its first worker's assignment until it completes, fails or pauses. A retry, a restart and
  `Tuner.restore` are further **attempts** of the same holder. With `reuse_actors` one process serves several holders in
  turn, and a context that one inherits is no proof that it used the device: torch must allocate in it, or it must grow.
- An OS subprocess shares its worker's reservation. A Ray worker has only its own. A holder's **share** of a device is
  the sum of its workers' reservations there. A placement group is a reservation too.
- A worker keeps its reservation until its process is gone. Only if it had been told to end, or had begun to, does the
  reservation end where Ray hands its GPUs on.
- A worker's graphics context, such as an EGL renderer's, is use, and is labelled so.
- A device is a host and a UUID. Reports show NVML's index, as nvidia-smi does, which need not be the mask's number.
- Only holders that overlap in time can collide. A context that lingers afterwards is judged by `released`.
- A mask is evidence of placement only when it is **narrowed**: its process reserved GPUs, and it names no more devices
  than that reservation rounded up.
- Verdicts rank `error` > `fail` > `inconclusive` > `pass`. Every check runs even when another fails.
- **Missing evidence never passes.** A [doubt](#when-the-evidence-does-not-decide) turns a pass that rests on it into
  `inconclusive`. It never hides a failure that was seen.
- A default check with nothing to judge is `not_applicable`; named under `expect`, it is `inconclusive`. So is a run in
  which no built-in check judged any assignment or use. A run that met its timeout never passes.
- A [waiver](scenarios.md#waivers) turns a finding into a note only if it names everything that the finding is about.
- Evidence says what it [can show](evidence.md), and some checks need more than a look from outside does. Such a check
  is `not_applicable` there. Named under `expect` it can still fail, and is otherwise `inconclusive`.
- One mistake often fails several checks, so findings are grouped into [faults](findings.md#faults).
- With `reproduces`, the verdict is `fail` and the exit status 0 when every listed check fails, and there is no
  [other fault](scenarios.md#reproduces). Otherwise the status is 1. An `error` never counts as reproduced.

| Exit status | Meaning |
| --- | --- |
| 0 | pass, or reproduced as declared |
| 1 | fail |
| 2 | bad usage or scenario |
| 3 | inconclusive |
| 4 | the harness could not finish |
"""

_RELATIONS = """\
## Whose context is whose

Every context is cut into pieces, wherever its holder changes or its relation to what was reserved does. The pieces
cover it exactly, and each has one of these relations.
"""


def names() -> tuple[str, ...]:
    """Every built-in check, the default ones first."""
    return tuple(checks())


def unknown_check(name: str) -> str:
    nearest = difflib.get_close_matches(name.casefold().replace("-", "_"), names(), n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"the checks are {', '.join(names())}"
    return f"unknown check {name!r}; {advice}"


def explain(name: str) -> str:
    """One check's meaning, usual causes and remedies, as plain text."""
    if (check := checks().get(name)) is None:
        raise UsageError(unknown_check(name))
    parts = [_wrap(f"{name} fails when {check.fails}. {_switch(check)}"), _wrap(check.detail), "Usual causes:"]
    for cause in check.causes:
        text, remedy, *_ = CAUSES[cause]
        parts.append("\n".join([f"  {cause}", _wrap(text, indent=4), _wrap(f"Remedy: {remedy}", indent=4)]))
    return "\n\n".join(parts)


def markdown() -> str:
    """The text of docs/checks.md."""
    overview = [
        (f"[`{name}`](#{name})", "by default" if check.by_default else "on request", check.fails)
        for name, check in checks().items()
    ]
    relations = [(relation.name.lower(), *relation.value) for relation in Relation]
    parts = [_INTRODUCTION, _table(("Check", "Runs", "Fails when"), overview), _RULES]
    parts += [_RELATIONS, _table(("Relation", "A context that is", "What comes of it"), relations)]
    for name, check in checks().items():
        meaning = _wrap(f"Fails when {check.fails}. {check.detail} {_switch(check)}", width=120)
        parts += [f"## {name}", meaning, _cause_table(check.causes)]
    of_failures = {cause for check in checks().values() for cause in check.causes}
    parts += ["## When the evidence does not decide", _cause_table(it for it in CAUSES if it not in of_failures)]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def _switch(check: Check) -> str:
    if check.by_default:
        return f"It runs unless `expect` has `{check.name}: false`; `{{except: [NAME, ...]}}` waives it for those."
    return f"Ask for it under `expect` with `{check.name}: {check.argument.value}`."


def _cause_table(causes: Iterable[str]) -> str:
    return _table(("Cause", "What happened", "Remedy"), [(f"`{cause}`", *CAUSES[cause][:2]) for cause in causes])


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))


def _wrap(text: str, *, width: int = 80, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )


if __name__ == "__main__":
    print(markdown(), end="")
