"""The probe beside a job's locks, signal handlers and forks, and after its run. A hang is a timeout."""

import io
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from placement_checks import startup
from placement_checks.gpu import libcuda
from placement_checks.observe.assemble.serials import Serials
from placement_checks.observe.journal.events import Changed, Misfit, RecordingFailure, Stalled, Stop
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.probe import turns
from placement_checks.observe.probe.call_probe import CallProbe
from placement_checks.observe.probe.probe import Probe
from placement_checks.observe.probe.work_probe import WorkProbe

PRELUDE = """
import os, shutil, signal, sys, threading, time
from placement_checks.gpu import libcuda
from placement_checks.observe.probe import probe as module, work_probe
probe, hooks, folder = module.current, work_probe.current, os.environ["PLACEMENT_CHECKS_RUN"]
TASK = {"kind": "task", "node": "n", "group": None, "slots": [], "ray_ids": [], "runtime_env_mask": None}

def run_task():
    hooks.assigned("work", "function", TASK)
    hooks.task_ended(None)

def wait_for(condition):
    while not condition():
        time.sleep(0.01)
"""


@pytest.fixture
def journal(tmp_path):
    (tmp_path / "run").mkdir()
    journal = Journal(tmp_path / "run")
    journal.create()
    return journal


@pytest.fixture
def probe(tmp_path, journal, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)
    monkeypatch.setattr(Probe, "sample", lambda _: None)
    probe = Probe(str(tmp_path / "run"))
    CallProbe(probe)  # which listens to it, as in a run
    return probe


@pytest.fixture
def run(tmp_path, journal):
    """Runs code in a new Python with the probe, and gives how that ended."""

    def run(code, status=0):
        variables = {startup.PROBE_VARIABLE: str(tmp_path / "run"), "PYTHONPATH": startup.python_path(os.environ)}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        ended = subprocess.run(command, env=os.environ | variables, cwd=tmp_path, capture_output=True, timeout=60)
        assert ended.returncode == status, ended.stderr.decode()
        return ended

    return run


@pytest.fixture
def alarm():
    """What makes a signal handler of the job raise, there and then."""

    def time_is_up(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR2, time_is_up)
    yield lambda: signal.raise_signal(signal.SIGUSR2)
    signal.signal(signal.SIGUSR2, before)


def of_kind(journal, kind):
    return [event for event in journal if isinstance(event, kind)]


def test_tasks_go_on_while_a_finalizer_on_the_probes_thread_waits_for_the_jobs_lock(run, journal):
    run("""
        jobs_lock, is_waiting, main = threading.Lock(), threading.Event(), threading.get_ident()

        def read_with_a_finalizer():
            if threading.get_ident() != main:
                is_waiting.set()
                with jobs_lock:
                    pass

        libcuda.read_passively = read_with_a_finalizer
        with jobs_lock:
            run_task()
            is_waiting.wait()
            for _ in range(500):  # which would time out if each waited anew
                run_task()
    """)
    assert sum(event.tag == "task_ended" for event in journal) == 501
    assert not of_kind(journal, RecordingFailure)


def test_a_thread_that_waits_for_the_sampler_keeps_no_other_from_its_turn(probe, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT_FOR_TURN", 3600)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    is_hung = []

    def sample(_):
        other = threading.Thread(target=probe.begin_trial, daemon=True)
        other.start()
        other.join(30)
        is_hung.append(other.is_alive())

    monkeypatch.setattr(Probe, "sample", sample)
    probe.look()
    assert is_hung == [False]


def test_a_reading_that_was_overtaken_does_not_undo_the_newer_one(probe, journal, monkeypatch):
    def read_and_be_interrupted():
        monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
        probe.look()
        return ["aaaa"], []

    monkeypatch.setattr(libcuda, "read_passively", read_and_be_interrupted)
    probe.look()
    assert [event.contexts for event in of_kind(journal, Changed)] == [["aaaa"]]


@pytest.mark.parametrize("step", [(json, "dumps"), (os, "open"), (os, "write"), (os, "close")], ids=str)
def test_an_error_from_a_signal_handler_reaches_the_job_and_the_line_is_written_once(journal, alarm, monkeypatch, step):
    original = getattr(*step)

    def interrupted(*_):
        monkeypatch.setattr(*step, original)
        alarm()

    monkeypatch.setattr(*step, interrupted)
    with pytest.raises(TimeoutError):
        journal.write(Stalled(since=1))
    journal.write(Stop())
    serials = Serials()
    assert [type(event) for event in serials.following(journal)] == [Stalled, Stop]
    assert serials.missing_before(float("inf")) == 0


def test_a_storm_of_alarms_costs_the_job_no_error_and_no_descriptor_and_the_journal_no_line(run, journal):
    run("""
        from placement_checks.startup import wrapping

        def time_is_up(*_):
            global is_armed, raised
            if is_armed:
                is_armed, raised = False, raised + 1
                raise TimeoutError

        run_task()
        is_armed, raised, caught, descriptors = False, 0, 0, len(os.listdir("/proc/self/fd"))
        signal.signal(signal.SIGALRM, time_is_up)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        while raised < 2000:
            try:
                is_armed = True
                wrapping.observe("a task", run_task)
                is_armed = False
            except TimeoutError:
                caught += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert caught == raised
        wait_for(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)
    """)
    serials = Serials()
    assert not of_kind(serials.following(journal), RecordingFailure)
    assert serials.missing_before(float("inf")) == 0


def test_a_reading_that_a_signal_handler_cut_short_is_written_by_the_next(probe, journal, alarm, monkeypatch):
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    with monkeypatch.context() as patch:
        patch.setattr(probe.journal, "write", lambda _: alarm())
        with pytest.raises(TimeoutError):
            probe.look()
    probe.look()
    assert [event.contexts for event in of_kind(journal, Changed)] == [["aaaa"]]


def test_a_process_exits_at_once_whatever_a_signal_handler_raises_in_its_last_look(run):
    run(
        """
        libcuda.read_passively = lambda: signal.raise_signal(signal.SIGINT)
        os._exit(7)
        """,
        status=7,
    )


def test_a_look_near_the_recursion_limit_raises_nothing_and_is_a_fault(run, journal):
    run("""
        def look_from_below(frames):
            return look_from_below(frames - 1) if frames else probe.look()

        probe.look()
        os.environ["CUDA_VISIBLE_DEVICES"] = "5"
        look_from_below(sys.getrecursionlimit() - 7)
    """)
    assert of_kind(journal, RecordingFailure)


@pytest.mark.parametrize("is_missing", [False, True], ids=["closed", "missing"])
def test_a_refusal_needs_no_stderr(probe, journal, monkeypatch, capsys, is_missing):
    closed = io.StringIO()
    closed.close()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None if is_missing else closed)
        WorkProbe(probe, CallProbe(probe)).refuse("no such hook")
    assert [event.message for event in of_kind(journal, Misfit)] == ["no such hook"]
    assert capsys.readouterr().out == ""


def test_the_polling_thread_imports_nothing_that_a_fork_could_find_locked(run):
    run("""
        main, imported, looks = threading.get_ident(), [], []

        def note_import(event, arguments):
            if event == "import" and threading.get_ident() != main:
                imported.append(arguments[0])

        sys.addaudithook(note_import)
        hooks.assigned("work", "function", TASK | {"slots": [(0, 1)]})
        libcuda.read_passively = lambda: looks.append(1) or (["aaaa"], ["aaaa"] if len(looks) > 2 else [])
        wait_for(lambda: len(looks) > 6)
        assert not imported, imported
    """)


def test_a_fork_in_the_midst_of_a_reading_has_a_probe_of_its_own(run, journal):
    run("""
        is_reading, may_go_on, main = threading.Event(), threading.Event(), threading.get_ident()

        def read_slowly():
            if threading.get_ident() != main:
                libcuda.fixed_devices = {"aaaa": 0}
                is_reading.set()
                may_go_on.wait()

        libcuda.read_passively = read_slowly
        run_task()
        is_reading.wait()
        if not (child := os.fork()):
            libcuda.read_passively = os.abort  # the driver's lock may be held for good
            os.environ["CUDA_VISIBLE_DEVICES"] = "5"
            os._exit(0)
        may_go_on.set()
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert [event.mask for event in of_kind(journal, Changed)] == ["5"]


def test_after_its_run_the_probe_ends_its_thread_and_does_nothing(run, tmp_path):
    ended = run("""
        from placement_checks.observe.journal import sample_requests

        run_task()
        assert len(os.listdir("/proc/self/task")) == 2
        shutil.rmtree(folder)
        wait_for(lambda: len(os.listdir("/proc/self/task")) == 1)

        libcuda.read_passively = sample_requests.request_sample = lambda *_: os.abort()
        os.mkdir(folder)
        environment = dict(os.environ)
        run_task()
        hooks.call_ended(), hooks.killing("work", False), hooks.refuse("no such hook"), probe.begin_trial()
        os.kill(os.getpid(), signal.SIGCONT)
        if not (child := os.fork()):
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert (dict(os.environ), len(os.listdir("/proc/self/task"))) == (environment, 1)
    """)
    assert (ended.stdout, ended.stderr, os.listdir(tmp_path / "run")) == (b"", b"", [])


def test_a_process_without_the_thread_finds_out_before_it_would_wait_for_a_sample(run):
    run("""
        from placement_checks.observe.journal import sample_requests

        libcuda.read_passively = sample_requests.request_sample = lambda *_: os.abort()
        shutil.rmtree(folder)
        os.kill(os.getpid(), signal.SIGCONT)
    """)


def test_a_worker_that_is_killed_in_a_burst_of_tasks_loses_none(run, journal):
    run(
        """
        import posix

        for _ in range(2000):
            run_task()
        posix.kill(os.getpid(), signal.SIGKILL)  # past the probe's hook
        """,
        status=-signal.SIGKILL,
    )
    assert sum(event.tag == "task_ended" for event in journal) == 2000


def test_children_inherit_the_name_of_the_current_task_by_any_route(run):
    run("""
        import subprocess

        run_task(), run_task()
        for environment in (None, dict(os.environ)):
            said = subprocess.check_output(["printenv", "PLACEMENT_CHECKS_WORKER"], env=environment, text=True)
            assert said == f"{probe.process}#2\\n"
    """)
