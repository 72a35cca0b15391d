"""Scenario files as pytest collectors, and scenarios as items."""

import contextlib
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from placement_checks.plugin.options import out_folder, ray

if TYPE_CHECKING:
    from placement_checks.report.standing import Standing
    from placement_checks.report.suite import SuiteEntry
    from placement_checks.scenario import Scenario

ENTRY_ATTRIBUTE = "placement_checks_entry"
STANDING: "pytest.StashKey[Standing]" = pytest.StashKey()
"""How a scenario item, or a test that the `placement` fixture failed, came out. GitHub's annotations are made of it."""


@contextlib.contextmanager
def signals_held(config: pytest.Config) -> Iterator[None]:
    """After an interrupted run they stay held until pytest has written its reports."""
    from placement_checks.run.signals import interrupts

    with contextlib.ExitStack() as stack:
        stack.enter_context(interrupts.held())
        try:
            yield
        except KeyboardInterrupt:
            config.add_cleanup(functools.partial(_release, stack.pop_all()))
            raise


def _release(held: contextlib.ExitStack) -> None:
    with contextlib.suppress(KeyboardInterrupt):  # pytest has had it
        held.close()


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from placement_checks.evidence.redaction import Redactor
        from placement_checks.scenario import ScenarioError, load

        try:
            scenarios = load(_shortest(self.path, Path.cwd()))
        except ScenarioError as error:
            raise self.CollectError(Redactor.of({}).text(str(error))) from None
        seen: Counter[str] = Counter()  # matrix items that differ in a secret alone have one name
        for scenario in scenarios:
            seen[name := scenario.public_name] += 1
            yield ScenarioItem.from_parent(self, name=name + f".{seen[name]}" * (seen[name] > 1), scenario=scenario)


class ScenarioItem(pytest.Item):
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
            entry = self._entry = standing.entry(width=artifacts.WIDTH, rerun=line)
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

    def annotate(self, report: pytest.TestReport) -> None:
        """Put the outcome on the report, which is all that xdist's controller gets."""
        from placement_checks.report.suite import SuiteEntry
        from placement_checks.report.text import plain, printable

        entry, self._entry = self._entry, None
        reason = plain(report.longrepr[2]) if isinstance(report.longrepr, tuple) else None
        if reason is not None:
            report.longrepr = (str(self.path), 1, reason)  # the scenario's place, not this file's
        if entry is None and not report.passed:  # a mark skipped it, or something raised
            word, status = ("skipped", 3) if report.skipped else ("error", 4)
            name, finding = plain(self.name), reason or plain(report.longreprtext.strip().rpartition("\n")[2])
            text = f"{word.upper()} {name}\n  {finding}"
            entry = SuiteEntry(
                name=name, path=printable(str(self.path)), word=word, status=status, finding=finding, text=text
            )
        if entry:
            setattr(report, ENTRY_ATTRIBUTE, dataclasses.asdict(entry))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name  # without a line number, a skip mark would abort pytest


def _shortest(path: Path, here: Path) -> Path:
    return Path(os.path.relpath(path, here)) if path.is_relative_to(here) and ".." not in path.parts else path
