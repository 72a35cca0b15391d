"""The pytest plugin, which makes each scenario a test.

pytest loads it in every project where the package is installed, so it imports little and prints nothing until it meets
a scenario. This module has the hooks that find scenario files, select among their scenarios, and write the header.

- `options` declares the command-line options and the ini key.
- `items` collects and runs the scenarios, and `fixture` gives `placement` to tests that call Ray themselves.
- `job` decides whether the session is green, and writes its summaries.
- `github` prints annotations under GitHub Actions.
"""

import math
import os
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from placement_checks.errors import PlacementChecksError
from placement_checks.file_names import SCENARIO_SUFFIXES
from placement_checks.plugin import fixture, options
from placement_checks.plugin.items import ScenarioFile, ScenarioItem
from placement_checks.plugin.job import PytestJob
from placement_checks.report import wants_annotations

_ANNOUNCED = pytest.StashKey[bool]()
"""Set once the line that says which GPUs are used has been printed, or is not to be."""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_to(parser)
    # A later fixture hides an earlier one, and plugins that a project names with -p come before this one.
    if not any(callable(getattr(plugin, "placement", None)) for plugin in pluginmanager.get_plugins()):
        pluginmanager.register(fixture)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "placement(gpus): a placement scenario, and how many GPUs it needs")
    config.addinivalue_line("markers", "named_cards: a placement scenario that names a model or a size of card")
    if hasattr(config, "workerinput"):
        config.stash[_ANNOUNCED] = True  # nobody reads an xdist worker's header
    else:
        config.pluginmanager.register(PytestJob(config), "placement-checks-job")
    if wants_annotations():
        from placement_checks.plugin.github import Annotator

        config.pluginmanager.register(Annotator(), "placement-checks-annotator")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Installs `--placement-ray` before xdist starts its workers: the user sees it, and a failure is one error."""
    wanted = options.ray(session.config)
    if wanted is not None and not session.config.option.collectonly:
        from placement_checks import api
        from placement_checks.evidence.redaction import Redactor

        try:
            api.install_ray(wanted)
        except PlacementChecksError as error:
            raise pytest.UsageError(f"--placement-ray: {Redactor.of({}).text(str(error))}") from None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ScenarioFile.from_parent(parent, path=file_path) if _is_scenario(file_path, parent.config) else None


def _is_scenario(path: Path, config: pytest.Config) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    # As pytest spells the paths that it collects: without `..`, and with links left alone.
    folders = map(os.path.abspath, config.getini("placement_scenarios"))
    return path.name.lower().endswith(SCENARIO_SUFFIXES) or any(map(path.is_relative_to, folders))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Deselects the scenarios whose number of GPUs is outside the range that the options give."""
    fewest, most = config.option.placement_min_gpus, config.option.placement_max_gpus or math.inf

    def is_wanted(item: pytest.Item) -> bool:
        return not isinstance(item, ScenarioItem) or fewest <= len(item.scenario.devices) <= most

    unwanted = [item for item in items if not is_wanted(item)]
    if unwanted:
        config.hook.pytest_deselected(items=unwanted)
        items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if isinstance(item, ScenarioItem) and report.when != "teardown":
        item.attach_entry(report)
    return report


def pytest_report_header(config: pytest.Config) -> list[str]:
    """Says which GPUs are used, but only if scenarios are in sight, so that other projects' output is untouched."""
    targets = [config.invocation_params.dir / argument.partition("::")[0] for argument in config.args]
    in_sight = config.getini("placement_scenarios") or any(
        target.name.endswith(SCENARIO_SUFFIXES) or (os.path.isdir(target) and any(target.glob("*.placement.y*ml")))
        for target in targets
    )
    return _announcement(config) if in_sight else []


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    """Says which GPUs are used, if collection has found scenarios that the header did not foresee."""
    is_due = config.get_verbosity() >= 0 and any(isinstance(item, ScenarioItem) for item in items)
    return _announcement(config) if is_due else []


def _announcement(config: pytest.Config) -> list[str]:
    if config.stash.get(_ANNOUNCED, False):
        return []
    config.stash[_ANNOUNCED] = True
    address = config.option.placement_address
    if address:
        return [f"placement-checks: on the Ray cluster at {address}"]
    from placement_checks.run.machines import sites

    return [f"placement-checks: {sites.describe(config.option.placement_gpus)}"]
