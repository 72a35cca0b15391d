import select

import pytest

from placement_checks.simulator.quirks import HOST_PID_OFFSET, MPS_SERVER_PID, Quirks

CONTEXT = 256 * 2**20
DAEMON = 28 * 2**20


@pytest.fixture
def user(start):
    """Has a context on NVML's card 1, made on a side thread."""
    user = start()
    user.thread = user(
        "(thread := threading.Thread(target=retain, args=[0])).start() or thread.join() or thread.native_id"
    )
    return user


def test_rows_change_under_a_running_observer(machine, start, user):
    observer = start()
    row = (user.pid, CONTEXT)
    for quirks, question, answer in [
        (Quirks(host_pids=True), "rows(1)", [(user.pid + HOST_PID_OFFSET, CONTEXT)]),
        (Quirks(host_pids=True, host_pid_offset=observer.pid - user.pid), "rows(1)", [(observer.pid, CONTEXT)]),
        (Quirks(thread_ids=True), "rows(1)", [(user.thread, CONTEXT)]),
        (Quirks(no_memory_figure=True), "rows(1)", [(user.pid, None)]),
        (Quirks(zero_rows=True), "rows(0), rows(1)", ([(user.pid, 0)], [row])),
        (Quirks(duplicate_rows=True), "rows(1)", [row, row]),
        (Quirks(graphics_pids=(7,)), "rows(0, 'Graphics'), rows(0)", ([(7, DAEMON)], [])),
        (Quirks(compute_also_graphics=True), "rows(1, 'Graphics'), rows(1)", ([row], [row])),
        (Quirks(mps="clients"), "rows(1), rows(1, 'MPSCompute')", ([(MPS_SERVER_PID, DAEMON)], [row])),
        (Quirks(mps="server"), "rows(1), rows(1, 'MPSCompute')", ([(MPS_SERVER_PID, DAEMON + CONTEXT)], [])),
        (Quirks(process_query_unsupported=True), "rows(1)", "NVMLError_NotSupported"),
        (Quirks(no_permission=(1,)), "rows(1)", "NVMLError_NoPermission"),
        (Quirks(no_permission=(0,)), "rows(1), pynvml.nvmlDeviceGetCount()", ([row], 2)),
        (Quirks(lost=(1,)), "rows(1)", "NVMLError_GpuIsLost"),
        (Quirks(lost=(0,)), "rows(1)", [row]),
        (Quirks(lost=(0,)), f"pynvml.nvmlDeviceGetHandleByUUID({machine.uuids[1]!r})", "NVMLError_GpuIsLost"),
        (Quirks(driver_mismatch=True), "pynvml.nvmlInit()", "NVMLError_LibRmVersionMismatch"),
        (Quirks(driver_mismatch=True), "cuda().cuInit(0)", 803),
        (Quirks(), "rows(1), rows(1, 'Graphics'), rows(1, 'MPSCompute')", ([row], [], [])),
    ]:
        machine.set_quirks(quirks)
        assert observer(question) == answer, quirks


def test_a_growing_list_needs_retries(machine, user):
    machine.set_quirks(Quirks(growing_list=2))
    assert [user("rows(1)") for _ in range(6)] == [*["NVMLError_InsufficientSize"] * 2, [(user.pid, CONTEXT)]] * 2


def test_an_old_driver_has_only_the_v2_queries(machine, user):
    machine.set_quirks(Quirks(no_v3_queries=True))
    assert user("rows(1)") == "NVMLError_FunctionNotFound"
    assert user("rows(1, version='v2')") == [(user.pid, CONTEXT)]


def test_an_opaque_libcuda_cannot_be_read_passively(machine, user):
    assert user("bool(cuda(os.RTLD_NOLOAD))") is True
    machine.set_quirks(Quirks(opaque_libcuda=True))
    assert user("cuda(os.RTLD_NOLOAD)") == "OSError"


@pytest.mark.parametrize("call", ["init", "process_query"])
def test_a_hung_call_returns_once_the_quirk_is_lifted(machine, user, call):
    machine.set_quirks(Quirks(hang=call))
    user.send("rows(1)")
    assert select.select([user.popen.stdout], [], [], 0.3)[0] == []
    machine.set_quirks(Quirks())
    assert user.receive() == [(user.pid, CONTEXT)]


def test_a_signal_handlers_exception_leaves_a_hung_call(machine, user):
    user("rows(1), (signal := __import__('signal')).signal(signal.SIGALRM, lambda *_: 1 / 0).name")
    machine.set_quirks(Quirks(hang="process_query"))
    assert user("signal.setitimer(signal.ITIMER_REAL, 0.2), rows(1)") == "ZeroDivisionError"


def test_compute_modes_refuse_contexts(machine, start, user):
    other = start()
    machine.set_quirks(Quirks(exclusive_process=(1,), prohibited=(0,)))
    assert other("[pynvml.nvmlDeviceGetComputeMode(handle(i)) for i in (0, 1)]") == [2, 3]
    assert (other("retain(0), retain(1)"), user("retain(0)")) == ((46, 46), 0)
    user.kill()
    assert other("retain(0)") == 0
    machine.set_quirks(Quirks(exclusive_process=(1,), mps="clients"))
    assert start()("retain(0)") == 0


def test_cuda_leaves_out_a_denied_card(machine, start):
    machine.set_quirks(Quirks(no_permission=(1,)))
    assert start()("visible()") == [machine.uuids[0][4:].replace("-", "")]
