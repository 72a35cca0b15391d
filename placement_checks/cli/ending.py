"""How a subcommand ends when it cannot finish."""

import contextlib
import signal
import sys
from collections.abc import Iterator

import click

from placement_checks.errors import PlacementChecksError, UsageError

BAD_USAGE, HARNESS_ERROR = 2, 4


@contextlib.contextmanager
def errors_as_statuses() -> Iterator[None]:
    try:
        yield
    except PlacementChecksError as error:
        click.echo(error, err=True)
        sys.exit(BAD_USAGE if isinstance(error, UsageError) else HARNESS_ERROR)
    except KeyboardInterrupt:  # click would exit with 1, which here means that a fault was found
        click.echo("Interrupted.", err=True)
        sys.exit(HARNESS_ERROR)


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
