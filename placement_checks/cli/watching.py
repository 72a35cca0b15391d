"""`placement-checks watch`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from placement_checks.cli import output
from placement_checks.cli.options import gpus_option, json_option, out_option
from placement_checks.run import interrupts


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- python SCRIPT [ARGUMENT...]", nargs=-1, required=True)
@gpus_option
@click.option(
    "--cards",
    metavar="COUNT|MODEL,...",
    help="The GPUs that it gets, such as 4 or 'RTX 3090,T4'. Default: all real ones, or two simulated ones.",
)
@click.option("--timeout", metavar="DURATION", help="End the script after this long, such as 10m. Default: never.")
@out_option
@json_option
@interrupts.held(until_exit=True)
def watch(command: Sequence[str], cards: str | None, out: Path, as_json: bool, **options: Any) -> None:
    """Run an unedited script, and judge where its work was placed."""
    from placement_checks import api, watching

    wanted: watching.Cards | None = None
    if cards is not None:
        wanted = int(cards) if cards.strip().isdecimal() else [model.strip() for model in cards.split(",")]
    try:
        with open(os.devnull) as nothing:
            streams = (0 if sys.stdin else nothing.fileno(), 2 if as_json else 1, 2)
            judged = watching.watch(command, cards=wanted, out=out, streams=streams, **options)
    except api.RunInterrupted as interruption:
        judged = interruption.judged
    output.conclude_one(api.Standing.of(judged), as_json)
