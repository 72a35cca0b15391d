"""NVML and libcuda through real pynvml and ctypes. One-card rules are in tests/hardware/test_driver_agreement.py."""

import shutil

import psutil
import pytest

from placement_checks.simulator.machine import Card, Machine
from tests.waiting import wait_for

MIB = 2**20


def bare(uuids):
    return [uuid[4:].replace("-", "") for uuid in uuids]


def test_nvml_describes_the_cards_whatever_the_mask(machine, start):
    ask = start(CUDA_VISIBLE_DEVICES="")
    assert ask("pynvml.nvmlInit() or pynvml.nvmlDeviceGetCount()") == 2
    assert ask("[pynvml.nvmlDeviceGetUUID(handle(i)) for i in (0, 1)]") == machine.uuids
    assert ask(f"pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByUUID({machine.uuids[1]!r}))").endswith("3090")
    assert ask("pynvml.nvmlDeviceGetPciInfo(handle(1)).busId") == "00000000:02:00.0"
    assert ask("pynvml.nvmlDeviceGetMemoryInfo(handle(0), pynvml.nvmlMemory_v2).total") == 11264 * MIB
    assert ask("pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion()") == ("580.95.05", 13000)
    assert ask("handle(2)") == "NVMLError_InvalidArgument"
    assert ask("pynvml.nvmlDeviceGetHandleByUUID('GPU-none')") == "NVMLError_NotFound"
    assert ask("pynvml.nvmlDeviceGetMigMode(handle(0))") == "NVMLError_NotSupported"
    assert ask("pynvml.nvmlDeviceGetPowerUsage(handle(0))") == "NVMLError_NotSupported"


def test_nvml_counts_initialisations(start):
    ask = start()
    ask("pynvml.nvmlInit(), pynvml.nvmlInit(), pynvml.nvmlShutdown()")
    assert ask("pynvml.nvmlDeviceGetCount()") == 2
    ask("pynvml.nvmlShutdown()")
    assert ask("pynvml.nvmlDeviceGetCount()") == "NVMLError_Uninitialized"


@pytest.mark.parametrize(
    ("variables", "positions"),
    [
        ({}, [1, 0]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, [1]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0, 1]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1,0"}, [1, 0]),
    ],
)
def test_mask_integers_follow_cudas_order(machine, start, variables, positions):
    assert start(**variables)("visible()") == bare(machine.uuids[position] for position in positions)


def test_the_mask_is_read_from_libc(machine, start):
    ask = start(CUDA_VISIBLE_DEVICES="0")
    ask("os.putenv('CUDA_VISIBLE_DEVICES', '1')")
    assert ask("visible()") == bare(machine.uuids[:1])


def test_a_context_is_listed_on_its_card_alone_until_its_last_release(start):
    user, observer = start(), start()
    assert user("retain(0), retain(0), retain(2)") == (0, 0, 101)
    for ask in (user, observer):
        assert ask("rows(0), rows(1), rows(1, version='v2')") == ([], *[[(user.pid, 256 * MIB)]] * 2)
    assert observer("pynvml.nvmlDeviceGetMemoryInfo(handle(1)).used") == 256 * MIB
    user("cuda().cuDevicePrimaryCtxRelease(0)")
    assert len(observer("rows(1)")) == 1
    user("cuda().cuDevicePrimaryCtxRelease(0)")
    assert observer("rows(1)") == []
    assert user("cuda().cuDevicePrimaryCtxRelease(0)") == 201


def _fork(user):
    """The child answers with its PID, and takes the next expressions. The parent waits to be killed."""
    return user("os.read(os.pipe()[0], 1) if os.fork() else os.getpid()")


def test_a_dead_process_is_listed_until_its_fork_ends(start):
    user, observer = start(), start()
    user("retain(0)")
    child = psutil.Process(_fork(user))
    user.kill()
    assert observer("rows(1)") == [(user.pid, 256 * MIB)]
    child.kill()
    wait_for(lambda: observer("rows(1)") == [])


def test_a_fork_that_starts_another_program_keeps_no_row(start):
    user, observer = start(), start()
    user("retain(0)")
    child = psutil.Process(_fork(user))
    user.send("os.execvp('cat', ['cat'])")
    user.kill()
    wait_for(lambda: observer("rows(1)") == [])
    assert child.status() != psutil.STATUS_ZOMBIE


def test_only_as_many_contexts_as_fit_are_granted(tmp_path, start):
    small = Machine.create(tmp_path / "small", [Card("small", 350 * MIB, 100 * MIB)])
    users = [start(small) for _ in range(5)]
    for user in users:
        user("visible()")
    for user in users:
        user.send("retain(0)")
    assert sorted(user.receive() for user in users) == [0, 0, 0, 2, 2]


def test_readers_see_no_false_or_missing_row_while_contexts_come_and_go(start):
    steady, dead, churner, *readers = (start() for _ in range(5))
    assert steady("retain(0)") == dead("retain(0)") == 0
    dead.kill()
    churner("retain(0), cuda().cuDevicePrimaryCtxRelease(0)")
    churner.send("any(retain(0) or cuda().cuDevicePrimaryCtxRelease(0) for _ in iter(int, 1))")
    for reader in readers:
        reader.send(f"{{tuple(row for row in rows(1) if row != ({churner.pid}, 256 << 20)) for _ in range(500)}}")
    assert [reader.receive() for reader in readers] == [{((steady.pid, 256 * MIB),)}] * 2


def test_a_machine_that_is_gone_gives_errors_and_not_empty_lists(machine, start):
    early = start()
    assert early("rows(0)") == []
    shutil.rmtree(machine.folder)
    assert early("rows(0)") == "NVMLError_Unknown"
    assert start()("rows(0)") == "NVMLError_LibraryNotFound"


def test_mig_instances_are_devices(tmp_path, start):
    mig = Machine.create(tmp_path / "mig", [Card("A100", 40960 * MIB, 100 * MIB, mig=(10240 * MIB, 20480 * MIB))])
    observer = start(mig)
    instance = "pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle(0), {})".format
    assert observer("pynvml.nvmlDeviceGetMigMode(handle(0))") == [1, 1]
    assert observer("pynvml.nvmlDeviceGetMaxMigDeviceCount(handle(0))") == 7
    assert observer(instance(2)) == "NVMLError_NotFound"
    assert observer(f"pynvml.nvmlDeviceGetMemoryInfo({instance(1)}).total") == 20480 * MIB
    uuid = observer(f"pynvml.nvmlDeviceGetUUID({instance(1)})")
    assert uuid.startswith("MIG-")

    user = start(mig, CUDA_VISIBLE_DEVICES=uuid)
    assert user("visible(), retain(0)") == (bare([uuid]), 0)
    row = [(user.pid, 100 * MIB)]
    assert observer(f"rows({instance(0)}), rows({instance(1)}), rows(0)") == ([], row, row)
    assert observer("pynvml.nvmlDeviceGetComputeRunningProcesses(handle(0))[0].gpuInstanceId") == 2
    assert start(mig, CUDA_VISIBLE_DEVICES=f"MIG-{mig.uuids[0]}/2/0")("visible()") == bare([uuid])


def test_a_graphics_context_ignores_the_mask_and_is_only_in_the_graphics_list(start):
    renderer, observer = start(CUDA_VISIBLE_DEVICES=""), start()
    renderer("bool(drawing := GraphicsContext(1))")
    assert observer("rows(0, 'Graphics'), rows(1, 'Graphics'), rows(1)") == ([], [(renderer.pid, 256 * MIB)], [])
    assert observer("pynvml.nvmlDeviceGetMemoryInfo(handle(1)).used") == 256 * MIB
    assert renderer("cuda(os.RTLD_NOLOAD)") == "OSError"
    renderer("drawing.close()")
    assert observer("rows(1, 'Graphics')") == []
