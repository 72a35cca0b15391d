"""Journals the life of each holder, as its driver sees it, and puts errors and configs into words for that.

A holder is what a reservation belongs to: a Tune trial, or an actor that a scenario starts. `work_probe` calls
`trial_changed` from the hooks on Tune's loop, and the launcher of `actors:` calls the plain functions. `summary`,
`config_of` and `bundles_of` also serve those who describe a trial without a journal, such as `inspection`.
"""

import dataclasses
import itertools
import numbers
import reprlib
from collections.abc import Sequence
from typing import Any, Literal

from placement_checks import ray_internals
from placement_checks.errors import without_colours
from placement_checks.evidence.model import Ask
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.work_events import (
    HolderActor,
    HolderAdded,
    HolderAsked,
    HolderDropped,
    HolderError,
    HolderKept,
    HolderRestarted,
    HolderStatus,
    Status,
)

_STATUS: dict[str, Status] = {
    "PENDING": "pending",
    "RUNNING": "running",
    "PAUSED": "paused",
    "TERMINATED": "completed",
    "ERROR": "failed",
}
"""The journal's word for each of Tune's."""
_LONGEST_SUMMARY = 600
"""The most characters in the `summary` of an error."""
_HEAD_LINES, _TAIL_LINES, _LONGEST_LINE = 15, 40, 1000
"""How much of a long error is quoted."""
_MOST_PARAMETERS, _LONGEST_VALUE = 32, 120
"""How much of a trial's config is kept."""


def added(
    journal: Journal,
    holder: str,
    *,
    name: str,
    kind: Literal["trial", "actor"],
    group: str,
    bundles: Sequence[Any],
    is_over: bool = False,
    config: Sequence[str] = (),
    max_concurrent: int | None = None,
) -> None:
    amounts = [{resource: float(amount) for resource, amount in bundle.items()} for bundle in bundles]
    journal.write(
        HolderAdded(
            holder=holder,
            name=name,
            kind=kind,
            group=group,
            bundles=amounts,
            is_over=is_over,
            config=config,
            max_concurrent=max_concurrent,
        )
    )


def asked(journal: Journal, holder: str, asks: Sequence[Ask]) -> None:
    """Journals what the user's settings ask for on the holder's behalf."""
    journal.write(HolderAsked(holder=holder, asks=[dataclasses.asdict(ask) for ask in asks]))


def given_actor(journal: Journal, holder: str, actor_id: str) -> None:
    journal.write(HolderActor(holder=holder, work=actor_id))


def status_changed(journal: Journal, holder: str, status: Status, progressed: bool = True) -> None:
    journal.write(HolderStatus(holder=holder, status=status, progressed=progressed))


def failed(journal: Journal, holder: str, error: BaseException | None) -> None:
    journal.write(HolderError(holder=holder, error=summary(error)))


def trial_changed(journal: Journal, change: str, trial: Any, detail: Any) -> None:
    """Journals a change that `ray_internals.on_trial_change` reports.

    `detail` is the sweep's limit for "added", the earlier trial for "restarted", the actor's id for "actor", Tune's
    status for "status", and the exception for "error".
    """
    holder = trial.trial_id
    match change:
        case "added":
            added(
                journal,
                holder,
                name=str(trial),
                kind="trial",
                group="trials",
                bundles=bundles_of(trial),
                is_over=trial.status in ("TERMINATED", "ERROR"),
                config=config_of(trial),
                max_concurrent=detail,
            )
        case "restarted":
            journal.write(HolderRestarted(holder=holder, was=detail.trial_id))
        case "actor":
            given_actor(journal, holder, detail)
        case "status" if detail == "RUNNING":
            progressed = ray_internals.take_progress(trial)
            journal.write(HolderStatus(holder=holder, status="running", progressed=progressed, config=config_of(trial)))
        case "status":
            status_changed(journal, holder, _STATUS[detail], ray_internals.take_progress(trial))
        case "error":
            failed(journal, holder, detail)
        case "kept":
            journal.write(HolderKept(holder=holder))
        case "dropped":
            journal.write(HolderDropped(holder=holder))


def bundles_of(trial: Any) -> list[dict[str, float]]:
    """Returns a trial's bundles. The trainable's own is first, even if it is empty and Tune leaves it out."""
    request = trial.placement_group_factory
    return [{}, *request.bundles] if request.head_bundle_is_empty else list(request.bundles)


def config_of(trial: Any) -> tuple[str, ...]:
    """Returns what the search chose for a trial, each as `name=value` on one line.

    The values come from the config, which has the real objects, and what a scheduler has made of them.
    """
    chosen = itertools.islice(trial.evaluated_params.items(), _MOST_PARAMETERS)
    settings = (f"{name}={_brief(_value_at(trial.config, str(name), value))}" for name, value in chosen)
    return tuple(" ".join(setting.split()) for setting in settings)


def _value_at(config: Any, path: str, default: object) -> object:
    """Returns the value under a path such as `model/depth` in nested dictionaries."""
    for key in path.split("/"):
        if not isinstance(config, dict) or key not in config:
            return default
        config = config[key]
    return config


def _brief(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return value[:_LONGEST_VALUE] or "''"
    if isinstance(value, numbers.Number):
        return str(value)
    name = getattr(value, "__name__", None) if callable(value) else None
    return str(name or reprlib.repr(value))[:_LONGEST_VALUE]


def quoted(error: BaseException) -> str:
    """Returns an error's type and lines, among which Ray puts a worker's traceback. A long one loses its middle."""
    lines = without_colours(f"{type(error).__name__}: {error}").strip().removesuffix(":").splitlines()
    if len(lines) > _HEAD_LINES + _TAIL_LINES:
        lines[_HEAD_LINES:-_TAIL_LINES] = ["..."]
    return "\n".join(line[:_LONGEST_LINE] for line in lines)


def summary(error: BaseException | None) -> str:
    """Returns the innermost error's type and words on one line, without the tracebacks that Ray wraps it in."""
    if error is None:
        return "Tune gave no reason"
    lines = without_colours(str(error)).splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith('  File "')]
    # The error's own words begin at the first line after the last frame that is not indented.
    words = list(itertools.dropwhile(lambda line: not line[:1].strip(), lines[frames[-1] :])) if frames else []
    text = " ".join(filter(None, map(str.strip, words or [f"{type(error).__name__}:", *lines])))
    return text.removesuffix(":")[:_LONGEST_SUMMARY]
