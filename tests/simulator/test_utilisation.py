"""Utilisation through real pynvml. CUDA's first device is NVML's card 1."""

import time

import pytest

from placement_checks.simulator import activity, utilisation
from placement_checks.simulator.activity import Owner, Span, now
from placement_checks.simulator.machine import Card, Machine
from placement_checks.simulator.quirks import ABSURD_PERCENT, HOST_PID_OFFSET, MPS_SERVER_PID, Quirks
from tests.waiting import wait_for

NOT_FOUND, NOT_SUPPORTED = "NVMLError_NotFound", "NVMLError_NotSupported"


@pytest.fixture
def observer(start):
    return start()


@pytest.fixture
def busy(start):
    """Starts a process that stays busy, and returns once it is."""

    def busy(percent):
        user = start()
        user("kernels.run(0)")
        user(f"threading.Thread(target=kernels.run, args=[600, {percent}]).start()")
        wait_for(lambda: user("os.getpid() in percents(1)") is True)
        return user

    return busy


def test_a_context_alone_is_idle(start):
    user = start()
    assert user("retain(0), card_percent(1)") == (0, 0)
    assert user("percents(1)") == NOT_FOUND


def test_the_size_query_says_100_even_when_idle(observer):
    query = "pynvml._nvmlGetFunctionPointer('nvmlDeviceGetProcessUtilization')"
    question = (
        f"(card := handle(1)) and {query}(card, None, byref(count := c_uint()), ctypes.c_ulonglong()), count.value"
    )
    assert observer(question) == (7, 100)


def test_work_shows_while_it_runs_at_its_level_on_its_card(observer, busy):
    first, second = busy(30), busy(50)
    since = now()
    wait_for(lambda: observer("card_percent(1)") == 80)
    assert observer(f"percents(1, {since})") == {first.pid: 30, second.pid: 50}
    assert (observer("card_percent(0)"), observer("percents(0)")) == (0, NOT_FOUND)
    stamp = observer("pynvml.nvmlDeviceGetProcessUtilization(handle(1), 0)[0].timeStamp")
    assert since < stamp <= now()


def test_the_shortest_work_shows_until_it_has_been_seen(start, observer):
    user = start()
    user("kernels.run(1e-6)")
    assert observer("percents(1)") == {user.pid: 1}
    assert observer(f"percents(1, {now()})") == NOT_FOUND


def test_a_killed_process_stops_being_busy_and_its_past_stays(observer, busy):
    user = busy(100)
    wait_for(lambda: observer("card_percent(1)") == 100)
    user.kill()
    assert observer(f"percents(1, {now()})") == NOT_FOUND
    assert list(observer("percents(1)")) == [user.pid]


def test_a_fork_does_not_keep_its_dead_parent_busy(observer, busy):
    user = busy(100)
    user("os.fork() or (sys.stdin.read(), os._exit(0))")
    user.kill()
    wait_for(lambda: observer("card_percent(1)") == 0)


def test_processes_that_ask_for_too_much_take_turns(start, observer, busy):
    first, second = busy(100), busy(100)
    assert observer(f"percents(1, {now()})") == {first.pid: 50, second.pid: 50}
    wait_for(lambda: observer("card_percent(1)") == 100)
    assert start()("-time.time() + (kernels.run(0.2, 50) or time.time())") >= 0.5


def test_only_work_at_the_same_time_is_shared():
    one, two = Owner(1, 1), Owner(2, 2)
    work = [Span(one, 0, 20, 100), Span(two, 10, 30, 100), Span(two, 50, 60, 40)]
    assert activity.shares(work) == {one: 15, two: 19}


def test_a_log_keeps_its_latest_spans_and_is_removed_when_old(tmp_path, monkeypatch):
    clock = [10**15]
    monkeypatch.setattr(activity, "time_ns", lambda: clock[0] * 1000)
    log = activity.Log(tmp_path, "GPU-a", 1)
    for _ in range(5000):
        with log, log:
            clock[0] += 499
        clock[0] += 1501
    work = activity.spans(tmp_path, "GPU-a", clock[0] - activity.SECOND, clock[0])
    assert list(activity.shares(work).values()) == [activity.SECOND / 4]
    log.close()
    assert activity.spans(tmp_path, "GPU-a", 0, clock[0])
    clock[0] += activity.KEPT
    activity.spans(tmp_path, "GPU-a", 0, clock[0])
    assert list(tmp_path.iterdir()) == []


def test_kernels_go_to_the_device_with_the_context(start):
    user = start()
    assert user("retain(1) or kernels.run(0.001) or list(percents(0)), rows(1)") == ([user.pid], [])
    assert user("kernels.run(0.001, ordinal=0) or list(percents(1))") == [user.pid]
    assert user("kernels.run(1, 101)") == "ValueError"


def test_mig_has_neither_figure(tmp_path, start):
    user = start(on=Machine.create(tmp_path / "mig", [Card("A100", 2**35, 2**20, mig=(2**33,))]))
    instance = "pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle(0), 0)"
    for device in ("handle(0)", instance):
        assert user(f"pynvml.nvmlDeviceGetUtilizationRates({device})") == NOT_SUPPORTED
        assert user(f"pynvml.nvmlDeviceGetProcessUtilization({device}, 0)") == NOT_SUPPORTED


def test_quirks_change_the_figures(machine, observer, busy):
    first, second = busy(30), busy(50)
    since = now()
    wait_for(lambda: observer("card_percent(1)") == 80)
    for quirks, by_process, of_card in [
        (Quirks(host_pids=True), {first.pid + HOST_PID_OFFSET: 30, second.pid + HOST_PID_OFFSET: 50}, 80),
        (Quirks(host_pid_samples=True), {first.pid + HOST_PID_OFFSET: 30, second.pid + HOST_PID_OFFSET: 50}, 80),
        (Quirks(mps="clients"), {MPS_SERVER_PID: 80}, 80),
        (Quirks(mps="server"), {MPS_SERVER_PID: 80}, 80),
        (Quirks(process_utilisation_unsupported=True), NOT_SUPPORTED, 80),
        (Quirks(no_process_samples=True), NOT_FOUND, 80),
        (Quirks(absurd_utilisation=True), {first.pid: ABSURD_PERCENT, second.pid: ABSURD_PERCENT}, 80),
        (Quirks(card_utilisation_unsupported=True), {first.pid: 30, second.pid: 50}, NOT_SUPPORTED),
    ]:
        machine.set_quirks(quirks)
        assert (observer(f"percents(1, {since})"), observer("card_percent(1)")) == (by_process, of_card), quirks


def test_rows_can_carry_the_id_of_the_thread_that_started_cuda(machine, start):
    machine.set_quirks(Quirks(thread_ids=True))
    user = start()
    thread = user("(t := threading.Thread(target=kernels.run, args=[0.001])).start() or t.join() or t.native_id")
    assert user("list(percents(1))") == [thread]


def test_with_one_process_a_sample_light_work_often_has_no_row(machine, monkeypatch):
    clock = [10**15]
    monkeypatch.setattr(activity, "time_ns", lambda: clock[0] * 1000)
    machine.set_quirks(Quirks(one_process_a_sample=True))
    card = machine.whole_cards[0]
    log = activity.Log(machine.activity_folder, card.uuid, 1)
    percents = []
    for _ in range(300):
        since = clock[0]
        for _ in range(12):
            with log:
                clock[0] += 8333
            clock[0] += 33334
        percents.append(sum(row.percent for row in utilisation.of_processes(machine, card, since)))
        assert utilisation.of_card(machine, card) == 20
    assert percents.count(0) / len(percents) == pytest.approx(0.8**3, abs=0.1)
    assert set(percents) <= {0, 7, 13, 20}


def test_a_slow_driver_has_news_only_at_each_whole_second(machine, observer, busy):
    machine.set_quirks(Quirks(slow_utilisation=True))
    user = busy(40)
    since, answers = now(), []
    while len([answer for answer in answers if answer != NOT_FOUND]) < 2:
        answers.append(
            observer(f"[(r.timeStamp, r.smUtil) for r in pynvml.nvmlDeviceGetProcessUtilization(handle(1), {since})]")
        )
        since = since if answers[-1] == NOT_FOUND else answers[-1][0][0]
        time.sleep(0.05)
    assert NOT_FOUND in answers
    assert (since % activity.SECOND, answers[-1][0][1], user("card_percent(1)")) == (0, 40, 40)
