"""`placement-checks report`."""

import os
from pathlib import Path

import click

from placement_checks.errors import UsageError


@click.command()
@click.argument("evidence", type=Path)
@click.option("-o", "--output", type=Path, metavar="FILE", help="Where to write. Default: beside the evidence.")
def report(evidence: Path, output: Path | None) -> None:
    """Write a run's evidence as one self-contained HTML page.

    Exits with 0 once the page is written, whatever the verdict; `check` gives the verdict as a status.
    """
    from placement_checks import api
    from placement_checks.evidence import files
    from placement_checks.report import tally
    from placement_checks.report.html import location, page
    from placement_checks.report.text import plain, printable

    if os.path.isdir(evidence):
        evidence /= files.FILE_NAME
    result = api.check_evidence(evidence).result
    output = output or location.page_for(evidence)
    try:
        if output.exists() and output.samefile(evidence):
            raise UsageError(f"{output}: is the evidence itself; give another file with -o")
        page.write(files.load(evidence), result, output)
    except OSError as error:
        raise UsageError(f"{output}: the page cannot be written there: {error.strerror}") from None
    click.echo(f"{tally.word(result).upper()} {plain(result.scenario.name)} ({result.gpus} GPUs)")
    click.echo(f"  Page: {printable(str(output))}")
