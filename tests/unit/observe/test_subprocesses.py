"""What the probe writes of the processes that a job starts, and whom assembly credits them to."""

import os
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Delegated, RecordingFailure, Unprobed
from placement_checks.observe.journal.journal import WORKER_VARIABLE, Journal
from placement_checks.observe.journal.work_events import Submitted, TaskEnded
from tests.unit.observe.journals import A, actor, evidence, gone, row, started

NEXT_TASK = """
import os
from placement_checks.observe.probe import probe

def next_task(name):
    probe.current.worker = os.environ["PLACEMENT_CHECKS_WORKER"] = name
"""


@pytest.fixture
def probed(tmp_path):
    """Runs code as the task `first`, and gives the events of one kind."""

    def run(code, kind):
        journal = Journal(tmp_path)
        journal.create()
        variables = {startup.PROBE_VARIABLE: str(tmp_path), "PYTHONPATH": startup.python_path(os.environ)}
        variables |= {WORKER_VARIABLE: "first"}
        subprocess.run([sys.executable, "-c", NEXT_TASK + code], env=os.environ | variables, check=True, timeout=100)
        assert [event.message for event in journal if isinstance(event, RecordingFailure)] == []
        return [event for event in journal if isinstance(event, kind)]

    return run


@pytest.mark.parametrize("kind", ["iter", "collections.deque", "dict.fromkeys"])
def test_a_command_may_be_any_iterable(probed, kind):
    code = f"""
import collections, subprocess, sys
command = {kind}([sys.executable, "-E", "-c", "print(7)"])
done = subprocess.run(args=command, capture_output=True)
assert done.stdout == b"7\\n" and done.args is command
"""
    assert len(probed(code, Unprobed)) == 1


@pytest.mark.parametrize(
    "launch",
    [
        "subprocess.run(command)",
        "subprocess.run(command, close_fds=False)",  # which goes through `os.posix_spawn` on every Python
        "os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)",
    ],
)
def test_a_launch_is_journalled_once(probed, launch):
    code = f"import subprocess, sys\ncommand = [sys.executable, '-E', '-c', 'pass']\n{launch}"
    assert len(probed(code, Unprobed)) == 1


def test_the_packages_own_survey_is_not_missed_for_having_no_probe(probed):
    code = """
import subprocess, sys
for code in ("import placement_checks.observe.survey", "pass"):
    subprocess.run([sys.executable, "-E", "-c", code], check=True)
"""
    assert len(probed(code, Unprobed)) == 1


def test_a_fork_servers_child_and_its_own_children_work_for_the_task_that_asked(probed):
    code = """
import multiprocessing
for name in ("first", "second"):
    next_task(name)
    check = f"import os; assert os.environ['PLACEMENT_CHECKS_WORKER'] == {name!r}"
    child = multiprocessing.get_context("forkserver").Process(target=exec, args=(check, {}))
    child.start()
    child.join()
    assert child.exitcode == 0
"""
    assert [(event.worker, event.is_new) for event in probed(code, Delegated)] == [("second", True)]


@pytest.mark.parametrize(
    ("pool", "work", "members"),
    [
        ("multiprocessing.Pool(2)", "pool.map(abs, [1])", 2),
        ("concurrent.futures.ProcessPoolExecutor(1)", "list(pool.map(abs, [1]))", 1),
        ("multiprocessing.pool.ThreadPool(2)", "pool.apply(abs, [1])", 0),
    ],
)
def test_a_pool_that_is_kept_is_handed_over_once_to_each_task_that_uses_it(probed, pool, work, members):
    code = f"""
import concurrent.futures, multiprocessing.pool
with {pool} as pool:
    for name in ("first", "second", "second", "third"):
        next_task(name)
        {work}
"""
    handovers = [(event.worker, event.is_new) for event in probed(code, Delegated)]
    assert handovers == [("second", False)] * members + [("third", False)] * members


@pytest.mark.parametrize(
    ("born", "is_new", "wanted"),
    [(11, True, [("#2", 11, 20)]), (2, False, [("#1", 2, 11.5), ("#2", 11.5, 20)])],
    ids=["fork server", "pool"],
)
def test_a_subprocess_has_the_reservation_of_each_task_that_it_serves(born, is_new, wanted):
    *beginning, first = actor(1, "2/2")
    first = first.replace(kind="task")
    second = first.replace(at=10, id="2/2#2", work="second")
    tasks = [first, TaskEnded(at=9, process="2/2", id=first.id), Submitted(at=9.5, work="second", by="driver"), second]
    handover = Delegated(at=11.5, process="3/3", worker=second.id, is_new=is_new)
    found = evidence(beginning, tasks, started(born, "3/3", first.id), handover, row(12, 20, "3/3", A), gone(20, "3/3"))
    parts = [work for work in found.assignments if work.kind == "subprocess"]
    assert [(work.worker[-2:], work.start, work.end) for work in parts] == wanted
    assert len({work.id for work in parts}) == len(parts)
