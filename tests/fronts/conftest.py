import pytest
from click.testing import CliRunner

from placement_checks.cli import main
from placement_checks.run import runner
from placement_checks.simulator.machine import Card, Machine, Quirks
from placement_checks.units import GIB, MIB
from tests.fronts.saved_runs import Recorder, scenario_text


@pytest.fixture(autouse=True)
def project(pytester, monkeypatch, request):
    """An empty project as the working folder, with leases of its own."""
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.setenv("PLACEMENT_CHECKS_LOCKS", str(pytester.path / "locks"))
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    return pytester.path


@pytest.fixture
def write(project):
    def write(name, *arguments, **keys):
        path = project / f"{name}.placement.yaml"
        path.write_text(scenario_text(*arguments, **keys))
        return path.name

    return write


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(runner, "record", Recorder())
    return runner.record


@pytest.fixture
def command():
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Puts the test on a simulated machine, which the product then uses as it would real cards."""

    def enter(cards=2, mask=None, **quirks):
        cards = [Card("Tesla T4", 16 * GIB, 100 * MIB)] * cards if isinstance(cards, int) else cards
        made = Machine.create(tmp_path / "machine", cards, Quirks(**quirks))
        for name, value in made.environment({}).items():
            monkeypatch.setenv(name, value, prepend=":" if name.endswith("PATH") else None)
        if mask is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
        return made

    return enter
