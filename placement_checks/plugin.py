"""The pytest plugin: one item for each scenario. It imports nothing more until it meets one."""

import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from placement_checks.scenario import Scenario

_SUFFIXES = (".placement.yaml", ".placement.yml")
_ANNOUNCED = pytest.StashKey[bool]()
_WIDTH = 110  # an xdist worker has no terminal to ask


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("placement-checks")
    group.addoption(
        "--placement-gpus",
        choices=("auto", "real", "simulated"),
        default="auto",
        help="auto, the default, simulates GPUs where the machine does not meet a scenario. real never simulates.",
    )
    group.addoption(
        "--placement-out",
        type=Path,
        default=Path("placement-results"),
        metavar="DIR",
        help="Where each scenario's evidence and log go. Default: placement-results.",
    )
    parser.addini("placement_scenarios", "Folders in which every YAML file is a scenario.", type="paths")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ScenarioFile.from_parent(parent, path=file_path) if _is_scenario(file_path, parent.config) else None


def _is_scenario(path: Path, config: pytest.Config) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    folders = config.getini("placement_scenarios")
    return path.name.lower().endswith(_SUFFIXES) or any(path.is_relative_to(_normal(folder)) for folder in folders)


def _normal(path: Path) -> Path:
    """As pytest spells the paths that it collects: without `..`, and with links left alone."""
    return Path(os.path.abspath(path))


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from placement_checks.scenario import ScenarioError, load

        here = Path.cwd()
        try:
            scenarios = load(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        except ScenarioError as error:
            raise self.CollectError(str(error)) from None
        for scenario in scenarios:
            yield ScenarioItem.from_parent(self, name=scenario.name, scenario=scenario)


class ScenarioItem(pytest.Item):
    def __init__(self, *, scenario: "Scenario", **keywords: Any) -> None:
        super().__init__(**keywords)
        # From where pytest began: an earlier test may have changed the working folder.
        self._out = self.config.invocation_params.dir / self.config.getoption("placement_out")
        self.scenario = scenario
        self.summary: dict[str, str] | None = None

    def runtest(self) -> None:
        from placement_checks import api
        from placement_checks.report import tally, terminal

        judged = api.run_scenario(self.scenario, out=self._out, gpus=self.config.getoption("placement_gpus"))
        result, here = judged.result, self.config.invocation_params.dir
        shown_path = judged.evidence.relative_to(here) if judged.evidence.is_relative_to(here) else judged.evidence
        text = terminal.render(result, width=_WIDTH, placements=True, evidence_path=shown_path)
        self.summary = {"word": tally.word(result), "gpus": result.gpus, "text": text}
        self.user_properties += [("placement_gpus", result.gpus), ("placement_evidence", str(judged.evidence))]
        if result.reproduced:
            pytest.xfail(f"reproduces {', '.join(result.scenario.reproduces)}")
        if result.exit_status:
            pytest.fail(text, pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from placement_checks.errors import PlacementChecksError

        if isinstance(excinfo.value, PlacementChecksError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name  # without a line number, a skip mark would abort pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if isinstance(item, ScenarioItem) and call.when == "call" and item.summary:
        vars(report)["placement"] = item.summary  # plain strings, so that xdist can send them
    return report


def pytest_report_header(config: pytest.Config) -> list[str]:
    """Only where scenarios are in sight, so that other projects' output stays as it was."""
    targets = [config.invocation_params.dir / argument.partition("::")[0] for argument in config.args]
    in_sight = config.getini("placement_scenarios") or any(
        target.name.endswith(_SUFFIXES) or (target.is_dir() and any(target.glob("*.placement.y*ml")))
        for target in targets
    )
    return _announcement(config) if in_sight else []


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    is_due = not config.stash.get(_ANNOUNCED, False) and config.get_verbosity() >= 0
    return _announcement(config) if is_due and any(isinstance(item, ScenarioItem) for item in items) else []


def _announcement(config: pytest.Config) -> list[str]:
    from placement_checks.run import sites

    config.stash[_ANNOUNCED] = True
    return [f"placement-checks: {sites.describe(config.getoption('placement_gpus'))}"]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    reports = [report for kind in terminalreporter.stats.values() for report in kind if hasattr(report, "placement")]
    if not reports:
        return
    from placement_checks.report import tally

    terminalreporter.section("GPU placement")
    for report in sorted(reports, key=lambda report: str(report.nodeid)):
        if not report.failed and config.get_verbosity() >= 0:  # failures have their own section
            terminalreporter.line(report.placement["text"] + "\n")
    terminalreporter.line(tally.render((report.placement["word"], report.placement["gpus"]) for report in reports))
