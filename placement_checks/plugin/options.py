"""Declares the plugin's command-line options and ini key, and reads the options that are paths."""

import argparse
from pathlib import Path

import pytest

from placement_checks.file_names import RESULTS_FOLDER


def add_to(parser: pytest.Parser) -> None:
    add = parser.getgroup("placement-checks").addoption
    add(
        "--placement-gpus",
        choices=("auto", "real", "simulated"),
        default="auto",
        help="auto, the default, simulates GPUs where the machine does not meet a scenario. real never simulates.",
    )
    add("--placement-address", type=_address, metavar="ADDRESS", help="Run on the Ray cluster at this address.")
    add("--placement-ray", metavar="VERSION", help="Run on this release of Ray, or on the wheel at this path.")
    add("--placement-min-gpus", type=_count, default=1, metavar="N", help="Deselect scenarios that need fewer GPUs.")
    add("--placement-max-gpus", type=_count, metavar="N", help="Deselect scenarios that need more GPUs.")
    add("--placement-repeat", type=_count, default=1, metavar="N", help="Run each scenario N times, and count faults.")
    add("--placement-fail-fast", action="store_true", help="End a scenario at its first failure that is certain.")
    add("--placement-allow-skips", action="store_true", help="A skipped scenario does not fail the job.")
    add("--placement-allow-inconclusive", action="store_true", help="An inconclusive scenario does not fail the job.")
    add(
        "--placement-out",
        type=Path,
        default=Path(RESULTS_FOLDER),
        metavar="DIR",
        help="Where each scenario's evidence, log and reports go. Default: placement-results.",
    )
    add("--placement-advice", action="store_true", help="Say what to ask for even on simulated GPUs.")
    add("--placement-summary", type=Path, metavar="FILE", help="Append a Markdown summary to this file.")
    parser.addini("placement_scenarios", "Folders in which every YAML file is a scenario.", type="paths")


def out_folder(config: pytest.Config) -> Path:
    """The folder for results. It is absolute, since a test may change the working folder."""
    return Path(config.invocation_params.dir, config.option.placement_out)


def ray(config: pytest.Config) -> str | None:
    """The release of Ray to run on, if any. A wheel's path is absolute, since a test may change the working folder."""
    wanted: str | None = config.option.placement_ray
    if wanted and wanted.endswith(".whl"):
        return str(config.invocation_params.dir / Path(wanted).expanduser())
    return wanted


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _address(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")  # an unset variable in CI must not turn into a local run
    return text
