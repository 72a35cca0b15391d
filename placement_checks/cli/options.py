"""Options that several subcommands take."""

from pathlib import Path

import click

from placement_checks.file_names import RESULTS_FOLDER

COUNT = click.IntRange(min=1)

gpus_option = click.option(
    "--gpus",
    type=click.Choice(["auto", "real", "simulated"]),
    default="auto",
    help="auto, the default, simulates GPUs where the machine does not meet the scenario. real never simulates.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
out_option = click.option("--out", type=Path, default=RESULTS_FOLDER, metavar="DIR", help="Where evidence and logs go.")
paths_argument = click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True, type=Path)
