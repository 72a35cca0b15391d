"""Looks for a false pass: a planted fault that damage to the journal hides.

`python -m tests.unit.observe.false_passes.search FIRST LAST` tries a range of seeds, and prints what it finds.
"""

import functools
import sys
from collections import Counter
from random import Random

from placement_checks.observe.journal.events import SelfReading
from placement_checks.observe.journal.work_events import Assigned
from tests.unit.observe.false_passes import damages, faults, runs

DAMAGES_PER_FAULT = 10
_SOLE_WITNESSES = {
    "failed_holder": {"raised", "actor_died"},
    "lingering_row": {"gone"},
}
"""By fault, the events that can be all there is to show for it: that a task raised, that an actor died in the script's
last moments, and that a listed process is dead. A journal in which one was never written, or bears a false time, is
the very journal of a correct run. One that was written and then lost leaves a hole in the numbers."""


@functools.cache
def passing_saved():
    return [run for run in runs.saved() if run.verdict() == "pass"]


def trials(seed):
    """Each damaged journal of one faulty run, as the fault's name, the damage and the verdict."""
    random = Random(seed)
    correct = random.choice(passing_saved()) if random.random() < 0.3 else runs.generated(random)
    fault = faults.FAULTS[seed % len(faults.FAULTS)]
    if (faulty := faults.planted(correct, fault, random)) is None:
        return
    if random.random() < 0.2:
        faulty = runs.behind_host_pids(faulty)
    yield fault.__name__, None, faulty.verdict()
    for _ in range(DAMAGES_PER_FAULT):
        damage = damages.any_damage(faulty, random)
        damaged = damage.done_to(faulty)
        verdict = damaged.verdict()
        if verdict != "pass" or not _is_a_correct_runs(fault.__name__, damage, faulty, damaged):
            yield fault.__name__, damage, verdict


def _is_a_correct_runs(fault, damage, faulty, damaged):
    """Whether the damage silently took away a sole witness, and nothing else."""
    if damage.how == "stamp late" and damage.scope == "process" and faulty.name.endswith("host PIDs"):
        return True  # where NVML cannot name a process, only that process can date its use
    if fault == "empty_context" and damage.scope == "process":
        # A subprocess that never speaks of CUDA is like any program without torch, whose context counts as use.
        is_worker = any(event.process == damage.target for event in faulty.of(Assigned))
        spoke = any(event.process == damage.target and event.fixed for event in damaged.of(SelfReading))
        had_context = any(event.process == damage.target and event.contexts for event in faulty.of(SelfReading))
        return had_context and not is_worker and not spoke
    leaves_no_hole = not damage.is_numbered or damage.how == "stamp late"
    return leaves_no_hole and {event.tag for event in damage.hits(faulty)} <= _SOLE_WITNESSES.get(fault, set())


def main():
    verdicts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        for fault, damage, verdict in trials(seed):
            verdicts[verdict] += 1
            if verdict == "pass":
                print(seed, fault, damage, flush=True)
    print(dict(verdicts))
    return 1 if verdicts["pass"] else 0


if __name__ == "__main__":
    sys.exit(main())
