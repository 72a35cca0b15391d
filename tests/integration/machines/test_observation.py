"""The real probe and sampler on real processes, without Ray."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from placement_checks import startup
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import HostAdded, SamplerStarted, Stop
from placement_checks.observe.journal.journal import DRIVER, WORKER_VARIABLE, Journal, now
from placement_checks.observe.journal.sample_requests import wake
from placement_checks.startup import programs
from tests.waiting import wait_for

PRELUDE = """
import ctypes, os, signal, subprocess, sys, time
PYTHON = sys.executable

def use(ordinal=0):
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == 0 == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), ordinal)

def await_event(tag):
    while f'"event": "{tag}"' not in open(os.environ["PLACEMENT_CHECKS_RUN"] + "/journal.jsonl").read():
        time.sleep(0.02)
"""


@pytest.fixture
def watch(install_machine, tmp_path):
    """Runs code under the probe, and gives its output and the evidence. It may import the prelude as `tools`."""
    folder = Path(tempfile.mkdtemp())  # short enough for a socket

    def watch(code, **quirks):
        machine, journal, began = install_machine(**quirks), Journal(folder), now()
        uuids = tuple(machine.uuids)
        cards = Inventory(
            "1", tuple(InstalledCard(uuid, "card", None, i) for i, uuid in enumerate(uuids)), uuids, uuids
        )
        journal.create()
        journal.write(HostAdded(described=Host("h", cards, uuids).as_json(), tags=[None], simulated=True))
        (tmp_path / "tools.py").write_text(PRELUDE)
        (tmp_path / "job.py").write_text("from tools import *\n" + textwrap.dedent(code))
        probed = os.environ | {startup.PROBE_VARIABLE: str(folder), WORKER_VARIABLE: DRIVER}
        with subprocess.Popen(programs.main_of("placement_checks.observe.sampler.sampler", folder)):
            try:
                wait_for(lambda: any(isinstance(event, SamplerStarted) for event in journal.read_new()))
                job = subprocess.run(
                    [sys.executable, "job.py"], cwd=tmp_path, env=probed, capture_output=True, text=True, timeout=120
                )
            finally:
                journal.write(Stop())
                wake(folder, os.environ)
        assert (job.returncode, job.stderr) == (0, "")
        heading = Evidence(scenario=Subject(name="s", path="s"), gpus="real", outcome=Outcome(kind="finished"))
        return job.stdout, assemble(heading, Journal(folder).read_new(), began=began, ended=now())

    yield watch
    shutil.rmtree(folder)


def kinds(evidence):
    """But for a sampler that a loaded machine has held up."""
    return [gap.kind for gap in evidence.gaps if gap.kind != "nvml"]


def test_a_child_with_a_path_of_its_own_is_observed_and_imports_what_it_would(watch, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/sitecustomize.py").write_text("IS_OWN = True")
    (tmp_path / "child.py").write_text(
        "import sitecustomize, sys, tools\ntools.use(1)\n"
        f"path = [it for it in sys.path if it.startswith({str(tmp_path)!r})]\n"
        "print(sitecustomize.IS_OWN, path, flush=True)\n"
    )
    output, evidence = watch("""
        import multiprocessing

        if __name__ == "__main__":
            child, own = [PYTHON, "child.py"], {**os.environ, "PYTHONPATH": "src:"}
            subprocess.run(child, env=own)
            subprocess.run(child, env={b"PYTHONPATH": b"src:"})
            subprocess.run(child, env={**own, "PYTHONPATH": "src::" + os.environ["PYTHONPATH"].split(":")[0]})
            subprocess.run(f"true; {PYTHON} child.py", shell=True, env=own)
            os.waitpid(os.posix_spawn(PYTHON, child, own), 0)
            os.spawnve(os.P_WAIT, PYTHON, child, own)
            os.environ["PYTHONPATH"] = "src:"
            assert os.environ["PYTHONPATH"] == "src:"
            os.system(" ".join(child))
            os.spawnv(os.P_WAIT, PYTHON, child)
            del os.environ["PYTHONPATH"]
            spawned = multiprocessing.get_context("spawn").Process(target=use, args=(1,))
            spawned.start()
            spawned.join()
    """)
    unwatched = [str(tmp_path), str(tmp_path / "src"), str(tmp_path)]
    assert output.splitlines() == [f"True {unwatched}"] * 8
    assert [context.device for context in evidence.contexts] == [evidence.devices[1].id] * 9
    assert kinds(evidence) == []


def test_each_python_without_the_probe_is_a_doubt_and_no_other_program_is(watch, tmp_path):
    (tmp_path / "hidden.sh").write_text('"$1" -E -c "import tools; tools.await_event(\'unprobed\')"\n')
    _, evidence = watch("""
        subprocess.run(["sh", "hidden.sh", PYTHON])  # only the sampler can find this one
        subprocess.run([PYTHON, "-I", "-c", ""])
        subprocess.run([PYTHON, "-c", ""], env={})
        os.system(f"cd . && PYTHONPATH=src {PYTHON} -c ''")
        os.spawnv(os.P_WAIT, PYTHON, [PYTHON, "-S", "-c", ""])
        subprocess.run("sleep 1; echo python -E > /dev/null", shell=True, env={})
    """)
    assert kinds(evidence) == ["unobserved"] * 5


def test_one_row_of_an_mps_server_may_stand_for_a_child_without_the_probe(watch):
    _, evidence = watch(
        """
        use()
        unprobed = {name: value for name, value in os.environ.items() if name != "PLACEMENT_CHECKS_RUN"}
        await_event("row")
        subprocess.run([PYTHON, "-c", "import tools; tools.use()"], env=unprobed)
        """,
        mps="server",
    )
    assert kinds(evidence) == ["unobserved", "shared_row"]


def test_a_brief_renderer_is_seen_on_request_and_a_display_stays_a_bystander(watch):
    _, evidence = watch(
        """
        from placement_checks.observe.probe import probe
        from placement_checks.simulator.graphics import GraphicsContext

        use(0)
        renderers = [GraphicsContext(0), GraphicsContext(1)]
        probe.current.sample()
        renderers[1].close()
        """,
        graphics_pids=(os.getpid(),),
        thread_ids=True,
    )
    origins, numbers = {it.id: it.origin for it in evidence.processes}, {it.id: it.index for it in evidence.devices}
    assert sorted((origins[it.process], numbers[it.device], it.graphics) for it in evidence.contexts) == [
        ("before", 0, True),
        ("before", 1, True),
        ("run", 0, False),
        ("run", 1, True),
    ]


@pytest.mark.parametrize(
    "mishap",
    [
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        files = []
        try:
            while True:
                files.append(open(os.devnull))
        except OSError:
            if (child := os.fork()) == 0:
                time.sleep(100)
            os.kill(child, signal.SIGKILL)
            os.wait()
        files.clear()
        """,
        """
        from placement_checks.gpu import libcuda
        libcuda.read_passively = lambda: 1 / 0
        os.kill(os.getpid(), signal.SIGCONT)
        """,
        """
        open("json.py", "w").write("raise RuntimeError")
        subprocess.run([PYTHON, "-c", ""], env={**os.environ, "PYTHONPATH": "."}, check=True)
        """,
    ],
    ids=["no descriptors", "a failing reading", "a probe that cannot start"],
)
def test_a_failure_to_record_is_a_doubt_and_leaves_the_job_alone(watch, mishap):
    output, evidence = watch(textwrap.dedent(mishap) + "print('finished')")
    assert (output, set(kinds(evidence))) == ("finished\n", {"unrecorded"})


def test_only_a_death_that_nobody_asked_for_is_a_doubt(watch):
    output, evidence = watch("""
        def child(ending):
            code = f"import ctypes, os; ctypes.CDLL('libcuda.so.1').cuInit(0); print(flush=True); {ending}"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
            started = subprocess.Popen([PYTHON, "-c", code], env=os.environ | {"CUDA_VISIBLE_DEVICES": "1"}, **pipes)
            started.stdout.readline()
            return started

        children = [child(it) for it in ("ctypes.CDLL(None)._exit(1)", "", "os._exit(1)", "input()", "input()")]
        children[3].kill()
        os.killpg(children[4].pid, signal.SIGTERM)
        for each in children:
            each.wait()
        print(children[0].pid)
    """)
    gaps = [(gap.kind, gap.process.split("/")[1], gap.device) for gap in evidence.gaps if gap.kind != "nvml"]
    assert gaps == [("sudden_end", output.strip(), evidence.devices[1].id)]
