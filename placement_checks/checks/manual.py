"""Says what each check means, for `placement-checks explain` and for docs/checks.md.

Both texts are made from the declarations of the checks and their causes. After changing one of those, or the prose
here, write the page again with `python -m placement_checks.checks.manual > docs/checks.md`.
"""

import difflib
import re
import textwrap
from collections.abc import Iterable, Sequence

from placement_checks.attribution.model import Relation
from placement_checks.checks.catalogue import Check, checks
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.errors import UsageError

_INTRODUCTION = """\
# Checks

A run records four facts about each process: how much GPU it **reserved** with Ray, which devices Ray **assigned** to
it, which devices its mask (`CUDA_VISIBLE_DEVICES`) made **visible**, and on which it held a CUDA context, which is
**use**. The checks judge that evidence. This page says when each check fails, and gives the usual causes and remedies.

`placement-checks explain CHECK` prints the section on one check. The [glossary](glossary.md) explains the words.

<!-- Do not edit this page. Write it again with `python -m placement_checks.checks.manual > docs/checks.md`. -->
"""

_RULES = """\
## Rules of judgement

### Who is judged

- A **holder** is what a reservation belongs to. A Tune trial is one holder, with all its processes. Outside Tune, each
  actor or task that reserves a GPU is a holder, such as a Serve replica, a Train rank or a pool's worker. It does not
  matter who started it, or how long that starter lives. Work that reserves no GPU belongs to its nearest living
  ancestor that does, and stands alone if it has none.
- A holder runs from the assignment of its first worker until it completes, fails or pauses. A retry, a restart and
  `Tuner.restore` each begin another **attempt** of the same holder.
- With `reuse_actors`, one process serves several holders in turn. A context that a holder inherits does not prove that
  it used the device. For that, torch must allocate in the context, or the context must grow.
- A subprocess shares the reservation of the worker that started it, whereas a Ray worker has only its own. A holder's
  **share** of a device is the sum of its workers' reservations there. A placement group is a reservation too.
- A worker keeps its reservation until its process is gone. If the worker had been told to end, or had begun to exit,
  its reservation ends as soon as Ray gives its GPUs to other work.

### What counts as being on a GPU

- A device is identified by its host and its UUID. Reports show NVML's index, as nvidia-smi does. That need not be the
  number which names the device in a mask.
- A worker's graphics context, such as an EGL renderer's, counts as use. Reports label it as graphics.
- Two holders can collide only if they overlap in time. A context that lingers after its holder is judged by `released`.
- A mask shows where work is placed only if it is **narrowed**. That means that its process reserved GPUs, and that it
  names no more devices than that reservation, rounded up.

### How the verdict is reached

- Every check runs, even if another fails. The run gets the worst of their verdicts, in the order `error`, `fail`,
  `inconclusive`, `pass`.
- **Missing evidence never passes.** If something could have hidden a fault from a check, that
  [doubt](#when-the-evidence-does-not-decide) turns its pass into `inconclusive`. A failure that was seen still stands.
- A default check that has nothing to judge is `not_applicable`, or `inconclusive` if you name it under `expect`.
- A run is `inconclusive` if no built-in check judged any assignment or use. A run that met its timeout never passes.
- A [waiver](scenarios.md#waivers) turns a finding into a note only if it names everything that the finding is about.
- Some checks need more than the evidence from `inspect` [can show](evidence.md), and are `not_applicable` there. If you
  name such a check under `expect`, it can still fail, and is otherwise `inconclusive`.
- One mistake often fails several checks, so findings are grouped into [faults](findings.md#faults).
- A scenario with `reproduces` exits with status 0 if every listed check fails and there is no
  [other fault](scenarios.md#reproduces). Its verdict is still `fail`. If the run shows anything else, the status is 1.
  An `error` never counts as reproduced.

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

A process can keep one context through several tasks or trials. Each context is therefore cut into pieces, wherever its
holder changes or its relation to what was reserved does. Every piece has exactly one of these relations.
"""

_DOUBTS = """\
## When the evidence does not decide

These causes say why a check is inconclusive. The exception is `undecided`, which any finding can have.
"""


def names() -> tuple[str, ...]:
    """The name of every built-in check, the default ones first."""
    return tuple(checks())


def unknown_check(name: str) -> str:
    """Says that no check has this name, and suggests the nearest."""
    nearest = difflib.get_close_matches(name.casefold().replace("-", "_"), names(), n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"the checks are {', '.join(names())}"
    return f"unknown check {name!r}; {advice}"


def explain(name: str) -> str:
    """One check's meaning, usual causes and remedies, as plain text."""
    check = checks().get(name)
    if check is None:
        raise UsageError(unknown_check(name))
    detail = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", check.detail)  # a terminal has no use for the manual's links
    parts = [_wrap(f"{name} fails when {check.fails}. {_how_to_switch(check)}"), _wrap(detail), "Usual causes:"]
    for cause_id in check.causes:
        cause = CAUSES[cause_id]
        parts.append(
            "\n".join([f"  {cause_id}", _wrap(cause.text, indent=4), _wrap(f"Remedy: {cause.remedy}", indent=4)])
        )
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
        meaning = _wrap(f"Fails when {check.fails}. {check.detail} {_how_to_switch(check)}", width=120)
        parts += [f"## {name}", meaning, _cause_table(check.causes)]
    of_failures = {cause for check in checks().values() for cause in check.causes}
    parts += [_DOUBTS, _cause_table(sorted(CAUSES.keys() - of_failures))]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def _how_to_switch(check: Check) -> str:
    if check.by_default:
        return f"It runs unless `expect` has `{check.name}: false`; `{{except: [NAME, ...]}}` waives it for those."
    return f"Ask for it under `expect` with `{check.name}: {check.argument.value}`."


def _cause_table(causes: Iterable[str]) -> str:
    rows = [(f"`{cause}`", CAUSES[cause].text, CAUSES[cause].remedy) for cause in causes]
    return _table(("Cause", "What happened", "Remedy"), rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))


def _wrap(text: str, *, width: int = 80, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )


if __name__ == "__main__":
    print(markdown(), end="")
