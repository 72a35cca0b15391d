"""Jobs that start no Ray are the same, watched or not. One that ends well is inconclusive, so `watch` exits with 3."""

import os
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.processes import command_of, signal_each
from tests.waiting import wait_for

PYTHON = sys.executable
WARNINGS = ["SIGUSR1", "SIGUSR2", "SIGHUP", "SIGXCPU", "SIGALRM", "SIGQUIT", "SIGCONT", "SIGRTMIN"]


def just(command, launcher=(), **options):
    def use(twin):
        twin.start(command, launcher, **options)
        return twin.trace()

    return use


def in_shell(line):
    """A launcher: `"$@"` in the line stands for the job, with or without `watch`."""
    return ["bash", "-c", line, "bash"]


@pytest.mark.parametrize(
    "line",
    [
        'exec "$@"',
        'umask 027; ulimit -n 300; exec 7</dev/null; exec nice -n 3 nohup "$@" <(echo rate=1) "" "a b" 2>&1',
        '"$@" <&- & wait $!',
        'exec "$@" >&- 2>&-',
    ],
    ids=["plain", "nohup", "background", "closed"],
)
def test_a_job_inherits_the_same(both, line):
    def block():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    plain, watched = both(just([PYTHON, "./surroundings.py"], in_shell(line), preexec_fn=block))
    assert "facts.json" in plain.files
    assert watched == plain
    assert (plain.status, watched.status) == (0, 3)


def test_a_jobs_variables_are_the_same_but_for_the_probes(both, environment):
    given = {"RAY_ADDRESS": "127.0.0.1:9", "RAY_AUTH_TOKEN": "t", "NCCL_SOCKET_IFNAME": "ib0", "LANG": "C"}
    traces = both(just(["env", "-0"]), {**environment, **given, "RAY_TMPDIR": "/big", "TMPDIR": "/tmp"})
    plain, watched = (dict(entry.split("=", 1) for entry in trace.output.split("\0")[:-1]) for trace in traces)
    changed = {name for name in plain | watched if plain.get(name) != watched.get(name)}
    ours = {name for name in changed if name.startswith("PLACEMENT_CHECKS_")}
    assert changed - ours <= {"LD_LIBRARY_PATH"}  # which is the simulator's
    assert ours


def test_a_shell_launcher_keeps_its_status_and_what_it_leaves_running(both):
    def use(twin):
        twin.start(["./launcher.sh", "rate=1"])
        trace = twin.trace(survivors=2)
        (twin.folder / "gate").write_text("")
        wait_for(lambda: len(twin.processes()) == 1)
        return trace, twin.files()

    (plain, plain_later), (watched, watched_later) = both(use)
    assert (plain.output, plain.survivors, plain.status) == ("CONFIG: RATE=1\n", ["python", "sleep"], 99)
    assert plain_later["upload.log"] == "evaluated\nuploaded\n"
    assert (watched, watched.status, watched_later) == (plain, 99, plain_later)
    [note] = (note for note in watched.result["notes"] if note.startswith("Left running"))
    assert "python (PID" in note
    assert "sleep (PID" in note


@pytest.mark.parametrize(
    ("line", "plain_status", "watched_status"),
    [("exit 1", 1, 1), ("exit 3", 3, 1), ("exit 42", 42, 42), ("kill -KILL $$", -9, -9), ("kill -SEGV $$", -11, -11)],
)
def test_a_failed_jobs_status_is_passed_on_unless_it_would_pass_for_another_verdict(
    both, line, plain_status, watched_status
):
    plain, watched = both(just(["sh", "-c", f"ulimit -c 0; {line}"]))
    assert (plain.status, watched.status, watched.result["verdict"]) == (plain_status, watched_status, "fail")


def test_a_failure_is_seen_although_the_caller_ignores_sigchld(watched):
    twin = watched()
    twin.start(["sh", "-c", "exit 42"], preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert twin.trace().status == 42


def to_process(twin, number):
    twin.process.send_signal(number)


def to_group(twin, number):
    os.killpg(twin.process.pid, number)


def to_every_process(twin, number):
    """As Slurm and systemd do, by the job's cgroup."""
    signal_each(twin.processes(), number)


def to_namesakes(twin, number):
    """As by the name of the script's file in their command lines."""
    signal_each([process for process in twin.processes() if "signalled.py" in command_of(process)], number)


def to_children_and_process(twin, number):
    signal_each(psutil.Process(twin.process.pid).children(), number)
    to_process(twin, number)


@pytest.mark.parametrize("send", [to_process, to_group, to_every_process, to_namesakes, to_children_and_process])
def test_each_of_a_batch_systems_signals_comes_once_and_ends_nothing(both, send):
    def use(twin):
        twin.start([PYTHON, "signalled.py", *WARNINGS])
        twin.reach("up")
        for count, name in enumerate(WARNINGS, start=1):
            send(twin, signal.Signals[name])
            twin.reach("signals", lines=count)
        to_process(twin, signal.SIGUSR1)  # it comes after any that would be passed on a second time
        twin.reach("signals", lines=len(WARNINGS) + 1)
        twin.touch("go")
        return twin.trace()

    plain, watched = both(use)
    assert plain.files["signals"].split() == [*WARNINGS, "SIGUSR1"]
    assert watched == plain
    assert watched.result["message"] == "The script never started Ray."


@pytest.mark.parametrize("send", [to_process, to_group, to_every_process])
def test_a_job_that_handles_sigterm_takes_its_time_and_is_not_green(both, send):
    def use(twin):
        twin.start([PYTHON, "signalled.py", "SIGTERM", "SIGINT", "SIGUSR1"])
        twin.reach("up")
        for count, number in enumerate([signal.SIGTERM, signal.SIGINT], start=1):
            send(twin, number)
            twin.reach("signals", lines=count)
        to_process(twin, signal.SIGUSR1)
        twin.reach("signals", lines=3)
        if twin.is_watched:  # in case all is killed next
            wait_for(lambda: list(twin.out.glob("*/evidence.json")))
        twin.touch("go")
        return twin.trace()

    plain, watched = both(use)
    assert watched == plain
    assert (plain.status, watched.status, watched.result["message"]) == (0, 4, "The run was interrupted.")


@pytest.mark.parametrize(
    ("send", "number"),
    [(to_process, signal.SIGTERM), (to_group, signal.SIGHUP), (to_process, signal.SIGKILL), (to_group, signal.SIGKILL)],
)
def test_a_signal_that_ends_the_job_ends_watch_too_and_leaves_the_evidence(both, send, number):
    def use(twin):
        twin.start([PYTHON, "signalled.py", "SIGINT"])
        twin.reach("up")
        send(twin, number)
        return twin.trace(), len(list(twin.out.glob("*/evidence.json")))

    (plain, _), (watched, saved) = both(use)
    assert (watched, watched.status, saved) == (plain, -number, 1)


def test_a_launcher_that_signals_its_own_group_is_not_interrupted(both):
    plain, watched = both(just(["bash", "-c", "trap '' TERM; kill 0; echo done"]))
    assert (watched, watched.status) == (plain, 3)


def test_a_job_in_a_group_of_its_own_still_gets_the_groups_signals(both):
    def use(twin):
        twin.start(["timeout", "600", PYTHON, "signalled.py"])
        twin.reach("up")
        to_group(twin, signal.SIGTERM)
        return twin.trace()

    plain, watched = both(use)
    assert (watched, watched.status) == (plain, plain.status)


def test_the_other_end_of_a_pipe_notices_when_the_job_closes_it(watched):
    twin, (ready, tell) = watched(), os.pipe()
    twin.start(["bash", "-c", f"echo ready >&{tell}; exec {PYTHON} signalled.py {tell}>&-"], pass_fds=[tell])
    os.close(tell)
    with open(ready) as pipe:
        assert pipe.read() == "ready\n"
    assert twin.process.poll() is None


@pytest.mark.torch
def test_torchrun_hands_sigterm_to_its_ranks(both):
    def use(twin):
        launch = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
        twin.environment["GLOO_SOCKET_IFNAME"] = "lo"
        twin.start([*launch, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "ranks.py"])
        twin.reach("up0")
        twin.reach("up1")
        to_process(twin, signal.SIGTERM)
        return twin.trace()

    plain, watched = both(use)
    assert plain.files == {"up0": "", "up1": "", "checkpoint0": "3", "checkpoint1": "3"}
    assert (watched.files, watched.output, watched.survivors) == (plain.files, plain.output, [])  # its log has times
    assert (plain.status, watched.status) == (1, 4)


def test_hydra_writes_the_same_folders_and_logs(both):
    pytest.importorskip("hydra")
    plain, watched = both(just([PYTHON, "hydra_app.py", "--multirun", "rate=1,2"]))
    assert plain.files["sweep/1/model.txt"] == "2 HERE/work"
    assert watched == plain


class Terminal:
    """An interactive shell on a terminal, with job control."""

    def __init__(self, twin):
        pexpect = pytest.importorskip("pexpect")
        environment = {**twin.environment, "PS1": "PROMPT ", "TERM": "dumb", "HISTFILE": ""}
        options = {"env": environment, "cwd": twin.folder, "encoding": "utf-8", "timeout": 120, "echo": False}
        self.shell = pexpect.spawn("bash", ["--norc", "--noediting", "-i"], **options)
        self._twin = twin
        self.shell.expect("PROMPT ")

    def run(self, *command):
        self.shell.sendline(shlex.join([*self._twin.watch, *command]))

    def status(self):
        self.shell.expect("PROMPT ")
        self.shell.sendline("echo status=$?")
        self.shell.expect(r"status=(\d+)\s+PROMPT ")
        return int(self.shell.match[1])


@pytest.mark.parametrize("launcher", [(), ("timeout", "600")], ids=["plain", "in a group of its own"])
def test_a_debugger_has_the_terminal(both, launcher):
    def use(twin):
        terminal = Terminal(twin)
        terminal.run(*launcher, PYTHON, "debugged.py")
        for prompt, answer in [("Password: ", "sesame"), ("(Pdb) ", "answer += 1"), ("(Pdb) ", "continue")]:
            terminal.shell.expect_exact(prompt)
            terminal.shell.sendline(answer)
        return terminal.status(), twin.files()

    assert both(use) == [(0, {"answer": "sesame 42 True"}), (3, {"answer": "sesame 42 True"})]


def the_job(twin):
    [job] = (each for each in twin.processes() if command_of(each)[1:2] == ["signalled.py"])
    return job


@pytest.mark.parametrize("launcher", [(), ("timeout", "600")], ids=["plain", "in a group of its own"])
def test_ctrl_z_stops_the_job_and_fg_brings_it_back(both, launcher):
    def use(twin):
        def has_terminal():
            return os.tcgetpgrp(terminal.shell.child_fd) == os.getpgid(job.pid)

        terminal = Terminal(twin)
        terminal.run(*launcher, PYTHON, "signalled.py")
        twin.reach("up")
        job, seen = the_job(twin), []
        for _ in range(2):
            wait_for(lambda: has_terminal() and job.status() != psutil.STATUS_STOPPED)
            terminal.shell.sendcontrol("z")
            seen += [terminal.status(), job.status()]
            terminal.shell.sendline("fg")
        twin.touch("go")
        terminal.shell.expect("finished")
        return seen

    assert both(use) == [[148, psutil.STATUS_STOPPED] * 2] * 2


def test_each_key_of_a_terminal_is_one_signal(both):
    def use(twin):
        terminal = Terminal(twin)
        terminal.run(PYTHON, "signalled.py", "SIGINT", "SIGQUIT", "SIGTSTP")
        twin.reach("up")
        for count, key in enumerate("cz\\c", start=1):
            terminal.shell.sendcontrol(key)
            twin.reach("signals", lines=count)
        twin.touch("go")
        terminal.shell.expect("finished")
        terminal.status()
        return twin.files()["signals"].split()

    assert both(use) == [["SIGINT", "SIGTSTP", "SIGQUIT", "SIGINT"]] * 2


def test_a_group_that_was_stopped_goes_on_when_its_leader_is_continued(both):
    def use(twin):
        twin.start([PYTHON, "signalled.py", "SIGUSR1"])
        twin.reach("up")
        to_group(twin, signal.SIGSTOP)
        wait_for(lambda: the_job(twin).status() == psutil.STATUS_STOPPED)
        to_process(twin, signal.SIGCONT)
        to_process(twin, signal.SIGUSR1)
        twin.reach("signals", lines=1)
        twin.touch("go")
        return twin.trace()

    plain, watched = both(use)
    assert watched == plain


def test_a_launcher_without_a_first_line_runs(both):
    def use(twin):
        (twin.folder / "bare").write_text("echo ran $1\n")
        (twin.folder / "bare").chmod(0o755)
        return just(["./bare", "well"], in_shell('"$@"'))(twin).output

    assert both(use) == ["ran well\n"] * 2


def test_a_job_runs_although_its_cluster_cannot_be_observed(watched):
    """Something answers at the address, and the process that is to join it dies."""
    twin = watched()
    with socket.create_server(("127.0.0.1", 0)) as head:
        twin.environment["RAY_ADDRESS"] = f"127.0.0.1:{head.getsockname()[1]}"
        twin.start(["sh", "-c", "echo ran; exit 7"])
        wait_for(lambda: [each for each in twin.processes() if "launch.companion" in str(command_of(each))])[0].kill()
        trace = twin.trace()
    assert (trace.output, trace.status, trace.result["verdict"]) == ("ran\n", 7, "error")
    assert "the script runs unobserved" in trace.error


def test_a_job_outlives_a_python_that_watched_it_and_gave_up(watched):
    twin = watched()
    code = (
        "import signal, sys, placement_checks as pc; signal.signal(signal.SIGTERM, lambda *_: sys.exit(9));"
        f"pc.watch([sys.executable, 'signalled.py', 'SIGTERM'], out={str(twin.out)!r})"
    )
    twin.watch = []
    twin.start([PYTHON, "-c", code])
    twin.reach("up")
    job = the_job(twin)
    to_group(twin, signal.SIGTERM)
    assert twin.process.wait(60) == 9
    assert job.is_running()
    twin.touch("go")
    assert twin.trace().files["signals"] == "SIGTERM\n"
    assert (next(twin.out.iterdir()) / "ray.log").read_text() == "finished\n"


def test_ctrl_c_ends_a_shells_loop(both):
    def use(twin):
        terminal = Terminal(twin)
        job = shlex.join([*twin.watch, PYTHON, "signalled.py"])
        terminal.shell.sendline(f"for n in 1 2; do echo $n >> rounds; {job}; done")
        twin.reach("up")
        terminal.shell.sendcontrol("c")
        return terminal.status(), twin.files()["rounds"]

    assert both(use) == [(130, "1\n")] * 2


@pytest.mark.parametrize(("victim", "status"), [("run.keeper", 4), ("observe.sampler", 3), ("witness.py", 3)])
def test_the_job_runs_on_when_one_of_our_processes_is_killed(watched, victim, status):
    twin = watched()
    twin.start([PYTHON, "signalled.py", "SIGUSR1"])
    twin.reach("up")
    ours = [each for each in twin.processes() if victim in " ".join(command_of(each))]
    oldest = min(ours, key=lambda each: each.pid)  # the keeper forks to save
    oldest.kill()
    to_process(twin, signal.SIGUSR1)
    twin.reach("signals", lines=1)
    twin.touch("go")
    trace = twin.trace()
    assert (trace.output, trace.status) == ("finished\n", status)


def test_two_jobs_share_a_machine_as_they_would_unwatched(watched):
    twins = [watched(name=name) for name in ("one", "other")]
    for twin in twins:
        twin.start([PYTHON, "signalled.py"])
        twin.reach("up")
    assert [twin.process.poll() for twin in twins] == [None, None]


def test_a_timeout_interrupts_the_job_and_spares_its_daemons(watched):
    twin = watched("--timeout", "3s")
    twin.start(["sh", "-c", "setsid sleep 600 & tail -f /dev/null & python signalled.py"])
    trace = twin.trace(survivors=1)
    assert (trace.survivors, trace.status) == (["sleep"], 3)
    assert "KeyboardInterrupt" in trace.error


def test_a_survivor_keeps_the_machine_that_was_simulated_for_it(watched):
    twin = watched("--gpus", "simulated")
    twin.start(["./launcher.sh"])
    twin.trace(survivors=2)
    (twin.folder / "gate").write_text("")
    wait_for(lambda: len(twin.processes()) == 1)
    assert twin.files()["upload.log"] == "evaluated\nuploaded\n"


def test_what_outlives_a_script_that_python_watches_can_still_print(watched):
    twin = watched()
    script = "mkfifo gate; (read line < gate; echo late; touch uploaded) &"
    code = f"import placement_checks as pc; pc.watch(['sh', '-c', {script!r}], out={str(twin.out)!r})"
    subprocess.run([PYTHON, "-c", code], env=twin.environment, cwd=twin.folder, check=True, timeout=120)
    (twin.folder / "gate").write_text("go\n")
    wait_for(lambda: not twin.processes())
    assert "uploaded" in twin.files()
