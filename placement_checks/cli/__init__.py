"""The `placement-checks` command. Each subcommand imports what it needs, so that `--help` stays quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from placement_checks import statuses
from placement_checks.cli import (
    common,
    comparing,
    hunting,
    inspecting,
    reproducing,
    running,
    simulating,
    starting,
    streams,
)
from placement_checks.cli.common import json_option, paths_argument
from placement_checks.errors import PlacementChecksError, UsageError
from placement_checks.report import wants_annotations

_BY_TASK = {
    "Judge a job": ("inspect", "watch", "run"),
    "Write scenarios": ("init", "validate", "schema"),
    "Understand a result": ("check", "report", "explain", "diff", "repro"),
    "Examine or simulate a machine": ("doctor", "simulate"),
    "For Ray's maintainers": ("bisect", "hunt"),
}


class _Commands(click.Group):
    """Lists the subcommands by task, and turns what stops one into a message and an exit status."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        streams.protect()
        return super().main(*arguments, **options)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for task, names in _BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(it.ljust(width), self.commands[it].get_short_help_str(120)) for it in names])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PlacementChecksError as error:
            from placement_checks.evidence.redaction import Redactor

            text = Redactor.of({}).text(str(error))
            click.echo(text, err=True)
            if wants_annotations():
                from placement_checks.report import annotations

                annotations.emit(annotations.of_error(text))
            sys.exit(statuses.of_error(error))
        except KeyboardInterrupt:  # click would exit with 1, which here means that a fault was found
            click.echo("Interrupted.", err=True)
            sys.exit(statuses.HARNESS_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="placement-checks")
def main() -> None:
    """Prove on which GPU each Ray trial, actor and task really ran.

    Exit status: 0 pass (or reproduced as declared), 1 fail, 2 bad usage or scenario, 3 inconclusive, 4 harness error.
    """
    atexit.register(gc.freeze)  # Python's last collections would take a sixth of a short command's time


main.add_command(starting.init)
main.add_command(hunting.hunt)
main.add_command(inspecting.inspect)
main.add_command(running.run)
main.add_command(reproducing.repro)
main.add_command(simulating.simulate)
main.add_command(running.watch)
main.add_command(comparing.diff)
main.add_command(comparing.bisect)


@main.command()
@paths_argument
@json_option
def validate(paths: Sequence[Path], as_json: bool) -> None:
    """Check scenario files and print their plans, without starting Ray.

    Exits with 1 if a request can never be placed, unless the scenario declares that under `reproduces`.
    """
    from placement_checks.report import plan
    from placement_checks.scenario import load_all

    previews = plan.preview_all(load_all(paths))
    if as_json:
        common.print_json({"scenarios": [each.as_json() for each in previews]})
    else:
        click.echo("\n".join(map(plan.render, previews)))
    if wants_annotations():
        from placement_checks.report import annotations

        annotations.emit(annotations.of_previews(previews))
    sys.exit(int(any(each.will_be_refused for each in previews)))


@main.command()
@click.argument("evidence", type=common.PATH)
@json_option
def check(evidence: Path, as_json: bool) -> None:
    """Judge a saved evidence file again, without Ray."""
    from placement_checks import api

    common.conclude_one(api.Standing.of(api.check_evidence(evidence)), as_json)


@main.command()
@click.argument("evidence", type=common.PATH)
@click.option(
    "-o", "--output", "target", type=common.PATH, metavar="FILE", help="Where to write. Default: beside the evidence."
)
def report(evidence: Path, target: Path | None) -> None:
    """Write a run's evidence as one self-contained HTML page.

    Exits with 0 once the page is written, whatever the verdict; `check` gives the verdict as a status.
    """
    from placement_checks import api
    from placement_checks.checks.judge import judge
    from placement_checks.evidence import files
    from placement_checks.evidence.redaction import Redactor
    from placement_checks.report.html import location, page
    from placement_checks.report.standing import masked
    from placement_checks.report.suite import verdict_word
    from placement_checks.report.text import plain, printable

    if os.path.isdir(evidence):
        evidence /= files.FILE_NAME
    is_named, target = target is not None, target or location.page_for(evidence)
    try:
        if is_named:
            if os.path.exists(evidence) and target.exists() and target.samefile(evidence):
                raise UsageError(f"{target}: is the evidence itself; give another file with -o")
            location.try_place(target)
        loaded = api.load_evidence(evidence)  # once, since it may be a pipe, or a running job's
        result = masked(judge(loaded), Redactor.of({}))
        page.write(loaded, result, target)
    except OSError as error:
        cause = f"{target}: the page cannot be written there: {error.strerror}"
        raise UsageError(cause if is_named else f"{cause}; give another file with -o") from None
    click.echo(f"{verdict_word(result).upper()} {plain(result.scenario.name)} ({result.gpus} GPUs)")
    click.echo(f"  Page: {printable(str(target))}")


@main.command()
@click.option(
    "--gpus",
    type=common.GPU_MODES,
    default="auto",
    help="With real, a machine that can only simulate GPUs is an error. With simulated, the simulator is examined.",
)
@click.option(
    "--patience",
    type=click.IntRange(1, 3600),
    default=20,
    metavar="SECONDS",
    help="How long to wait for each answer of the driver. Default: 20.",
)
@json_option
def doctor(gpus: str, patience: int, as_json: bool) -> None:
    """Say what this machine can prove.

    Exits with 3 if runs would be inconclusive here, and with 4 if something is broken.
    """
    from placement_checks.doctor import examine

    examination = examine(needs_gpus=gpus == "real", patience=patience, simulated=gpus == "simulated")
    if as_json:
        common.print_json(examination.as_json())
    else:
        click.echo(examination.text(common.width()))
    sys.exit(examination.exit_status)


@main.command()
@click.argument("name", metavar="[CHECK]", required=False)
def explain(name: str | None) -> None:
    """Give a check's meaning, usual causes and remedies, or list the checks."""
    from placement_checks.checks import manual

    click.echo(manual.explain(name) if name else "\n".join(manual.names()))
    streams.require_whole_output()


@main.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for an editor's completion."""
    from placement_checks.scenario import json_schema

    common.print_json(json_schema())
    streams.require_whole_output()
