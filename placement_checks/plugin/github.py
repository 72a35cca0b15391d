"""Carries GitHub's annotations from where a test ran to the end of the session's output.

The plugin registers an `Annotator` only under GitHub Actions. Annotations travel on pytest's reports, since
those are all that xdist's controller gets from a worker, and only the controller prints them.
"""

import dataclasses
from collections.abc import Generator

import pytest

from placement_checks.plugin.items import STANDING, ScenarioFile

_ATTRIBUTE = "placement_checks_annotations"


class Annotator:
    """A pytest plugin whose first two hooks run where the tests do, and whose others gather and print."""

    def __init__(self) -> None:
        self._annotations: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed and isinstance(collector, ScenarioFile):
            from placement_checks.report import annotations

            setattr(report, _ATTRIBUTE, annotations.of_error(report.longreprtext))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if STANDING in item.stash:
            from placement_checks.report import annotations

            # The item's file is the scenario's or, for the `placement` fixture, the test's.
            standing = dataclasses.replace(item.stash[STANDING], path=str(item.path))
            del item.stash[STANDING]
            setattr(report, _ATTRIBUTE, annotations.of_standing(standing))
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._annotations += getattr(report, _ATTRIBUTE, [])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A test may expect the failure, with `pytest.raises` or an xfail mark.
        if (report.failed or report.skipped) and not hasattr(report, "wasxfail"):
            self._annotations += getattr(report, _ATTRIBUTE, [])

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        if self._annotations and not hasattr(config, "workerinput"):
            from placement_checks.report import annotations

            annotations.emit(self._annotations)
