"""Shared fixtures, and the skips for machines without a GPU or a CUDA build of torch, and for older Rays."""

import functools
import os
import secrets
import shutil
import signal
import sys
import tempfile
import textwrap
from importlib.metadata import version
from pathlib import Path

import pytest
from _pytest.pytester import SysModulesSnapshot
from packaging.version import Version

from tests import stubs

pytest_plugins = ["tests.sixths"]


@functools.cache
def _has_gpu():
    from placement_checks.gpu import inventory

    found = inventory.take(os.environ)
    return bool(found and found.visible(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")))


def pytest_addoption(parser):
    parser.addoption("--require-real-torch", action="store_true", help="fail where the real_torch tests would skip")


def _confine_watched_rays(config):
    """A watched script's Ray is what it would be unwatched. A test's stays on loopback, and out of the user's way."""
    folder = tempfile.mkdtemp(prefix="r", dir="/tmp")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    token = Path(folder, "token")
    token.write_text(secrets.token_hex(32))
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TMPDIR=folder, RAY_AUTH_TOKEN_PATH=str(token))


def pytest_configure(config):
    _confine_watched_rays(config)
    # A shell's background job inherits SIGINT as ignored, and so would the processes that tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # likewise under nohup; a handler is not inherited
        signal.signal(signal.SIGHUP, lambda *_: None)
    if config.getoption("--require-real-torch") and (reason := stubs.why_unavailable()):
        raise pytest.UsageError(f"--require-real-torch: this tier {reason}")


def pytest_itemcollected(item):
    if item.path.parent.name == "real_torch":
        item.add_marker("real_torch")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_torch") and (reason := stubs.why_unavailable()):
        pytest.skip(reason)
    if item.get_closest_marker("hardware") and not _has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    if (oldest := item.get_closest_marker("ray_from")) and Version(version("ray")) < Version(oldest.args[0]):
        pytest.skip(f"needs Ray {oldest.args[0]} or later")


@pytest.fixture(autouse=True)
def _off_github(monkeypatch):
    """On GitHub's runners, the commands that tests start would add annotations to their output."""
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pytest.fixture
def pytester(pytester, monkeypatch):
    """Forgets only the test project's modules afterwards: numpy and PyYAML break if they are imported twice."""
    restore = SysModulesSnapshot.restore

    def is_the_projects(module):
        file = getattr(module, "__dict__", {}).get("__file__")
        return str(file).startswith(str(pytester.path))

    def restore_but_keep_libraries(snapshot):
        libraries = {name: module for name, module in sys.modules.copy().items() if not is_the_projects(module)}
        restore(snapshot)
        sys.modules.update(libraries)

    monkeypatch.setattr(SysModulesSnapshot, "restore", restore_but_keep_libraries)
    return pytester


@pytest.fixture(scope="session")
def stub_libraries(tmp_path_factory):
    """The native stubs, built once. Only for tests that are marked `real_torch`."""
    return stubs.Stubs(tmp_path_factory.mktemp("stubs"))


@pytest.fixture
def stub_cards(stub_libraries, tmp_path_factory, monkeypatch):
    """`stub_cards(2)` puts every process that the test starts from then on, but not its own, on two stub cards."""

    def use(count):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in stub_libraries.variables(count, tmp_path_factory.mktemp("stub-cards")).items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture
def write_scenario(tmp_path):
    """Writes a scenario, with `code` beside it as user_code.py, and gives its path."""

    def write(yaml, code=None):
        if code:
            (tmp_path / "user_code.py").write_text(textwrap.dedent(code))
        path = tmp_path / "case.placement.yaml"
        path.write_text(textwrap.dedent(yaml))
        return path

    return write


@pytest.fixture
def run_yaml(write_scenario, tmp_path):
    """Runs a scenario on real Ray. The answer has `.result`, and the path `.evidence`."""
    from placement_checks import api, scenario

    def run(yaml, code=None, gpus="simulated"):
        [loaded] = scenario.load(write_scenario(yaml, code))
        return api.run_scenario(loaded, out=tmp_path / "out", gpus=gpus)

    return run
