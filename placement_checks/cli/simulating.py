"""`placement-checks simulate`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from placement_checks.errors import UsageError
from placement_checks.run import interrupts


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--like", type=Path, metavar="SCENARIO", help="Simulate the cards of this scenario file.")
@click.option("--cards", "count", type=click.IntRange(1, 1024), metavar="N", help="Simulate N V100s. Default: 2.")
@click.argument("command", nargs=-1, required=True)
def simulate(like: Path | None, count: int | None, command: Sequence[str]) -> None:
    """Run COMMAND on simulated GPUs, and exit with its status. It observes and judges nothing."""
    from placement_checks.run import sweep
    from placement_checks.scenario import CardRequest, load
    from placement_checks.simulator.machine import Card, Machine

    if like and count:
        raise UsageError("give either --like or --cards, not both")
    machines = {scenario.gpus for scenario in load(like)} if like else {(CardRequest(),) * (count or 2)}
    if len(machines) > 1:
        raise UsageError(f"{like}: its scenarios differ in their cards")
    built = [Card.like(request.model, request.memory, request.context) for request in machines.pop()]
    with interrupts.held(until_exit=True), tempfile.TemporaryDirectory(prefix="pc-") as folder:
        environment = Machine.create(Path(folder), built).own_environment(os.environ)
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
