"""Watches over a script's Ray: whether it fits the probe, and which daemons it has.

It lives in each of the script's processes. For any other workload, the harness's own driver does the same.
"""

import functools
import os
import sys
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Misfit
from placement_checks.observe.journal.run_events import DAEMONS, DaemonDismissed, DaemonStarted
from placement_checks.observe.probe.probe import Probe


def install(probe: Probe) -> None:
    def trial_changed(change: str, *_: Any) -> None:
        if change == "added":
            test_names(probe, tune=True)

    def disconnecting() -> None:
        if probe.is_driver_side and "ray.tune" in sys.modules:
            test_names(probe, tune=True)

    # Tune may be imported after `ray.init`. Its names are not tested as that import ends, since Train and Tune import
    # each other, and may be half made then. The first trial is the next chance, unless its own hook is the one to miss.
    ray_internals.on_trial_change(trial_changed)
    ray_internals.before_disconnect(disconnecting)
    ray_internals.on_node_start(lambda node: _note_daemons(probe, node))
    ray_internals.before_node_ends(lambda pids: _note_dismissals(probe, pids))


@functools.cache
def test_names(probe: Probe, *, tune: bool) -> None:
    """Journal a misfit if this Ray lacks a private name that the probe needs. The job runs on."""
    try:
        ray_internals.self_test(tune=tune)
    except HarnessError as error:
        probe.journal.write(Misfit(message=str(error)))


def _note_daemons(probe: Probe, node: str) -> None:
    """The process has started a node. A Ray that a worker starts for itself is that worker's affair."""
    if not probe.is_driver_side:
        return
    for pid in procfs.pids():
        name = procfs.name(pid)
        if name in DAEMONS and procfs.parent(pid) == os.getpid() and (daemon := procfs.key(pid)):
            probe.journal.write(DaemonStarted(daemon=daemon, name=name, starter=probe.process, node=node))


def _note_dismissals(probe: Probe, pids: list[int]) -> None:
    for pid in pids:
        if procfs.name(pid) in DAEMONS and (daemon := procfs.key(pid)):
            probe.journal.write(DaemonDismissed(daemon=daemon))
