"""Finds the neighbouring releases of Ray between which a scenario's outcome changes, for the command `bisect`.

`bisect` runs the scenario on each release that `search` picks, and `outcome` says what those runs showed, from the
scenario's `Standing` (its runs, and what they add up to). A release that gives no verdict is skipped, as `git bisect`
skips a commit that cannot be tested.
"""

import dataclasses
import importlib.metadata
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from placement_checks import api, releases
from placement_checks.checks import catalogue, wording
from placement_checks.checks.result import Result
from placement_checks.compare import changes
from placement_checks.compare.bisection import Bisection, Skipped, Tried
from placement_checks.compare.traits import traits_of
from placement_checks.errors import HarnessError, UnmetError, UsageError
from placement_checks.evidence import files
from placement_checks.ray_internals import support
from placement_checks.report.text import plain
from placement_checks.run.signals import interrupts
from placement_checks.scenario import Scenario

TryRelease = Callable[[str, frozenset[str] | None], Tried | Skipped]
"""Tries a release. It is told which checks fail at either end of the range, once that is known."""


def bisect(
    scenario: Scenario,
    ends: tuple[str, str],
    options: api.Options,
    *,
    on_progress: Callable[[str], None] = lambda _: None,
    on_step: Callable[[Tried | Skipped], None] = lambda _: None,
) -> Bisection:
    """Search the releases between the two `ends`, each of which is a version, `latest` or a wheel's path.

    If the outcome changes, the answer has a diff of the two sides, and is saved beside their evidence.
    """
    candidates = _candidates(ends, on_progress)
    # What the file declares about releases would turn a pass into a failure.
    undeclared = scenario.model_copy(update={"reproduces": (), "reproduces_on_ray": None})

    def try_release(release: str, failed_at_ends: frozenset[str] | None) -> Tried | Skipped:
        on_release = dataclasses.replace(options, ray=candidates[release], out=options.out / f"ray-{release}")
        standing = api.assess(undeclared, on_release, on_progress=lambda stage: on_progress(f"Ray {release}, {stage}"))
        step = outcome(release, standing, failed_at_ends)
        on_step(step)
        return step

    answer = search(scenario.public_name, list(candidates), try_release)
    if answer.before and answer.after:
        old, new = ([traits_of(files.load(Path(file))) for file in side.evidence] for side in answer.sides)
        answer = dataclasses.replace(answer, diff=changes.compared(old, new, changes.Tolerance()))
        try:
            answer.save()
        except HarnessError as error:  # hours of runs must not go for want of a place for their answer
            answer = dataclasses.replace(answer, message=f"{answer.message} This answer is not saved: {error}.")
    return answer


def _candidates(ends: tuple[str, str], on_progress: Callable[[str], None]) -> dict[str, str]:
    """For each release from one end to the other, oldest first, the value of `--ray` that installs it."""
    given = {_version(end, on_progress): end for end in ends}
    if len(given) < 2:
        raise UsageError(f"--between needs two different releases, and both are {min(given)}.")
    first, last = sorted(given)
    with interrupts.allowed():
        known = map(Version, [*releases.offered(), importlib.metadata.version("ray")])
    wanted = {version: str(version) for version in known if first < version < last} | given
    return {str(version): wanted[version] for version in sorted(wanted)}


def _version(end: str, on_progress: Callable[[str], None]) -> Version:
    """The version that one end of the range stands for. `latest` or a wheel is installed to find that out."""
    try:
        version = Version(end)
    except InvalidVersion:
        return Version(api.install_ray(end, on_progress).version)
    if version < Version(support.OLDEST):
        raise UsageError(f"Ray {version} is too old; the oldest that can be observed is {support.OLDEST}.")
    return Version(f"{version}.0") if len(version.release) == 2 and str(version) == version.base_version else version


def outcome(release: str, standing: api.Standing, failed_at_ends: frozenset[str] | None) -> Tried | Skipped:
    """What the runs on one release showed.

    One failure among them decides. A pass needs most of them, since a run without a verdict shows nothing.
    """
    if isinstance(standing.stopped_by, UnmetError | UsageError):  # no other release would do better
        raise standing.stopped_by
    runs = [run for run in standing.runs if _has_verdict(run.result, failed_at_ends)]
    runs.sort(key=lambda run: -len(run.result.failed))
    failed = tuple(sorted({check.name for run in runs for check in run.result.failed}))
    if failed or (not standing.stopped_by and 2 * len(runs) > len(standing.runs)):
        return Tried(release=release, failed=failed, evidence=tuple(str(run.evidence) for run in runs))
    if standing.stopped_by:
        return Skipped(release=release, reason=str(standing.stopped_by))
    lacking = next(run for run in standing.runs if run not in runs)
    return Skipped(release=release, reason=plain(api.Standing.of(lacking).reason))


def _has_verdict(result: Result, failed_at_ends: frozenset[str] | None) -> bool:
    """Whether a run bears on the change that is looked for.

    It does not if the workload breaks here but at neither end, as when it calls something that this Ray lacks.
    """
    new = [] if failed_at_ends is None else [check for check in result.failed if check.name not in failed_at_ends]
    causes = (catalogue.cause(finding.cause) for check in new for finding in check.findings)
    does_not_run = any(cause.is_unfinished or cause.is_catch_all or cause.is_script_exit for cause in causes)
    return result.verdict in ("pass", "fail") and not does_not_run


def search(name: str, candidates: Sequence[str], try_release: TryRelease) -> Bisection:
    """Find where the outcome first differs from the oldest candidate's, taking it to change only once."""
    untried, steps = list(candidates), list[Tried | Skipped]()

    def tried(position: int, failed_at_ends: frozenset[str] | None = None) -> Tried | None:
        step = try_release(untried.pop(position), failed_at_ends)
        steps.append(step)
        return step if isinstance(step, Tried) else None

    old = new = None
    while untried and not old:
        old = tried(0)
    while untried and not new:
        new = tried(-1)
    if not (old and new):
        return _answer(name, "Fewer than two releases gave a verdict, so there is nothing to compare.", steps)
    if old.failed == new.failed:
        message = f"It {old} on both Ray {old.release} and {new.release}, so there is no change to look for."
        return _answer(name, message, steps)
    newest, failed_at_ends = new, frozenset(old.failed + new.failed)
    while untried:
        middle = len(untried) // 2
        step = tried(middle, failed_at_ends)
        if step and step.failed == old.failed:
            old, untried = step, untried[middle:]
        elif step:
            new, untried = step, untried[:middle]
    message = f"It {old} on Ray {old.release}, and {new} on {new.release}."
    between = candidates[candidates.index(old.release) + 1 : candidates.index(new.release)]
    if between:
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
        tried=tuple(step for step in ordered if isinstance(step, Tried)),
        skipped=tuple(step for step in ordered if isinstance(step, Skipped)),
    )
