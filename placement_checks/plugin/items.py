"""Makes a scenario file a pytest collector, and each of its scenarios an item.

Under xdist this runs in the workers. The controller gets nothing from them but pytest's reports, so each item puts its
outcome on its report, where `job` reads it.
"""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from placement_checks import statuses
from placement_checks.plugin.options import out_folder, ray

if TYPE_CHECKING:
    from placement_checks.scenario import Scenario
    from placement_checks.standing import Standing, Word
    from placement_checks.standing.suite import SuiteEntry

ENTRY_ATTRIBUTE = "placement_checks_entry"
"""The attribute of a test's report that holds the scenario's `SuiteEntry`, as a dict."""
STANDING: "pytest.StashKey[Standing]" = pytest.StashKey()
"""How a scenario item, or a test that the `placement` fixture failed, came out. GitHub's annotations are made of it."""


@contextlib.contextmanager
def signals_held(config: pytest.Config) -> Iterator[None]:
    """Holds signals back during a run. If one interrupts it, they stay held until pytest has written its reports."""
    from placement_checks.run.signals import interrupts

    with contextlib.ExitStack() as stack:
        stack.enter_context(interrupts.held())
        try:
            yield
        except KeyboardInterrupt:
            config.add_cleanup(functools.partial(_release, stack.pop_all()))
            raise


def _release(held: contextlib.ExitStack) -> None:
    with contextlib.suppress(KeyboardInterrupt):  # pytest has already been interrupted
        held.close()


class ScenarioFile(pytest.File):
    """A scenario file, which has an item for each of its documents and each item of its matrix."""

    def collect(self) -> Iterator[pytest.Item]:
        from placement_checks.evidence.redaction import Redactor
        from placement_checks.scenario import ScenarioError, load

        try:
            scenarios = load(_shortest(self.path, Path.cwd()))
        except ScenarioError as error:
            raise self.CollectError(Redactor.of({}).text(str(error))) from None
        seen: Counter[str] = Counter()  # matrix items that differ in a secret alone have one name
        for scenario in scenarios:
            name = scenario.public_name
            seen[name] += 1
            if seen[name] > 1:
                name += f".{seen[name]}"
            yield ScenarioItem.from_parent(self, name=name, scenario=scenario)


class ScenarioItem(pytest.Item):
    """One scenario as a test.

    pytest calls `runtest`, which runs the scenario and keeps its entry. The plugin's `pytest_runtest_makereport` then
    calls `attach_entry`, after the set-up and after the call.
    """

    def __init__(self, *, scenario: "Scenario", **keywords: Any) -> None:
        super().__init__(**keywords)
        self.scenario = scenario
        self._entry: SuiteEntry | None = None
        self.add_marker(pytest.mark.placement(gpus=len(scenario.devices)))
        if any(card.model or card.memory for card in scenario.devices):
            self.add_marker(pytest.mark.named_cards)

    def runtest(self) -> None:
        from placement_checks import api
        from placement_checks.report import artifacts, rerun
        from placement_checks.report.standing import as_entry

        given, began_in = self.config.option, self.config.invocation_params.dir
        options = api.Options(
            out=_shortest(out_folder(self.config), Path.cwd()),
            gpus=given.placement_gpus,
            address=given.placement_address,
            repeat=given.placement_repeat,
            fail_fast=given.placement_fail_fast,
            ray=ray(self.config),
        )
        line = rerun.with_pytest(str(_shortest(self.path, began_in)), self.name, options.for_rerun())
        with signals_held(self.config):
            standing = self.stash[STANDING] = api.assess(self.scenario, options)
            if given.placement_advice:
                artifacts.add_advice(standing.runs)
            entry = self._entry = as_entry(standing, line, asks_advice=given.placement_advice)
        for name, value in (
            ("verdict", entry.word),
            ("finding", entry.finding),
            ("gpus", entry.gpus),
            ("evidence", entry.evidence),
        ):
            if value:
                self.user_properties.append((f"placement_{name}", value))
        if entry.word == "skipped":
            pytest.skip(entry.finding)
        if entry.word == "inconclusive" and given.placement_allow_inconclusive:
            pytest.skip(f"Inconclusive: {entry.finding}")
        if entry.word == "reproduced":
            pytest.xfail(f"reproduces {', '.join(self.scenario.reproduces)}")  # it returns under --runxfail
        if entry.word != "pass":
            pytest.fail(entry.text, pytrace=False)

    def attach_entry(self, report: pytest.TestReport) -> None:
        """Puts the scenario's entry on the report, and makes one up if the scenario never got as far as having one."""
        from placement_checks.report.text import plain, printable
        from placement_checks.standing.suite import SuiteEntry

        entry, self._entry = self._entry, None
        reason = None
        if isinstance(report.longrepr, tuple):  # a skip's file, line and reason
            reason = plain(report.longrepr[2])
            report.longrepr = (str(self.path), 1, reason)  # the scenario's place, not this file's
        if entry is None and not report.passed:  # a mark skipped it, or something raised
            word: Word = "skipped" if report.skipped else "error"
            status = statuses.INCONCLUSIVE if report.skipped else statuses.HARNESS_ERROR
            name, finding = plain(self.name), reason or plain(report.longreprtext.strip().rpartition("\n")[2])
            text = f"{word.upper()} {name}\n  {finding}"
            entry = SuiteEntry(
                name=name, path=printable(self.path), word=word, status=status, finding=finding, text=text
            )
        if entry:
            setattr(report, ENTRY_ATTRIBUTE, dataclasses.asdict(entry))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name  # without a line number, a skip mark would abort pytest


def _shortest(path: Path, here: Path) -> Path:
    """The path from `here`, if it lies below that, and otherwise as it is."""
    return path.relative_to(here) if path.is_relative_to(here) and ".." not in path.parts else path
