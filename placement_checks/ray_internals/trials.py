"""Hooks on Tune's control loop, through which the probe follows each trial's life.

Tune's callbacks would not do: they are silent on pauses, on trials that die in set-up, and on actors that are kept for
reuse.
"""

from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import names
from placement_checks.ray_internals.asking import actor_id
from placement_checks.startup.wrapping import after, around, observe

_MOST_WRAPPERS = 4
"""How deep searchers are looked into, as for a `Repeater` around a `ConcurrencyLimiter`."""
_listeners: list[Callable[[str, Any, Any], None]] = []
_with_results: set[str] = set()
"""The trials that have given a result since `take_progress` last asked."""
_kept: dict[Any, Any] = {}
"""The actors that Tune keeps for reuse, each with the trial that it last served."""


def on_trial_change(callback: Callable[[str, Any, Any], None]) -> None:
    """Report each change of a trial as `(change, trial, detail)`.

    | change | It means | detail |
    | --- | --- | --- |
    | `added` | Tune has made the trial | the most trials that may run at once: 0 for any number, None if unknown |
    | `status` | its status was set | the status, such as `RUNNING` |
    | `actor` | it was given an actor | the actor's id |
    | `error` | it failed | the exception, if Tune has one |
    | `restarted` | it takes the place of a trial that failed | that trial |
    | `kept` | its actor is kept for the next trial | |
    | `dropped` | the actor that was kept has been removed | |
    """
    if not _listeners:
        names.ADD_TRIAL.hook(after, lambda _, controller, trial: _tell("added", trial, _limit(controller)))
        names.REMOVE_ACTOR.hook(after, _removed)
        names.PROCESS_RESULT.hook(around, _note_result)
        names.KEEP_ACTOR.hook(around, _keep)
        names.TRIAL_STATUS.hook(after, lambda _, trial, status: _tell("status", trial, status))
        names.TRIAL_RESET.hook(after, lambda new, old: _tell("restarted", new, old))
        names.TRIAL_ACTOR.hook(after, _given_actor)
        names.TRIAL_ERROR.hook(after, lambda _, trial, exc=None: _tell("error", trial, exc))
    _listeners.append(callback)


def take_progress(trial: Any) -> bool:
    """Whether the trial has reported or returned since the last call. Tune keeps no trace of a bare return."""
    had_result = trial.trial_id in _with_results
    _with_results.discard(trial.trial_id)
    return had_result


def _tell(change: str, trial: Any, detail: Any = None) -> None:
    for listener in _listeners:
        observe("trials", listener, change, trial, detail)


def _limit(controller: Any) -> int | None:
    """The `max_concurrent_trials` of a sweep. Tune hands it to the search, or to a searcher inside or around that."""
    search = getattr(controller, "search_alg", None)
    if search is None:
        return None
    for _ in range(_MOST_WRAPPERS):
        for attribute in names.SEARCH_LIMITS:
            limit = getattr(search, attribute, None)
            if isinstance(limit, int) and limit > 0:
                return limit
        search = getattr(search, "searcher", None)
    return 0


def _given_actor(_: None, trial: Any, ray_actor: Any) -> None:
    if ray_actor is not None:
        _tell("actor", trial, actor_id(ray_actor))


def _removed(_: None, _controller: Any, tracked_actor: Any) -> None:
    if tracked_actor in _kept:
        _tell("dropped", _kept.pop(tracked_actor))


def _keep(original: Callable[..., bool], controller: Any, trial: Any) -> bool:
    tracked_actor = getattr(controller, names.ACTOR_BY_TRIAL.attribute, {}).get(trial)
    _kept.pop(tracked_actor, None)
    is_kept = original(controller, trial)
    if is_kept:
        _kept[tracked_actor] = trial
        _tell("kept", trial)
    return is_kept


def _note_result(original: Callable[..., Any], controller: Any, trial: Any, *arguments: Any, **keywords: Any) -> Any:
    _with_results.add(trial.trial_id)  # first, since the result may end the trial
    return original(controller, trial, *arguments, **keywords)
