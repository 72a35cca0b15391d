"""Finds and signals the processes that a test has started, any of which may end between two questions about it."""

import contextlib

import psutil


def with_variable(name, value):
    """The living processes that have this in their environment, wherever they have gone."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get(name) == value]


def command_of(process):
    """The words of its command line, or none if it has ended."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def has_ended(pid):
    """Whether it has gone, or only waits for its parent to collect it."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def with_descendants(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def signal_each(processes, number):
    """Skips one that has ended, as it may have because an earlier one got the signal."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
