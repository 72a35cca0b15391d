"""What an outside observer sees."""

import multiprocessing
import os

import pynvml

MIB = 2**20
CONTEXT = 100 * MIB


def rows(card):
    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(card))
    return {row.pid: row.usedGpuMemory for row in listed}


def used_cards():
    return [card for card in (0, 1) if os.getpid() in rows(card)]


def tensor_bytes(card):
    return rows(card)[os.getpid()] - CONTEXT


def percent_since(since, card):
    """Returns this process's utilisation of a card since a `time.time()`."""
    pynvml.nvmlInit()
    try:
        listed = pynvml.nvmlDeviceGetProcessUtilization(pynvml.nvmlDeviceGetHandleByIndex(card), int(since * 1e6))
    except pynvml.NVMLError_NotFound:
        return 0
    return sum(row.smUtil for row in listed if row.pid == os.getpid())


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def succeeded(process):
    process.join()
    return process.exitcode == 0
