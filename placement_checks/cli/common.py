"""What the subcommands have in common: options, and ways to print."""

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

from placement_checks.errors import UsageError
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.report import wants_annotations

if TYPE_CHECKING:
    from placement_checks.api import Alarm
    from placement_checks.report.standing import Standing
    from placement_checks.report.suite import Conclusion
    from placement_checks.scenario import Scenario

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
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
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
    """As a scenario's `gpus`, which is what checks it."""
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if (count := int(text)) < 1:
            raise click.BadParameter(f"needs at least one GPU, got {count}")
        return count
    return [model.strip() for model in text.split(",")]


def _read_expect(texts: Sequence[str]) -> dict[str, object] | None:
    if not texts:
        return None
    from placement_checks.scenario.loading import expect_from_options

    return expect_from_options(texts)


def one_scenario(path: Path, only: str | None) -> "Scenario":
    from placement_checks.checks.wording import some
    from placement_checks.scenario import load

    scenarios = load(path)
    chosen = [scenario for scenario in scenarios if only in (None, scenario.name, scenario.public_name)]
    if len(chosen) != 1:
        raise UsageError(
            f"{path}: choose with --only among {some((repr(it.public_name) for it in scenarios), most=10)}"
        )
    return chosen[0]


def width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def print_report(standing: "Standing", rerun: str | None = None) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    click.echo(standing.text(width=width(), colour=colour, rerun=rerun) + "\n")


def print_alarm(alarm: "Alarm") -> None:
    """One line, since it stands among a script's own. Not with click, which would write past the spinner."""
    from placement_checks.report.text import plain

    found = alarm.finding
    print(plain(f"placement-checks: FAIL {alarm.check}: {found.message} [{found.cause}]"), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_results_as_json(standings: Sequence["Standing"], conclusion: "Conclusion", **more: object) -> None:
    results = [standing.as_json() for standing in standings]
    print_json({"results": results, "exit_status": conclusion.status, "conclusion": str(conclusion), **more})


def conclude_one(standing: "Standing", as_json: bool, **more: object) -> NoReturn:
    """`more` are further keys of the JSON."""
    from placement_checks.report.suite import conclude

    conclusion = conclude([standing.entry(width=width())])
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
    """Before the first run, so that a release that cannot be had is one error."""
    from placement_checks import api

    if wanted is not None:
        with progress("--ray") as show:
            api.install_ray(wanted, show)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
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
