"""The subcommands about a machine: `doctor` examines the real one, and `simulate` stands in for another."""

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


@click.command()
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
@common.json_option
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
    sys.exit(status if status >= 0 else 128 - status)  # for a signal, as a shell would
