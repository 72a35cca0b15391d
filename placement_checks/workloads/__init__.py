"""The kinds of workload: a class for each key that can say what a scenario runs. `workload` has their Protocol."""

from placement_checks.scenario import Scenario
from placement_checks.workloads.actors import Actors
from placement_checks.workloads.script import ScriptWorkload
from placement_checks.workloads.tune import Tune
from placement_checks.workloads.workload import Workload

KINDS: dict[str, type[Workload]] = {"tune": Tune, "actors": Actors, "script": ScriptWorkload}


def workload_of(scenario: Scenario) -> Workload:
    return KINDS[scenario.kind](scenario)
