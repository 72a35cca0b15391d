"""Treats the pytest session as a CI job: decides whether it is green, and writes its summaries.

pytest alone would be green if every scenario were skipped. This holds the session to the same rule as the command's
`run`, which is `standing.suite.conclude`.
"""

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from placement_checks.errors import UsageError
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.plugin import options
from placement_checks.plugin.items import ENTRY_ATTRIBUTE

if TYPE_CHECKING:
    from placement_checks.standing.suite import Conclusion, SuiteEntry


class PytestJob:
    """A pytest plugin with the session's state. Under xdist only the controller has one.

    pytest gives it each test's report, and it keeps those of scenarios. When the session finishes it concludes, sets
    the exit status, and writes the Markdown summary and the HTML index. Last it prints its section of the terminal's
    summary.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[pytest.TestReport] = []
        self._meant_to_run = False
        self._conclusion: Conclusion | None = None
        self._about_index: str | None = None
        summary = config.option.placement_summary
        self._summary: Path | None = summary and config.invocation_params.dir / summary
        problem = self._problem_with_out() or self._append_to_summary("")
        if problem:
            raise pytest.UsageError(problem)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._meant_to_run = not (self._config.option.collectonly or self._config.getoption("setuponly", False))
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, ENTRY_ATTRIBUTE):
            self._reports.append(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        given = self._config.option
        # These options promise scenarios, so other tests that pass do not make up for their absence.
        expects_scenarios = given.placement_gpus == "real" or given.placement_address or self._summary
        if not self._meant_to_run or not (self._reports or expects_scenarios):
            return
        from placement_checks.report import markdown
        from placement_checks.standing.suite import Conclusion, conclude

        entries = list(map(_entry, self._reports))
        conclusion = conclude(
            entries,
            allow_skips=given.placement_allow_skips,
            allow_inconclusive=given.placement_allow_inconclusive,
            prefix="--placement-",
        )
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and not (entries and conclusion.status):
            conclusion = Conclusion(session.exitstatus, "pytest stopped early; its log says why.")
        elif session.exitstatus and not conclusion.status:
            conclusion = Conclusion(session.exitstatus, "pytest failed for another reason; its log says why.")
        problem = self._append_to_summary(markdown.render(entries, conclusion))
        if problem:
            conclusion = Conclusion(pytest.ExitCode.USAGE_ERROR, problem)
        if conclusion.status and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._conclusion = conclusion
        self._about_index = self._write_index(entries, conclusion)

    # The annotation is quoted because pytest 8.3 lacks that name.
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._conclusion is None:
            return
        from placement_checks.standing.suite import tally

        terminalreporter.section("GPU placement")
        for report in sorted(self._reports, key=lambda report: str(report.nodeid)):
            entry = _entry(report)
            # Failures have their own section. The reason of a skip is needed even under -q.
            if not report.failed and (entry.status or self._config.get_verbosity() >= 0):
                terminalreporter.line(entry.text + "\n")
        if self._about_index:
            terminalreporter.line(self._about_index)
        if self._reports:
            terminalreporter.line(tally(map(_entry, self._reports)))
        terminalreporter.line(str(self._conclusion), red=bool(self._conclusion.status))

    def _write_index(self, entries: Sequence["SuiteEntry"], conclusion: "Conclusion") -> str | None:
        """Writes the HTML index, and returns the line that says where it is or why it could not be written."""
        from placement_checks.report.html import index, location
        from placement_checks.report.text import printable

        folder = options.out_folder(self._config)
        # An earlier session's green index must not stand for one in which nothing ran.
        if not entries and not os.path.exists(folder / location.INDEX):
            return None
        try:
            index.write(entries, conclusion, folder)
        except UsageError as error:
            return printable(f"No index: {error}")
        return printable(f"Index: {self._config.option.placement_out / location.INDEX}")

    def _problem_with_out(self) -> str | None:
        """Why results cannot go into the folder that `--placement-out` names, or None if they can.

        The default folder is not tried, since a project without scenarios never needs it. A scenario tries it itself.
        """
        given = self._config.option
        if given.placement_out != Path(RESULTS_FOLDER) and not given.collectonly:
            from placement_checks.evidence import writing

            try:
                writing.require_folder(options.out_folder(self._config))
            except UsageError as error:
                return f"--placement-out: {error}"
        return None

    def _append_to_summary(self, text: str) -> str | None:
        """Appends to the Markdown summary, if one was asked for, and returns what went wrong, if anything did."""
        if self._summary:
            from placement_checks.report import markdown

            try:
                markdown.append(self._summary, text)
            except UsageError as error:
                return str(error)
        return None


def _entry(report: pytest.TestReport) -> "SuiteEntry":
    from placement_checks.standing.suite import SuiteEntry

    return SuiteEntry(**getattr(report, ENTRY_ATTRIBUTE))
