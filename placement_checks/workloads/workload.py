"""What the planner, the runner, the driver and bug reports ask of a workload, whatever its kind."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from placement_checks.evidence.model import Evidence
from placement_checks.observe.journal.journal import Journal
from placement_checks.plan.model import Demand, Request
from placement_checks.scenario import Scenario
from placement_checks.scenario.documents import Document
from placement_checks.scenario.values.resources import Bundle
from placement_checks.workloads.cuts import Cut, drops
from placement_checks.workloads.sketch import CannotSketch, Question, Sketch

# None of these changes where work is placed, and the scenario's `env` can set each back.
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
    "RAY_enable_worker_prestart": "0",  # one idle Python for each logical CPU, which trials never use
    "RAY_prestart_worker_first_driver": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # their files would be thrown away
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
}


class DriverServices(Protocol):
    """What the driver process does for the workload that it launches."""

    journal: Journal
    storage: Path
    """Where a Tune experiment is to keep its files."""

    def plan(self, request: Request) -> None:
        """End the run if the request can never be placed. This comes before `start_ray`."""

    def start_ray(self, *, tune: bool = False) -> None:
        """Start or join Ray. With `tune`, the self-test covers Tune's private names too."""

    def plan_late(self, demand: Demand) -> None:
        """As `plan`, for a demand that was not known before Ray started."""


class ReportFiles(Protocol):
    """The user's files in a bug report. Each is copied with its local imports."""

    def add_program(self, file: Path) -> str:
        """Gives its name there."""

    def add_main_module(self, module: str) -> None:
        """What `python -m` runs."""

    def add_shell_script(self, path: str) -> str:
        """Gives its name there."""


class Workload(Protocol):
    """What a scenario runs. A kind inherits from this, and has either a `launch` or a `command`."""

    noun: str
    """What a plan calls one of its holders, or the workload itself if they cannot be counted."""
    holders: int | None = None
    """How many trials or actors it has; None if that is known only as it runs."""
    command: tuple[str, ...] = ()
    """The user's program, which takes the driver's place and calls `ray.init` by itself."""

    def __init__(self, scenario: Scenario) -> None: ...

    def request(self) -> Request:
        """What it will ask of Ray, as far as that is known without the user's code. Raises `UsageError`."""
        return Request(None)

    def environment(self) -> dict[str, str]:
        """The variables of its first process, unless the caller or the scenario sets them."""
        return dict(_DEFAULTS)

    def import_folders(self, scenario: Scenario) -> list[Path]:
        """Where its code finds the user's modules. The last is where `python -m` would look for a `pkg.module:name`."""
        return [*scenario.import_folders, Path.cwd()]

    def launch(self, driver: DriverServices) -> None:
        """Run it to its end, inside the driver process."""
        raise TypeError(f"a {self.noun} is run by its command, not launched")

    def portable(self, document: Document, files: ReportFiles) -> Document:
        """The document as a bug report holds it."""
        return document

    def sketch(self, question: Question, look: str, evidence: Evidence) -> Sketch:
        """Itself as plain Ray code that does what the recorded run did. Raises `CannotSketch`.

        `look` is the body of a function, for the questions that each worker answers.
        """
        raise CannotSketch(f"the {self.noun} is to run as it is, and so has to be watched from outside its code")

    @staticmethod
    def cuts(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
        """Smaller scenarios to try, the largest cut first. `bundles` are what one holder of the run reserved."""
        return drops(document, [])
