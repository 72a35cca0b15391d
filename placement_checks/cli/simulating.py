"""`placement-checks simulate`."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from placement_checks.cli import common
from placement_checks.errors import UsageError
from placement_checks.run.signals import interrupts


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--like", type=common.PATH, metavar="SCENARIO", help="Simulate the cards and quirks of this scenario file."
)
@common.cards_option
@click.argument("command", nargs=-1, required=True, type=common.PATH_AS_TYPED)
def simulate(like: Path | None, cards: int | list[str] | None, command: Sequence[str]) -> None:
    """Run COMMAND on simulated GPUs, and exit with its status. It observes and judges nothing."""
    from placement_checks.run.keeper import sweep
    from placement_checks.run.machines import sites
    from placement_checks.scenario import from_mapping, load

    if like and cards:
        raise UsageError("give either --like or --cards, not both")
    described = {"gpus": cards or 2, "script": {"command": command}}
    scenarios = load(like) if like else [from_mapping(described, folder=Path.cwd(), name="--cards")]
    machines = {(scenario.gpus, scenario.quirks) for scenario in scenarios}
    if len(machines) > 1:
        raise UsageError(f"{like}: its scenarios differ in their cards")
    with interrupts.held(until_exit=True), tempfile.TemporaryDirectory(prefix="pc-") as folder, ExitStack() as held:
        environment = sites.environment_on(sites.build(*machines.pop(), Path(folder), held))
        sweep.adopt_orphans()
        try:
            status = interrupts.wait_for(subprocess.Popen(command, env=environment))
        except OSError as error:
            raise UsageError(f"{command[0]}: cannot be run: {error.strerror}") from None
        finally:
            sweep.end_descendants()  # the machine goes with its folder
        if interrupts.received():
            raise KeyboardInterrupt
    sys.exit(status if status >= 0 else 128 - status)
