"""How a subcommand ends when it cannot finish."""

import contextlib
import signal
import sys
from collections.abc import Iterator

import click

from placement_checks import statuses
from placement_checks.errors import PlacementChecksError


@contextlib.contextmanager
def errors_as_statuses() -> Iterator[None]:
    try:
        yield
    except PlacementChecksError as error:
        from placement_checks.evidence.redaction import Redactor

        click.echo(Redactor.of({}).text(str(error)), err=True)
        sys.exit(statuses.of_error(error))
    except KeyboardInterrupt:  # click would exit with 1, which here means that a fault was found
        click.echo("Interrupted.", err=True)
        sys.exit(statuses.HARNESS_ERROR)


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
