"""What a Python with the run's variables can and cannot notice of the probe, during the run and after it."""

import os
import subprocess
import sys
import textwrap

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import RecordingFailure
from placement_checks.observe.journal.journal import Journal
from placement_checks.simulator.machine import Card, Machine

OPEN_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"
"""From here on, the probe follows calls."""


@pytest.fixture
def folder(tmp_path):
    """The run's."""
    (tmp_path / "run").mkdir()
    Journal(tmp_path / "run").create()
    return tmp_path / "run"


@pytest.fixture
def python(folder, tmp_path):
    """Runs code in the run, on simulated cards, and gives what it printed. It must neither fail nor complain."""
    environment = Machine.create(folder / "machine", [Card.like(None)] * 2).own_environment(os.environ)
    environment |= {startup.PROBE_VARIABLE: str(folder), startup.SCRIPT_VARIABLE: "{}"}

    def run(code, *options, **variables):
        (tmp_path / "job.py").write_text(textwrap.dedent(code))
        command = [sys.executable, *options, "job.py"]
        done = subprocess.run(
            command, env=environment | variables, cwd=tmp_path, capture_output=True, text=True, timeout=100
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def faults(folder):
    return [event.message for event in Journal(folder) if isinstance(event, RecordingFailure)]


ORDINARY_CODE = {
    "os's functions in a class": """
        import os
        class Reaper:
            kill = os.kill
        Reaper().kill(os.getpid(), 0)
    """,
    "pickling and copying": """
        import copy, importlib.util, os, pickle
        for function in (os.kill, os._exit, os.putenv, os.execve):
            assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
        assert os.execve in os.supports_fd
        copy.deepcopy(importlib.util.find_spec("multiprocessing.pool"))
    """,
    "signatures and keywords": """
        import inspect, os, posix, subprocess
        assert inspect.signature(os.kill) == inspect.signature(posix.kill)
        assert "cwd" in inspect.signature(subprocess.Popen).parameters
        assert os.system(command="true") == subprocess.Popen(args=["true"]).wait() == 0
        os._exit(status=0)
    """,
    "mocks": """
        import os, subprocess
        from unittest import mock
        with mock.patch("os.kill", autospec=True) as kill:
            os.kill(1, 2)
        kill.assert_called_once_with(1, 2)
        with mock.patch("builtins.open") as opened:
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            subprocess.Popen(["cat"], stdin=subprocess.PIPE).kill()
        opened.assert_not_called()
    """,
    "reloading": """
        import ctypes, importlib, multiprocessing.pool, subprocess
        for module in (ctypes, multiprocessing.pool, subprocess):
            importlib.reload(module)
        assert subprocess.call(["true"]) == 0
    """,
    "a folder named like a hooked module": """
        import os, sys
        os.makedirs("empty/loky/process_executor")
        sys.path.insert(0, "empty")
        import loky.process_executor
    """,
    "another tool's import hook": """
        import sys
        class Finder:
            def find_spec(self, name, path, target=None):
                specs = (other.find_spec(name, path, target) for other in sys.meta_path if other is not self)
                return next(filter(None, specs), None)
        sys.meta_path.insert(0, Finder())
        import multiprocessing.pool
    """,
    "a class without a module": OPEN_CUDA + "class Config(dict): __module__ = None\nConfig().get(1)",
    "deep recursion": OPEN_CUDA + "import copy\nnest = []\nfor _ in range(5000): nest = [nest]\n"
    "try: copy.deepcopy(nest)\nexcept RecursionError: pass",
    "a profiler that passes events on": OPEN_CUDA
    + "import sys\nother = sys.getprofile() or (lambda *_: None)\n"
    + "def own(*event): other(*event)\n"
    + "sys.setprofile(own)\nfor _ in range(5000): abs(1)\nassert sys.getprofile() is own",
}


@pytest.mark.parametrize("name", ORDINARY_CODE)
def test_ordinary_code_works_and_leaves_no_fault(python, folder, name):
    python(ORDINARY_CODE[name])
    assert faults(folder) == []


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps the frames")
def test_tracebacks_are_as_without_the_probe(python):
    code = """
        import os, subprocess, traceback
        for call in (lambda: subprocess.run(["/no/program"]), lambda: os.putenv("=", ""), lambda: os.execv("", [])):
            try:
                call()
            except (OSError, ValueError):
                print(traceback.format_exc())
    """
    said = python(code)
    assert said.count("Traceback") == 3
    assert said == python(code, "-E")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="calls are not followed on Python 3.10")
def test_a_failure_in_following_calls_is_a_fault_and_no_error(python, folder):
    python("from placement_checks.observe.probe import stepping\nstepping._native_name = None\n" + OPEN_CUDA + "abs(1)")
    [fault] = faults(folder)
    assert "not callable" in fault


def test_an_alarm_reaches_a_job_that_waits_for_the_sampler(python, folder):
    said = python("""
        import os, signal, socket, threading
        def time_is_up(*_):
            raise TimeoutError
        def ring():
            connections.append(silent.accept())
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
        signal.signal(signal.SIGALRM, time_is_up)
        connections, silent = [], socket.socket(socket.AF_UNIX)
        silent.bind("run/sampler")
        silent.listen()
        threading.Thread(target=ring).start()
        try:
            os.kill(os.getpid(), signal.SIGCONT)
        except TimeoutError:
            print("time is up")
    """)
    assert (said, faults(folder)) == ("time is up\n", [])


@pytest.mark.parametrize(
    "part",
    [
        "observe.probe.installation",
        "observe.probe.work_probe",
        "observe.probe.secret_probe",
        "run.launch.script",
        "simulator.install",
    ],
)
def test_a_part_that_cannot_be_installed_spoils_the_run_and_not_the_job(python, folder, tmp_path, part):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("print('its own')")
    code = f"""
        import contextlib, importlib, io, site, sys
        sys.path.append({os.path.dirname(os.path.dirname(os.path.dirname(startup.__file__)))!r})
        importlib.import_module("placement_checks.{part}").install = None
        del sys.modules["placement_checks.startup"]
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            site.execsitecustomize()
        print("could not be set up" in complaint.getvalue())
    """
    said = python(code, "-S", PYTHONPATH=f"{startup.SITE_FOLDER}:{tmp_path / 'own'}")
    assert said == f"its own\n{part == 'simulator.install'}\n"
    assert faults(folder)


def test_a_python_that_starts_after_the_run_has_nothing_of_it(python, folder):
    code = """
        import atexit, ctypes, os, posix, sys
        print(os.kill is posix.kill, ctypes.CDLL.__init__.__module__, len(sys.meta_path), atexit._ncallbacks())
        print(sorted(os.listdir("/proc/self/fd")), [name for name in sys.modules if name.startswith("placement_")])
    """
    assert python(code) != python(code, "-E")
    folder.rename(folder.with_name("gone"))
    assert python(code) == python(code, "-E")


def test_a_process_that_outlives_the_run_is_left_alone_from_then_on(python):
    said = python("""
        import os, shutil, subprocess, time
        from placement_checks.startup import wrapping
        def childs_path():
            return subprocess.check_output(["/usr/bin/printenv", "PYTHONPATH"], env={"PYTHONPATH": "own"}, text=True)
        print(childs_path() == "own\\n")
        shutil.rmtree("run")
        while not wrapping.is_run_over():
            time.sleep(0.01)
        print(childs_path() == "own\\n")
        import multiprocessing.pool
        print(hasattr(multiprocessing.pool.Pool.__init__, "__wrapped__"))
    """)
    assert said.split() == ["False", "True", "False"]
