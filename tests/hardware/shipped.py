"""The shipped scenarios with `--gpus real`, for a real card and for the stubs."""

from placement_checks import api
from tests.integration.observed import Observed
from tests.integration.test_shipped_scenarios import CAUSES, load

_TRAINS = "RLlib's training needs kernels' results"
_NODES = "several nodes are real only on a cluster"
BEYOND_STUBS = {
    "memory-share/ppo": _TRAINS,
    "memory-share/ppo-capped": _TRAINS,
    "shared-device/ppo-grid": _TRAINS,
    "shared-device/ppo-grid-old-api-stack": _TRAINS,
    "unreserved-workers/impala": _TRAINS,
    "unreserved-workers/impala-gpus-hidden": _TRAINS,
    "ray-faults/fractions-beside-a-free-bundle": _NODES,
    "ray-faults/fractions-despite-spread": _NODES,
    "ray-faults/fractions-over-two-nodes": _NODES,
    "ray-faults/fractions-spread": _NODES,
}


def run_as_declared(name, out):
    """Runs a scenario, which must end as it declares: for the right cause, and with no other fault."""
    run = Observed(api.run_scenario(load(name), out=out, gpus="real"))
    if run.evidence.scenario.reproduces:
        causes = {fault.root.cause for fault in run.result.faults}
        assert (run.result.reproduced, causes) == (True, {CAUSES[name]}), run.result.message
    else:
        run.assert_passed("uses_assigned_device", "reserved_gpus_used")
    assert (run.result.gpus, run.result.exit_status) == ("real", 0)
    return run
