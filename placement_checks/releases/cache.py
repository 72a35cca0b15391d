"""Installs other releases of Ray into a cache under `XDG_CACHE_HOME`, and leaves the user's environment as it is.

`--ray` and `bisect` call `install`, and start a run with the `environment` of the `Release` that it returns.

A release is two folders that go in front of the import path: Ray's wheel, and whatever that Ray needs and the user's
environment lacks. All else, torch included, is the environment's own.
"""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from placement_checks import startup
from placement_checks.errors import UsageError
from placement_checks.ray_internals import support
from placement_checks.releases.packages import Pip, UnavailableRayError, offered

OnProgress = Callable[[str], None]

_PACKAGES = "site-packages"
"""By this name the probe tells a library's files from the user's."""


@dataclass(frozen=True)
class Release:
    """A release of Ray that is ready for a run to use."""

    version: str
    folders: tuple[Path, ...] = ()
    """The folders that go in front of the import path. The Ray that is installed needs none."""

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables of `base`, changed so that a Python imports this Ray."""
        if not self.folders:
            return dict(base)
        chosen = {**base, startup.RAY_VARIABLE: os.pathsep.join(map(str, self.folders))}
        return {**chosen, "PYTHONPATH": startup.python_path(chosen)}


def install(wanted: str | None, on_progress: OnProgress = lambda _: None) -> Release:
    """Returns a release of Ray, and installs it first unless it is cached.

    `wanted` is a version, `latest` or a wheel's path; None is the installed Ray. A cached version needs no network.
    Raises `UsageError` if it is none of these or is too old, and `UnavailableRayError` if pip cannot install it.
    `on_progress` hears nothing unless there is something to install or to wait for.
    """
    installed = importlib.metadata.version("ray")
    if wanted is None:
        return Release(installed)
    version, requirement, name = _identified(wanted)
    if version < Version(support.OLDEST):
        raise UsageError(f"Ray {version} is too old; the oldest that can be observed is {support.OLDEST}.")
    if requirement == f"ray=={installed}":
        return Release(installed)
    cache = _Cache(f"Ray {version}", on_progress)
    ray = cache.folder(name, lambda pip, target: pip.install([requirement], target))
    [distribution] = importlib.metadata.distributions(name="ray", path=[str(ray)])
    needs = _needs(distribution)

    def add_needs(pip: Pip, target: Path) -> None:
        lacking = pip.lacking(needs, target.with_name("report.json")) if needs else []
        if lacking:
            pip.install(lacking, target)

    # What is lacking depends on the environment too, so the folder's name does.
    extra = cache.folder(f"needs-{_digest(repr((needs, _installed_packages())).encode())}", add_needs)
    return Release(distribution.version, (ray, extra))


def _installed_packages() -> list[str]:
    """Lists the environment's packages by their metadata folders, whose names hold the versions and read quickly."""
    # Importing Ray or setuptools puts their vendored packages on the path, and pip does not see those.
    sites = {*map(Path, site.getsitepackages()), Path(site.getusersitepackages())}
    folders = (folder for folder in map(Path, sys.path) if sites.isdisjoint(folder.parents))
    return sorted({metadata.name for folder in folders for metadata in folder.glob("*.dist-info")})


def _identified(wanted: str) -> tuple[Version, str, str]:
    """Returns the wanted release's version, what pip is to install for it, and its name in the cache."""
    if wanted.endswith(".whl"):
        wheel = Path(wanted).expanduser().absolute()
        try:
            project, version, _, _ = parse_wheel_filename(wheel.name)
            if project != "ray":
                raise UsageError(f"{wanted}: is a wheel of {project}, not of Ray.")
            # Nightly wheels all have the same name.
            return version, str(wheel), f"ray-{version}-{_digest(wheel.read_bytes())}"
        except InvalidWheelFilename:
            raise UsageError(f"{wanted}: pip takes a wheel only under the name that it was built with.") from None
        except OSError as error:
            raise UsageError(f"{wanted}: the wheel cannot be read: {error.strerror}") from None
    try:
        version = Version(max(offered(), key=Version, default=support.OLDEST) if wanted == "latest" else wanted)
    except InvalidVersion:
        raise UsageError(
            f"{wanted!r} names no Ray. Give a version such as 2.44.1, `latest`, or the path of a wheel."
        ) from None
    if str(version) == version.base_version:  # 2.44 and 2.44.0 are to share a folder
        version = Version(".".join(map(str, (*version.release, 0, 0)[: max(3, len(version.release))])))
    return version, f"ray=={version}", f"ray-{version}"


def _needs(ray: importlib.metadata.Distribution) -> list[str]:
    """Returns what this Ray requires for Tune and, where it supports them, for Ray's other libraries."""
    extras = ("tune", "rllib") if support.has_libraries(ray.version) else ("tune",)
    needs = set()
    for requirement in map(Requirement, ray.requires or ()):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
            needs.add(str(requirement))
    return sorted(needs)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class _Cache:
    """The cache's folder for this build of Python. `install` makes one, and asks it for each `folder` of a release.

    `title` names that release in messages.
    """

    def __init__(self, title: str, on_progress: OnProgress) -> None:
        home = os.environ.get("XDG_CACHE_HOME", "")
        parent = Path(home) if os.path.isabs(home) else Path.home() / ".cache"
        self._root = parent / "placement-checks" / "releases" / str(sysconfig.get_config_var("SOABI"))
        self._title = title
        self._on_progress = on_progress
        if os.pathsep in str(self._root):
            raise UsageError(f"{self._root}: Python cannot import from a path with a colon; set XDG_CACHE_HOME.")

    def folder(self, name: str, fill: Callable[[Pip, Path], None]) -> Path:
        """Returns the folder of this name, which `fill` fills first if it is not there yet.

        It appears whole or not at all, and of several processes that want it, only one fills it.
        """
        done = self._root / name / _PACKAGES
        try:
            if not done.is_dir():
                done.parent.mkdir(parents=True, exist_ok=True)
                with open(done.with_name("lock"), "w") as lock:
                    self._on_progress(f"installing {self._title} in {self._root}")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    if not done.is_dir():
                        self._fill(done, fill, lock.fileno())
        except OSError as error:
            raise UnavailableRayError(
                f"{self._title} cannot be installed in {self._root} (under XDG_CACHE_HOME): {error.strerror}."
            ) from None
        return done

    def _fill(self, done: Path, fill: Callable[[Pip, Path], None], lock: int) -> None:
        draft = done.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)  # what an install that was killed has left
        (draft / _PACKAGES).mkdir(parents=True)
        try:
            fill(Pip(f"{self._title} cannot be installed", self._show, draft, (lock,)), draft / _PACKAGES)
            (draft / _PACKAGES).rename(done)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _show(self, line: str) -> None:
        if line.startswith(("Collecting", "Downloading", "Installing")):
            self._on_progress(f"installing {self._title}: {line}")
