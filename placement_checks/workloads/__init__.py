"""The kinds of workload, which are the things that a scenario can run: `tune:`, `actors:` or `script:`.

Other packages call `workload_of`, and need not know the kind. Besides running, a workload serves bug reports in two
ways. Its sketch is the workload written as a few lines of plain Ray code, which a maintainer of Ray can run without
this package. Its cuts are slightly smaller scenarios, which `repro --minimise` and `hunt` try in turn to find the
smallest that still fails.

- `workload` has `Workload`, the protocol that each kind follows.
- `tune` runs trials. `tune_sketch` and `tune_cuts` have its sketch and its cuts.
- `actors` runs actors, tasks and placement groups. `actors_request` works out what those ask of Ray, and
  `actors_sketch` and `actor_cuts` have its sketch and its cuts.
- `script` gives the command and the variables of a user's program.
- `sketch` and `cuts` have what the sketches and the cuts of all kinds share.
- `user_code` imports the functions and classes that a scenario names.
"""

from placement_checks.scenario import Scenario
from placement_checks.workloads.actors import Actors
from placement_checks.workloads.script import ScriptWorkload
from placement_checks.workloads.tune import Tune
from placement_checks.workloads.workload import Workload

KINDS: dict[str, type[Workload]] = {"tune": Tune, "actors": Actors, "script": ScriptWorkload}


def workload_of(scenario: Scenario) -> Workload:
    return KINDS[scenario.kind](scenario)
