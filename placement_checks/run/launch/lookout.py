"""Journals whether a script's Ray fits the probe, and which of Ray's daemons the script starts and ends.

It runs in each of the script's processes, where `script.install` hooks it in, so it keeps to the standard library. With
the daemons known, one that dies can be told from one that Ray ended. For any other workload, `driver` tests the names
and reports the daemons.
"""

import functools
import os
import sys
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Misfit
from placement_checks.observe.journal.run_events import DaemonDismissed, DaemonStarted
from placement_checks.observe.probe.probe import Probe
from placement_checks.ray_internals.conventions import DAEMONS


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
    """Journal the daemons of a node that this process has started. A worker's own Ray is that worker's affair."""
    if not probe.is_driver_side:
        return
    for pid in procfs.pids():
        name = procfs.name(pid)
        daemon = name in DAEMONS and procfs.parent(pid) == os.getpid() and procfs.key(pid)
        if daemon:
            probe.journal.write(DaemonStarted(daemon=daemon, name=name, starter=probe.process, node=node))


def _note_dismissals(probe: Probe, pids: list[int]) -> None:
    """Journal the daemons that Ray itself is about to end."""
    for pid in pids:
        daemon = procfs.key(pid)
        if daemon and procfs.name(pid) in DAEMONS:
            probe.journal.write(DaemonDismissed(daemon=daemon))
