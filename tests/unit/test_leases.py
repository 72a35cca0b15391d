import os
import select
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks.errors import HarnessError
from placement_checks.run.machines import leases
from placement_checks.run.machines.leases import lease

REQUEST = """
import os, signal, sys
from placement_checks.run.machines.leases import lease

signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored if pytest runs in the background
count, candidates, user = int(sys.argv[1]), list(sys.argv[2]), int(sys.argv[3])
os.umask(0o077)
if user:
    os.setuid(user)
choose = lambda free: free[:count] if len(free) >= count else None
with lease(choose, candidates, on_wait=lambda: print("waiting")) as held:
    print("holding", "".join(held.uuids))
    sys.stdin.read()
"""

CONTENDER = """
import os, random, sys
from placement_checks.run.machines.leases import lease

rng = random.Random(sys.argv[1])
sys.stdin.read()
for _ in range(10):
    candidates = rng.sample("abc", rng.randint(1, 3))
    count = rng.randint(1, len(candidates))
    with lease(lambda free: free[:count] if len(free) >= count else None, candidates) as held:
        for uuid in held.uuids:
            os.mkdir(uuid)  # fails if another process holds it too
        os.sched_yield()
        for uuid in held.uuids:
            os.rmdir(uuid)
"""


class MustWait(Exception):
    pass


def take(count):
    return lambda free: free[:count] if len(free) >= count else None


def available(count, candidates, **options):
    """What a new request gets at once, or None."""

    def give_up():
        raise MustWait

    try:
        with lease(take(count), list(candidates), on_wait=give_up, **options) as held:
            return "".join(held.uuids)
    except MustWait:
        return None


def said(process):
    assert select.select([process.stdout], [], [], 60)[0], "the process said nothing"
    return process.stdout.readline().decode().strip()


def release(process):
    process.stdin.close()
    assert process.wait(60) == 0


def kill(process):
    process.kill()
    process.wait(60)


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    # Not tmp_path, which other users cannot enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        os.chmod(parent, 0o1777)
        monkeypatch.setenv("PLACEMENT_CHECKS_LOCKS", f"{parent}/locks")
        yield Path(parent, "locks")


@pytest.fixture
def spawn():
    processes = []

    def start(code, *arguments, **options):
        command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def ask(spawn):
    """Starts a request for `count` of the one-letter GPUs, and checks its first word."""

    def start(count, candidates, expected, user=0):
        process = spawn(REQUEST, count, candidates, user)
        assert said(process) == expected
        return process

    return start


def test_small_requests_run_side_by_side_and_the_next_waits_for_one(ask):
    ask(1, "ab", "holding a")
    second = ask(1, "ab", "holding b")
    third = ask(1, "ab", "waiting")

    release(second)

    assert said(third) == "holding b"


def test_a_large_request_is_not_overtaken_but_lets_disjoint_ones_pass(ask):
    first = ask(1, "ab", "holding a")
    large = ask(2, "ab", "waiting")
    later = ask(1, "ab", "waiting")
    assert available(1, "bc") == "c"

    release(first)
    assert said(large) == "holding ab"
    release(large)
    assert said(later) == "holding a"


def test_a_killed_holder_frees_its_lease(ask):
    holder = ask(1, "a", "holding a")
    waiter = ask(1, "a", "waiting")

    kill(holder)

    assert said(waiter) == "holding a"


def test_a_killed_waiter_frees_its_place(ask, folder):
    ask(1, "ab", "holding a")
    large = ask(2, "ab", "waiting")
    assert available(1, "b") is None

    kill(large)

    assert available(1, "b") == "b"
    assert not list(folder.glob("waiting-*"))


def test_ctrl_c_while_waiting_leaves_nothing(ask, folder):
    ask(1, "ab", "holding a")
    before = set(folder.iterdir())
    large = ask(2, "ab", "waiting")

    large.send_signal(signal.SIGINT)

    assert large.wait(60) == -signal.SIGINT
    assert set(folder.iterdir()) == before
    assert available(1, "b") == "b"


def test_a_child_with_the_descriptors_keeps_the_lease(spawn):
    with lease(take(1), ["a", "b"]) as held:
        child = spawn("import sys; sys.stdin.read()", pass_fds=held.descriptors)

    assert (available(1, "a"), available(1, "b")) == (None, "b")
    release(child)
    assert available(1, "a") == "a"


def test_other_children_do_not_keep_the_lease(spawn):
    with lease(take(1), ["a"]):
        assert said(spawn("print('up'); input()", close_fds=False)) == "up"

    assert available(1, "a") == "a"


def test_contenders_never_share_a_gpu_and_all_finish(spawn, tmp_path):
    contenders = [spawn(CONTENDER, seed, cwd=tmp_path) for seed in range(4)]
    for contender in contenders:
        contender.stdin.close()

    assert [contender.wait(60) for contender in contenders] == [0] * 4


@pytest.mark.skipif(
    os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] == "1",
    reason="needs root, to act as several users",
)
def test_users_with_strict_umasks_share_the_locks_and_the_queue(ask):
    holder = ask(1, "ab", "holding a", user=1001)
    large = ask(2, "ab", "waiting", user=1002)
    later = ask(2, "ab", "waiting", user=1003)

    kill(large)  # its ticket stays, as the folder is sticky
    release(holder)

    assert said(later) == "holding ab"


def test_a_strict_umask_does_not_shut_others_out(ask, folder):
    ask(1, "a", "holding a")

    assert stat.S_IMODE(folder.stat().st_mode) == 0o1777
    assert stat.S_IMODE((folder / "a.lock").stat().st_mode) == 0o666


def test_on_wait_is_called_once_however_long_the_wait():
    answers = iter([["a"], None, None, ["a"]])
    calls = []

    with lease(lambda free: next(answers), ["a"], on_wait=lambda: calls.append("wait")) as held:
        assert (held.uuids, calls) == (("a",), ["wait"])


def test_an_error_in_the_body_passes_through_and_leaks_no_descriptor():
    before = os.listdir("/proc/self/fd")

    with pytest.raises(FileNotFoundError), lease(take(1), ["a", "b"]):
        raise FileNotFoundError

    assert set(os.listdir("/proc/self/fd")) <= set(before)
    assert available(2, "ab") == "ab"


def test_a_request_that_can_never_be_met_fails_at_once():
    with pytest.raises(HarnessError, match=r"\(a, b\) would not suffice"):
        available(3, "aba")


def test_a_request_for_nothing_needs_no_folder(folder):
    assert available(0, "ab") == ""
    assert not folder.exists()


@pytest.mark.parametrize("chosen", [["z"], ["a", "a"]])
def test_choosing_what_is_not_free_is_refused(chosen):
    with pytest.raises(ValueError, match="distinct GPUs out of"), lease(lambda free: chosen, ["a"]):
        pass


def test_a_mig_id_with_slashes_can_be_leased():
    with lease(take(1), ["MIG-GPU-1/2/0"]):
        assert available(1, ["MIG-GPU-1/2/0", "MIG-GPU-1/3/0"]) == "MIG-GPU-1/3/0"


def test_the_argument_beats_the_variable_which_beats_the_default(monkeypatch, tmp_path):
    monkeypatch.setattr(leases, "DEFAULT_FOLDER", tmp_path / "default")
    with lease(take(1), ["a"]):
        assert available(1, "a", folder=tmp_path / "named" / "locks") == "a"
        monkeypatch.delenv("PLACEMENT_CHECKS_LOCKS")
        assert available(1, "a") == "a"

    assert (tmp_path / "default" / "a.lock").exists()


def test_the_default_folder_may_not_be_a_link_but_a_named_one_may(monkeypatch, folder, tmp_path):
    folder.symlink_to(tmp_path)
    assert available(1, "a") == "a"

    monkeypatch.delenv("PLACEMENT_CHECKS_LOCKS")
    monkeypatch.setattr(leases, "DEFAULT_FOLDER", folder)
    with pytest.raises(HarnessError, match="set PLACEMENT_CHECKS_LOCKS"):
        available(1, "a")


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path.with_name("target"))])
def test_a_stray_thing_is_ignored_as_a_ticket_and_reported_as_a_lock(folder, plant):
    folder.mkdir()
    plant(folder / "waiting-1-00")
    plant(folder / "b.lock")

    assert available(1, "a") == "a"
    with pytest.raises(HarnessError, match=r"b\.lock"):
        available(1, "b")
    assert not (folder / "target").exists()
