"""The subcommands that launch work and judge it: `run` for scenario files, and `watch` for a user's own command.

Both hold signals back for their whole life, so that an interrupted run still saves its evidence and prints its report.
"""

import contextlib
import math
import resource
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from placement_checks import statuses
from placement_checks.cli import common
from placement_checks.cli.common import COUNT, gpus_option, json_option, out_option, paths_argument, ray_option
from placement_checks.errors import UsageError
from placement_checks.run.signals import interrupts

if TYPE_CHECKING:
    from placement_checks.api import Options, Standing
    from placement_checks.scenario import Scenario

_LONGEST_LOADING = 2.0
"""Seconds after which a signal may cut the loading of scenarios short: a file can be a pipe that never ends."""

_fail_fast_option = click.option("--fail-fast", is_flag=True, help="End the job at the first failure that is certain.")


@click.command()
@paths_argument
@gpus_option
@common.address_option
@ray_option
@click.option("--only", multiple=True, metavar="NAME", help="Run only the scenario or matrix item of this name.")
@click.option("--min-gpus", type=COUNT, default=1, metavar="N", help="Leave out scenarios that need fewer GPUs.")
@click.option("--max-gpus", type=COUNT, metavar="N", help="Leave out scenarios that need more GPUs.")
@click.option("--repeat", type=COUNT, default=1, metavar="N", help="Run each N times, and count how often it fails.")
@_fail_fast_option
@click.option("--allow-skips", is_flag=True, help="A scenario that the real GPUs do not meet does not fail the job.")
@click.option("--allow-inconclusive", is_flag=True, help="An inconclusive scenario does not fail the job.")
@out_option
@click.option("--summary", type=common.PATH, metavar="FILE", help="Append a Markdown summary to this file.")
@common.advice_option
@json_option
@interrupts.held(until_exit=True)
def run(
    paths: Sequence[Path],
    only: Sequence[str],
    min_gpus: int,
    max_gpus: int | None,
    allow_skips: bool,
    allow_inconclusive: bool,
    summary: Path | None,
    as_json: bool,
    **run_options: Any,
) -> None:
    """Run scenarios and judge where their work was placed."""
    from placement_checks import api
    from placement_checks.report.standing import as_entry
    from placement_checks.standing.suite import Conclusion, conclude, tally

    options = api.Options(**run_options)
    if options.address is not None and not options.address.strip():
        raise UsageError("--address is empty")  # an unset variable in CI must not turn into a local run
    with interrupts.allowed(after=_LONGEST_LOADING):
        named = _named(api.load_scenarios(*paths), only)
    scenarios = [scenario for scenario in named if min_gpus <= len(scenario.devices) <= (max_gpus or math.inf)]
    if summary:
        from placement_checks.report import markdown

        markdown.append(summary)  # finds out before the runs whether it can be written
    common.install_ray(options.ray)

    done, was_interrupted = _assess_all(scenarios, options, quiet=as_json)
    common.save_advice([judged for standing in done for judged in standing.runs])

    entries = [as_entry(standing, _rerun(standing, options), asks_advice=common.asks_advice()) for standing in done]
    conclusion = conclude(entries, allow_skips=allow_skips, allow_inconclusive=allow_inconclusive)
    if was_interrupted:
        conclusion = Conclusion(statuses.HARNESS_ERROR, "the job was interrupted.")
    if as_json:
        common.print_results_as_json(done, conclusion)
    elif len(named) > 1 or not done or entries[0].word == "skipped" or allow_inconclusive or was_interrupted:
        # Otherwise the one scenario's own report has said it all.
        not_run = 0 if was_interrupted else len(scenarios) - len(done)
        _print_counts(tally(entries), left_out=len(named) - len(scenarios), not_run=not_run)
        click.echo(conclusion)
    common.annotate(done)
    if summary:
        markdown.append(summary, markdown.render(entries, conclusion))
    sys.exit(conclusion.status)


def _print_counts(outcomes: str, *, left_out: int, not_run: int) -> None:
    """Prints the line that accounts for every scenario, unless there is nothing to count."""
    counts = [
        outcomes,
        f"{left_out} left out by their number of GPUs" if left_out else "",
        f"{not_run} not run after --fail-fast" if not_run else "",
    ]
    if any(counts):
        click.echo("; ".join(filter(None, counts)))


def _named(scenarios: list["Scenario"], only: Sequence[str]) -> list["Scenario"]:
    """The scenarios that `--only` names, or all of them without it. Raises `UsageError` for an unknown name."""
    if not only:
        return scenarios
    known = {name for scenario in scenarios for name in (scenario.name, scenario.public_name)}
    for name in only:
        if name not in known:
            raise UsageError(f"--only: no scenario is named {name!r}, only {common.names_of(scenarios)}")
    return [scenario for scenario in scenarios if scenario.name in only or scenario.public_name in only]


def _assess_all(scenarios: Sequence["Scenario"], options: "Options", *, quiet: bool) -> tuple[list["Standing"], bool]:
    """Runs the scenarios in turn and prints their reports. Returns how each stands, and whether a signal came."""
    from placement_checks import api

    done: list[Standing] = []
    try:
        for number, scenario in enumerate(scenarios, start=1):
            try:
                with common.progress(f"[{number}/{len(scenarios)}] {scenario.public_name}") as show:
                    done.append(
                        api.assess(
                            scenario,
                            options,
                            on_progress=show,
                            on_interrupt=done.append,
                            on_alarm=common.print_alarm,
                            on_wait=common.print_wait,
                        )
                    )
            finally:
                # An interrupted scenario is in `done` too, and its report is printed once the spinner has gone.
                if len(done) == number and not quiet:
                    common.print_report(done[-1], _rerun(done[-1], options))
            if options.fail_fast and done[-1].status == statuses.FAIL:
                break
    except KeyboardInterrupt:
        return done, True
    return done, bool(interrupts.received())


def _rerun(standing: "Standing", options: "Options") -> str:
    from placement_checks.report import rerun

    return rerun.with_command(standing.path, standing.name, options.for_rerun())


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- python SCRIPT [ARGUMENT...]", nargs=-1, required=True, type=common.PATH_AS_TYPED)
@gpus_option
@common.cards_option
@common.expect_option
@common.address_option
@ray_option
@click.option("--timeout", metavar="DURATION", help="End the script after this long, such as 10m. Default: never.")
@_fail_fast_option
@out_option
@common.advice_option
@json_option
@interrupts.held(until_exit=True)
def watch(command: Sequence[str], out: Path, as_json: bool, **options: Any) -> None:
    """Run an unedited script as it would run unwatched, and judge where its work was placed.

    If the script fails, its own exit status or signal is passed on, but for 2, 3 and 4, which become 1.
    """
    from placement_checks import api, watching

    common.install_ray(options["ray"])
    # Python has no stream for a descriptor that the caller left closed. Its number may have been taken since.
    stdin, stdout, stderr = (
        number if stream else None for number, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
    )
    stand_in = watching.StandIn((stdin, stderr if as_json else stdout, stderr))
    # The root context closes last of all, and also after an error of ours.
    click.get_current_context().find_root().call_on_close(lambda: _end_like_failed_script(stand_in.script_status))
    try:
        judged = watching.watch(
            command, out=out, stand_in=stand_in, on_alarm=common.print_alarm, on_wait=common.print_wait, **options
        )
    except api.RunInterrupted as interruption:
        judged = interruption.judged
    common.save_advice([judged])
    common.finish_with(judged, as_json)


def _end_like_failed_script(status: int | None) -> None:
    """Ends this process by the script's signal, or with its exit status unless that is one of the command's own.

    A shell's loop stops only for a child that Ctrl-C has killed, and a batch system may requeue a job on a status.
    """
    if status and status < 0:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError):
                stream.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file of ours would take the place of the script's
        with contextlib.suppress(OSError):  # SIGKILL has no handler to take away
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
        sys.exit(128 - status)  # as a shell would; the first process of a container cannot signal itself
    if status and status > statuses.HARNESS_ERROR:
        sys.exit(status)
