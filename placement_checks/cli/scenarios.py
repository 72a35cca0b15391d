"""The subcommands for writing scenarios: `init`, `validate` and `schema`. None of them starts Ray."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from placement_checks import statuses
from placement_checks.cli import common, streams
from placement_checks.cli.common import json_option, paths_argument
from placement_checks.errors import UsageError
from placement_checks.file_names import SCENARIO_SUFFIXES
from placement_checks.report import wants_annotations

_DEFAULT_NAME = "grid.placement.yaml"
_SCHEMA_NAME = "placement-checks.schema.json"
"""The schema lies beside the scenario, so that the first line's relative path works in every clone of a project."""
_SCENARIO = f"""\
# yaml-language-server: $schema=./{_SCHEMA_NAME}
# `placement-checks validate FILE` checks an edit.
description: Two whole-GPU trials get a device each.
gpus: 2                    # real ones if the machine has them, simulated ones if not
tune:                      # arguments of tune.run
  run: hold_gpu            # built in; or PPO, or train.py:my_function
  resources_per_trial: {{cpu: 1, gpu: 1}}
  config:
    lr: {{grid_search: [1e-4, 1e-3]}}
expect:                    # `placement-checks explain` lists the checks
  distinct_devices: true   # trials that run at once share no GPU
"""


@click.command()
@click.argument("given", metavar="[PATH]", default=".", type=common.PATH_AS_TYPED)
def init(given: str) -> None:
    """Write a first scenario, and say how to run it.

    PATH is a YAML file, or a folder for grid.placement.yaml; by default, this folder. The JSON Schema goes beside
    it, for an editor's completion. Nothing is overwritten.
    """
    from placement_checks.report import rerun
    from placement_checks.report.text import printable

    path = _file_for(given)
    _create(path, _SCENARIO)
    try:
        about_schema = _provide_schema(path.with_name(_SCHEMA_NAME))
    except UsageError:
        path.unlink()
        raise

    click.echo(f"Wrote {printable(path)}.")
    click.echo(printable(about_schema))
    is_collected = path.name.lower().endswith(SCENARIO_SUFFIXES)
    if not is_collected:
        click.echo("pytest will collect it only as *.placement.yaml, or in a folder that `placement_scenarios` names.")
    # With the path, since a project's `testpaths` would hide the file from a plain `pytest`.
    line_for = rerun.with_pytest if is_collected else rerun.with_command
    click.echo(f"Run it, with or without GPUs:\n\n  {line_for(str(path), None, {})}")


@click.command()
@paths_argument
@json_option
def validate(paths: Sequence[Path], as_json: bool) -> None:
    """Check scenario files and print their plans, without starting Ray.

    Exits with 1 if a request can never be placed, unless the scenario declares that under `reproduces`.
    """
    from placement_checks.report import plan
    from placement_checks.scenario import load_all

    previews = plan.preview_all(load_all(paths))
    if as_json:
        common.print_json({"scenarios": [preview.as_json() for preview in previews]})
    else:
        click.echo("\n".join(map(plan.render, previews)))
    if wants_annotations():
        from placement_checks.report import annotations

        annotations.emit(annotations.of_previews(previews))
    if any(preview.will_be_refused for preview in previews):
        sys.exit(statuses.FAIL)


@click.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for an editor's completion."""
    from placement_checks.scenario import json_schema

    common.print_json(json_schema())
    streams.require_whole_output()


def _file_for(given: str) -> Path:
    """The scenario file that `init`'s argument stands for. It is given as typed, since a final `/` means a folder."""
    from placement_checks.report.text import printable

    if not given.strip():
        raise UsageError("PATH is empty")
    path = Path(given)
    if given.endswith(os.sep) or os.path.isdir(path):
        return path / _DEFAULT_NAME
    if path.suffix.lower() in (".yaml", ".yml"):
        return path
    if path.suffix:
        raise UsageError(f"{printable(given)}: end a file's name with .placement.yaml, or a new folder's with /")
    return path / _DEFAULT_NAME


def _provide_schema(path: Path) -> str:
    """Writes the schema unless a file has its name already, and returns the sentence that tells the user."""
    from placement_checks.scenario import json_schema

    if os.path.isfile(path):
        return f"Kept {path}; `placement-checks schema` prints the current schema."
    _create(path, json.dumps(json_schema(), indent=2) + "\n")
    return f"Wrote {path}, which gives an editor its completion."


def _create(path: Path, text: str) -> None:
    """Writes a new file, whole or not at all. Raises `UsageError`."""
    from placement_checks.report.text import printable

    file = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:  # this also refuses to write through a link
            file.write(text)
    except OSError as error:
        if file:
            path.unlink()  # half a scenario would break the project's next pytest, and block the next init
        raise UsageError(printable(_explain(error, path))) from None


def _explain(error: OSError, path: Path) -> str:
    if not isinstance(error, FileExistsError):
        return f"{path}: cannot be written: {error.strerror}"
    what = "already exists" if os.path.exists(error.filename) else "is a link to nothing"
    return f"{error.filename}: {what}, and is left as it is; give another path"
