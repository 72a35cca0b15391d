"""The memory that it takes to turn the journal of many empty tasks into evidence, in a process of its own."""

import sys

from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.work_events import Assigned, Repeated, Submitted, TaskEnded
from placement_checks.units import MIB
from tests.benchmarks.measuring import Figure, timed

_SAVE = """
from pathlib import Path
import placement_checks.run.keeper.keeper
from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.journal import Journal, now

subject = Subject(name="tasks", path="tasks.py", document={"script": "tasks.py"})
heading = Evidence(scenario=subject, gpus="simulated", outcome=Outcome(kind="finished"))
evidence = assemble(heading, Journal("."), began=0, ended=now())
assert len(evidence.assignments) == 2
files.save(evidence, Path(files.FILE_NAME))
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure(folder, _rounds):
    yield _saving(folder / "at once", "100,000 empty tasks, all asked for at once", 100_000, batch=100_000)
    yield _saving(folder / "in batches", "500,000, asked for 1,000 at a time", 500_000, batch=1000)


def _saving(folder, name, tasks, batch):
    folder.mkdir()
    journal = Journal(folder)
    journal.create()
    terms = {"kind": "task", "node": "n", "group": None, "slots": [], "ray_ids": [], "runtime_env_mask": None}
    terms |= {"no_masks": "", "mask": None, "order": None, "process": "1/1", "function": "tasks.nothing"}
    journal.write(Assigned(id="1/1#0", work="first", **terms))
    for first in range(1, tasks + 1, batch):
        works = {number: f"00000000:{number:048x}" for number in range(first, first + batch)}
        for work in works.values():
            journal.write(Submitted(work=work, by="driver", function="tasks.nothing"))
        for number, work in works.items():
            journal.write(Repeated(process="1/1", id=f"1/1#{number}", work=work, function="tasks.nothing"))
            journal.write(TaskEnded(process="1/1", id=f"1/1#{number}"))
    run = timed([sys.executable, "-c", _SAVE], folder)
    # The peak that `wait` reports would include this process's own, from before the exec.
    return Figure(f"saving {name}", int(run.output.split()[1]) * 1024 / MIB, "MiB", 100, f"{run.seconds:.1f} s")
