"""Finds the neighbouring releases of Ray between which a scenario's outcome changes."""

import dataclasses
import importlib.metadata
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from placement_checks import api, releases
from placement_checks.checks import wording
from placement_checks.checks.result import Result
from placement_checks.compare import changes
from placement_checks.compare.bisection import Bisection, Skipped, Tried
from placement_checks.compare.traits import traits_of
from placement_checks.errors import HarnessError, UnmetError, UsageError
from placement_checks.evidence import files
from placement_checks.ray_internals import support
from placement_checks.report import artifacts
from placement_checks.report.standing import Standing
from placement_checks.run.signals import interrupts
from placement_checks.scenario import Scenario

Trial = Callable[[str, frozenset[str] | None], Tried | Skipped]
"""Tries a release. It is told which checks fail at either end, once that is known."""

_OF_NOT_RUNNING = {"workload_error", "script_failed", "timed_out", "never_placed"}
"""The causes of a workload that does not run on some release, as when it calls what that Ray lacks."""


def bisect(
    scenario: Scenario,
    ends: tuple[str, str],
    options: api.Options,
    *,
    on_progress: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Tried | Skipped], None] = lambda _: None,
) -> Bisection:
    """Each of the `ends` is a version, `latest` or a wheel's path. The answer is saved beside its sides' evidence."""
    wanted = _candidates(ends, on_progress)
    # What the file declares about releases would turn a pass into a failure.
    undeclared = scenario.model_copy(update={"reproduces": (), "reproduces_on_ray": None})

    def trial(release: str, of_ends: frozenset[str] | None) -> Tried | Skipped:
        on_release = dataclasses.replace(options, ray=wanted[release], out=options.out / f"ray-{release}")
        standing = api.assess(undeclared, on_release, on_progress=lambda stage: on_progress(f"Ray {release}, {stage}"))
        on_step(step := outcome(release, standing, of_ends))
        return step

    answer = search(scenario.public_name, list(wanted), trial)
    if answer.before and answer.after:
        runs = {it.release: it.evidence for it in answer.tried}
        old, new = ([traits_of(files.load(Path(it))) for it in runs[side]] for side in (answer.before, answer.after))
        answer = dataclasses.replace(answer, diff=changes.compared(old, new, changes.Tolerance()))
        try:
            answer.save()
        except HarnessError as error:  # hours of runs must not go for want of a place for their answer
            answer = dataclasses.replace(answer, message=f"{answer.message} This answer is not saved: {error}.")
    return answer


def _candidates(ends: tuple[str, str], on_progress: Callable[[str], None]) -> dict[str, str]:
    """What to give `--ray` for each release, oldest first."""
    given = {_version(end, on_progress): end for end in ends}
    if len(given) < 2:
        raise UsageError(f"--between needs two different releases, and both are {min(given)}.")
    first, last = sorted(given)
    with interrupts.allowed():
        known = map(Version, [*releases.offered(), importlib.metadata.version("ray")])
    wanted = {it: str(it) for it in known if first < it < last} | given
    return {str(version): wanted[version] for version in sorted(wanted)}


def _version(end: str, on_progress: Callable[[str], None]) -> Version:
    try:
        version = Version(end)
    except InvalidVersion:
        return Version(api.install_ray(end, on_progress).version)
    if version < Version(support.OLDEST):
        raise UsageError(f"Ray {version} is too old; the oldest that can be observed is {support.OLDEST}.")
    return Version(f"{version}.0") if len(version.release) == 2 and str(version) == version.base_version else version


def outcome(release: str, standing: Standing, of_ends: frozenset[str] | None) -> Tried | Skipped:
    """One failure among its runs decides. A pass needs most of them, since a run without a verdict shows nothing."""
    if isinstance(standing.stopped_by, UnmetError | UsageError):  # no other release would do better
        raise standing.stopped_by
    runs = [run for run in standing.runs if _has_verdict(run.result, of_ends)]
    runs.sort(key=lambda run: -len(run.result.failed))
    failed = tuple(sorted({check.name for run in runs for check in run.result.failed}))
    if failed or (not standing.stopped_by and 2 * len(runs) > len(standing.runs)):
        return Tried(release=release, failed=failed, evidence=tuple(str(run.evidence) for run in runs))
    if standing.stopped_by:
        return Skipped(release=release, reason=str(standing.stopped_by))
    lacking = next(run for run in standing.runs if run not in runs)
    return Skipped(release=release, reason=Standing.of(lacking).entry(width=artifacts.WIDTH).finding)


def _has_verdict(result: Result, of_ends: frozenset[str] | None) -> bool:
    """A workload that breaks at neither end, but does here, says nothing of the change that is looked for."""
    new = [] if of_ends is None else [check for check in result.failed if check.name not in of_ends]
    does_not_run = any(finding.cause in _OF_NOT_RUNNING for check in new for finding in check.findings)
    return result.verdict in ("pass", "fail") and not does_not_run


def search(name: str, candidates: Sequence[str], trial: Trial) -> Bisection:
    """Where the outcome first differs from the oldest's, if it changes only once between that and the newest."""
    left, steps = list(candidates), list[Tried | Skipped]()

    def tried(position: int, of_ends: frozenset[str] | None = None) -> Tried | None:
        steps.append(step := trial(left.pop(position), of_ends))
        return step if isinstance(step, Tried) else None

    old = new = None
    while left and not old:
        old = tried(0)
    while left and not new:
        new = tried(-1)
    if not (old and new):
        return _answer(name, "Fewer than two releases gave a verdict, so there is nothing to compare.", steps)
    if old.failed == new.failed:
        message = f"It {old} on both Ray {old.release} and {new.release}, so there is no change to look for."
        return _answer(name, message, steps)
    newest, of_ends = new, frozenset(old.failed + new.failed)
    while left:
        middle = len(left) // 2
        if (step := tried(middle, of_ends)) and step.failed == old.failed:
            old, left = step, left[middle:]
        elif step:
            new, left = step, left[:middle]
    message = f"It {old} on Ray {old.release}, and {new} on {new.release}."
    if between := candidates[candidates.index(old.release) + 1 : candidates.index(new.release)]:
        message += (
            f" The change may also have come with {wording.some(between, most=len(between))}, which gave no verdict."
        )
    if new.failed != newest.failed:
        message += f" It changes again by {newest.release}, where it {newest}."
    return dataclasses.replace(
        _answer(name, message, steps),
        before=old.release,
        after=new.release,
        verdict_before="fail" if old.failed else "pass",
        verdict_after="fail" if new.failed else "pass",
        failed_before=old.failed,
        failed_after=new.failed,
    )


def _answer(name: str, message: str, steps: Sequence[Tried | Skipped]) -> Bisection:
    ordered = sorted(steps, key=lambda step: Version(step.release))
    return Bisection(
        name=name,
        message=message,
        tried=tuple(it for it in ordered if isinstance(it, Tried)),
        skipped=tuple(it for it in ordered if isinstance(it, Skipped)),
    )
