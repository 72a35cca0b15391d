"""The `placement-checks` command. Each subcommand imports what it needs, so that `--help` stays quick."""

import contextlib
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from placement_checks.errors import PlacementChecksError, UsageError

if TYPE_CHECKING:
    from placement_checks.api import Judged
    from placement_checks.run.sites import GpuMode

_BAD_USAGE, _HARNESS_ERROR = 2, 4

_paths = click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=Path)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # click would end an interrupted command with status 1, which here means a fault was found.
        try:
            return super().invoke(ctx)
        except PlacementChecksError as error:
            click.echo(error, err=True)
            sys.exit(_BAD_USAGE if isinstance(error, UsageError) else _HARNESS_ERROR)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_HARNESS_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="placement-checks")
def main() -> None:
    """Prove on which GPU each Ray Tune trial really ran.

    Exit status: 0 pass (or reproduced as declared), 1 fail, 2 bad usage or scenario, 3 inconclusive, 4 harness error.
    """


@main.command()
@_paths
@click.option(
    "--gpus",
    type=click.Choice(["auto", "real", "simulated"]),
    default="auto",
    help="auto, the default, simulates GPUs where the machine does not meet the scenario. real never simulates.",
)
@click.option("--out", type=Path, default="placement-results", metavar="DIR", help="Where evidence and logs go.")
@_json
def run(paths: Sequence[Path], gpus: "GpuMode", out: Path, as_json: bool) -> None:
    """Run scenarios and judge where their work was placed."""
    from placement_checks import api
    from placement_checks.scenario import load_all

    scenarios = load_all(paths)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    done = []
    try:
        for number, scenario in enumerate(scenarios, start=1):
            with _progress(f"[{number}/{len(scenarios)}] {scenario.name}") as show:
                done.append(api.run_scenario(scenario, out=out, gpus=gpus, on_progress=show))
            _print(done[-1], as_json)
    except api.RunInterrupted as interruption:
        _print(interruption.judged, as_json)
        _conclude([*done, interruption.judged], as_json, at_least=_HARNESS_ERROR)
    _conclude(done, as_json)


@main.command()
@_paths
@_json
def validate(paths: Sequence[Path], as_json: bool) -> None:
    """Check scenario files and print their plans, without starting Ray.

    Exits with 1 if a request can never be placed, unless the scenario declares that under `reproduces`.
    """
    from placement_checks.plan.preview import preview
    from placement_checks.report import plan
    from placement_checks.scenario import load_all

    previews = [preview(scenario) for scenario in load_all(paths)]
    if as_json:
        click.echo(json.dumps({"scenarios": [each.as_json() for each in previews]}, indent=2))
    else:
        click.echo("\n".join(map(plan.render, previews)))
    sys.exit(int(any(each.will_be_refused for each in previews)))


@main.command()
@click.argument("evidence", type=Path)
@_json
def check(evidence: Path, as_json: bool) -> None:
    """Judge a saved evidence file again, without Ray."""
    from placement_checks import api

    judged = api.check_evidence(evidence)
    _print(judged, as_json)
    _conclude([judged], as_json)


@main.command()
@click.argument("name", metavar="[CHECK]", required=False)
def explain(name: str | None) -> None:
    """Give a check's meaning, usual causes and remedies, or list the checks."""
    from placement_checks.checks import manual

    click.echo(manual.explain(name) if name else "\n".join(manual.names()))


@main.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for an editor's completion."""
    from placement_checks.scenario import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@contextlib.contextmanager
def _progress(title: str) -> Iterator[Callable[[object], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from placement_checks.report.text import plain

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task(plain(title))
        yield lambda progress: display.update(task, description=plain(f"{title}: {progress}"))


def _print(judged: "Judged", as_json: bool) -> None:
    if not as_json:
        from placement_checks.report import terminal

        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        width = shutil.get_terminal_size((120, 24)).columns
        report = terminal.render(
            judged.result, width=width, colour=colour, placements=True, evidence_path=judged.evidence
        )
        click.echo(report + "\n")


def _conclude(done: Sequence["Judged"], as_json: bool, at_least: int = 0) -> None:
    from placement_checks.checks.result import exit_status
    from placement_checks.report import json_report, tally

    results = [judged.result for judged in done]
    if as_json:
        click.echo(json.dumps({"results": [json_report.as_json(j.result, j.evidence) for j in done]}, indent=2))
    elif len(done) > 1:
        click.echo(tally.render((tally.word(result), result.gpus) for result in results))
    sys.exit(max(exit_status(results), at_least))
