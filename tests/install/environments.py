"""Virtual environments that borrow this one's packages, so that installing takes seconds and no network."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest


class Environment:
    def __init__(self, folder, borrowed):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.site_packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (self.site_packages / "borrowed.pth").write_text(str(borrowed))

    def run(self, program, *arguments, cwd, **variables):
        command = [self.folder / "bin" / program, *arguments]
        variables = _variables(**variables)
        return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=240)

    def pip(self, subcommand, *arguments):
        if not importlib.util.find_spec("hatchling"):
            pytest.fail("Building offline needs hatchling: install the dev extra again.", pytrace=False)
        offline = "--isolated", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
        ran = self.run("python", "-m", "pip", subcommand, *offline, *arguments, cwd=self.folder)
        assert ran.returncode == 0, ran.stdout + ran.stderr


def link_other_packages(folder):
    """All but this project, whose metadata would load the plugin and whose .pth file leads to the checkout."""
    for packages in map(Path, sys.path):
        if packages.name in ("site-packages", "dist-packages") and packages.is_dir():
            for entry in packages.iterdir():
                if "placement_checks" not in entry.name and not os.path.lexists(folder / entry.name):
                    (folder / entry.name).symlink_to(entry)
    return folder


def commit_copy(checkout, folder):
    """A repository of the working tree as it is now, committed or not."""
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(checkout / name, folder)
    package = "placement_checks"
    shutil.copytree(checkout / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for step in ("init --quiet", "add .", "commit --quiet --message=Copy"):
        subprocess.run([*git, *step.split()], cwd=folder, env=_variables(), check=True, timeout=60)
    return folder


def _variables(**given):
    """Without those that could lead back to the checkout, or to the session that runs these tests."""
    unwanted = ("PYTHON", "PYTEST_", "PLACEMENT_CHECKS_", "GIT_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return {**kept, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **given}
