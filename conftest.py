"""Shared fixtures, and the skips for machines without a GPU."""

import functools
import os
import textwrap

import pytest


@functools.cache
def _has_gpu():
    from placement_checks.observe import inventory

    found = inventory.take(os.environ)
    return bool(found and found.visible(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("hardware") and not _has_gpu():
        pytest.skip("needs an NVIDIA GPU")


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
