"""Usage: python -m tests.benchmarks [NAME...]. docs/performance.md has the method and the figures."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import placement_checks
from tests import stubs
from tests.benchmarks import (
    advising,
    following,
    inspecting,
    judging,
    masking,
    recording,
    runs,
    saving,
    starting,
    waiting,
)

BENCHMARKS = {
    "cold": runs.cold,
    "suite": runs.suite,
    "minute": runs.minute,
    "calls": runs.calls,
    "tasks": runs.tasks,
    "starting": starting.measure,
    "inspecting": inspecting.measure,
    "day": inspecting.day,
    "metrics": inspecting.metrics,
    "metrics-on-stubs": inspecting.metrics_on_stubs,
    "judging": judging.measure,
    "advising": advising.measure,
    "waiting": waiting.measure,
    "masking": masking.measure,
    "recording": recording.measure,
    "saving": saving.measure,
    "following": following.measure,
}
ON_REAL_TORCH = ("minute", "calls", "tasks", "metrics-on-stubs")
_CLONE = Path(__file__).parents[2]
_CUDA_ENVIRONMENT = _CLONE / ".venv-cuda"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--rounds", type=click.IntRange(min=1), default=7, help="Timings of each side. Long ones stop at 3.")
def main(names, rounds):
    """Run these benchmarks, or all, on an idle machine. Exits with 1 if a goal is missed."""
    # As pip does on installing. Under PYTHONDONTWRITEBYTECODE, every process would compile a checkout anew.
    compileall.compile_dir(Path(placement_checks.__file__).parent, quiet=1)
    is_missed = False
    for name in names or BENCHMARKS:
        if name in ON_REAL_TORCH and stubs.why_unavailable():
            is_missed |= not _is_met_with_cuda_torch(name, rounds)
            continue
        with tempfile.TemporaryDirectory() as folder:
            for figure in BENCHMARKS[name](Path(folder), rounds):
                click.echo(figure)
                is_missed |= figure.is_missed
    sys.exit(int(is_missed))


def _is_met_with_cuda_torch(name, rounds):
    """Runs a benchmark with the Python that scripts/setup-real-torch makes. One that cannot run is not met."""
    python = _CUDA_ENVIRONMENT / "bin" / "python"
    if not python.exists() or Path(sys.prefix).resolve() == _CUDA_ENVIRONMENT.resolve():
        click.echo(f"{name} was not measured: it {stubs.why_unavailable()}")
        return False
    return subprocess.run([python, "-m", "tests.benchmarks", name, f"--rounds={rounds}"], cwd=_CLONE).returncode == 0


if __name__ == "__main__":
    main()
