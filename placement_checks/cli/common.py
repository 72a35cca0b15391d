"""The options that several subcommands take, and the ways in which they print results and progress."""

import contextlib
import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from placement_checks import units
from placement_checks.errors import UsageError
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.report import wants_annotations

if TYPE_CHECKING:
    from placement_checks.api import Alarm
    from placement_checks.scenario import Scenario
    from placement_checks.standing import Judged, Standing
    from placement_checks.standing.suite import Conclusion

COUNT = click.IntRange(min=1)
# These make a shell complete file names. They check nothing, since each command has its own words for a bad path.
PATH = click.Path(readable=False, path_type=Path)
PATH_AS_TYPED = click.Path(readable=False)
GPU_MODES = click.Choice(["auto", "real", "simulated"])

gpus_option = click.option(
    "--gpus",
    type=GPU_MODES,
    default="auto",
    help="auto, the default, simulates GPUs where the machine does not meet the scenario. real never simulates.",
)
ray_option = click.option(
    "--ray",
    metavar="VERSION",
    help="Run on this release of Ray, or on the wheel at this path. It is cached; your environment stays as it is.",
)
cards_option = click.option(
    "--cards",
    metavar="COUNT|MODEL,...",
    callback=lambda _context, _option, text: _read_cards(text),
    help="The GPUs that the command gets, such as 4 or 'RTX 3090,T4'. Default: two simulated ones or, for watch, all"
    " real ones if there are any.",
)
expect_option = click.option(
    "--expect",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=lambda _context, _option, texts: _read_expect(texts),
    help="A check, as under a scenario's `expect`, with its value in YAML: distinct_devices, released=false,"
    " 'no_unreserved_use={except: [Engine]}'. May be repeated.",
)
address_option = click.option("--address", metavar="ADDRESS", help="Run on the existing Ray cluster at this address.")
only_option = click.option("--only", metavar="NAME", help="The scenario or matrix item, where the file has several.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
_ASKS_ADVICE = "placement_checks.asks_advice"
advice_option = click.option(
    "--advice",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, is_given: context.meta.update({_ASKS_ADVICE: is_given}),
    help="Say what to ask for even on simulated GPUs, if other requests would do better.",
)
paths_argument = click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=PATH)


def out_option(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--out`, and refuses a bad one before the command installs, leases or looks at anything."""

    @functools.wraps(command)
    def with_usable_folder(*, out: Path, **options: object) -> None:
        from placement_checks.evidence import writing

        writing.require_folder(out)
        command(out=out, **options)

    option = click.option("--out", type=PATH, default=RESULTS_FOLDER, metavar="DIR", help="Where evidence and logs go.")
    return option(with_usable_folder)


def _read_cards(text: str | None) -> int | list[str] | None:
    """Turns `--cards` into a count or a list of models. The scenario whose `gpus` it becomes checks the models."""
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        count = int(text)
        if count < 1:
            raise click.BadParameter(f"needs at least one GPU, got {count}")
        return count
    return [model.strip() for model in text.split(",")]


def _read_expect(texts: Sequence[str]) -> dict[str, object] | None:
    if not texts:
        return None
    from placement_checks.scenario.loading import expect_from_options

    return expect_from_options(texts)


def duration(option: str, text: str) -> float:
    """The seconds in an option's value, such as `5m`. Raises `UsageError`."""
    try:
        return units.parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def one_scenario(path: Path, only: str | None) -> "Scenario":
    """The file's only scenario, or the one that `--only` names. Raises `UsageError`."""
    from placement_checks.scenario import load

    scenarios = load(path)
    chosen = [scenario for scenario in scenarios if only in (None, scenario.name, scenario.public_name)]
    if len(chosen) != 1:
        raise UsageError(f"{path}: choose with --only among {names_of(scenarios)}")
    return chosen[0]


def names_of(scenarios: Sequence["Scenario"]) -> str:
    """Lists some of the names that `--only` takes, for an error."""
    from placement_checks.checks.wording import some

    return some((repr(scenario.public_name) for scenario in scenarios), most=10)


def asks_advice() -> bool:
    """Whether the command that is running was given `--advice`."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_ASKS_ADVICE))


def save_advice(runs: Sequence["Judged"]) -> None:
    """Under `--advice`, puts it into the reports that these runs have just left beside their evidence."""
    if asks_advice():
        from placement_checks.report import artifacts

        artifacts.add_advice(runs)


def width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def print_report(standing: "Standing", rerun: str | None = None) -> None:
    from placement_checks.report.standing import as_text

    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    click.echo(as_text(standing, width=width(), colour=colour, rerun=rerun, asks_advice=asks_advice()) + "\n")


def print_news(text: str) -> None:
    """Prints one line on standard error, above the spinner if there is one."""
    from placement_checks.report.text import plain

    print(plain(text), file=sys.stderr, flush=True)  # click would write past the spinner


def print_alarm(alarm: "Alarm") -> None:
    """Tells of a failure while its run goes on. It takes just one line, since it stands among a script's own."""
    print_news(f"placement-checks: FAIL {alarm.check}: {alarm.finding.message} [{alarm.finding.cause}]")


def print_wait(message: str) -> None:
    """Tells why work waits, while its run goes on."""
    print_news(f"placement-checks: WAITING: {message}")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_results_as_json(standings: Sequence["Standing"], conclusion: "Conclusion", **more: object) -> None:
    """Prints the document that every command with a verdict gives under `--json`. `more` are further keys of it."""
    from placement_checks.report.standing import as_json

    results = list(map(as_json, standings))
    print_json({"results": results, "exit_status": conclusion.status, "conclusion": str(conclusion), **more})


def finish_with(judged: "Judged", as_json: bool, **more: object) -> NoReturn:
    """Prints the result of a command that judges one run, and exits with its status. `more` are keys for the JSON."""
    from placement_checks.report.standing import as_entry
    from placement_checks.standing import Standing, suite

    standing = Standing.of(judged)
    conclusion = suite.conclude([as_entry(standing)])
    if as_json:
        print_results_as_json([standing], conclusion, **more)
    else:
        print_report(standing)
    annotate([standing])
    sys.exit(conclusion.status)


def annotate(standings: Sequence["Standing"]) -> None:
    """Under GitHub Actions, prints the annotations of the scenarios that are not green."""
    if wants_annotations():
        from placement_checks.report import annotations

        for standing in standings:
            annotations.emit(annotations.of_standing(standing))


def install_ray(wanted: str | None) -> None:
    """Installs the release that `--ray` names before the first run, so that one that cannot be had is one error."""
    from placement_checks import api

    if wanted is not None:
        with progress("--ray") as show:
            api.install_ray(wanted, show)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Shows a spinner on standard error, if that is a terminal, and yields the function that names the stage."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from placement_checks.report.text import plain

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task(plain(title))
        yield lambda stage: display.update(task, description=plain(f"{title}: {stage}"))
