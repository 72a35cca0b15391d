"""Signals that come at awkward moments, between the harness, the keeper and the witness of a watched script."""

import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing import Pipe
from subprocess import PIPE

import pytest

from placement_checks.run.harness_link import HarnessLink, ScriptEnded, ScriptStarted
from placement_checks.run.signals import interrupts, witness
from placement_checks.run.signals.signal_relay import SignalRelay
from tests.waiting import wait_for

SCRIPT = 2**22 + 1
"""A PID that no process can have."""


@pytest.fixture
def ends(monkeypatch):
    """The harness's relay, the keeper's link to it, and the witness's socket, all in this process."""
    harness_end, keeper_end = Pipe()
    with open(os.dup(keeper_end.fileno()), closefd=False) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        link = HarnessLink()
    relay = SignalRelay([signal.SIGTERM], stands_in=False)
    with interrupts.held(), socket.socket(fileno=os.dup(relay.witnesses_end.fileno())) as questions:
        relay.start(harness_end)
        try:
            yield relay, link, questions
        finally:
            relay.close()
            interrupts.forget()


def test_an_early_signal_stops_a_keeper_that_has_not_started_the_script(ends):
    _, link, _ = ends
    signal.raise_signal(signal.SIGTERM)
    link.listen(30)
    assert link.signals == [signal.SIGTERM]


@pytest.mark.parametrize(("sender", "heard"), [(SCRIPT, []), (1, [signal.SIGTERM])], ids=["the script", "another"])
def test_once_the_script_runs_an_early_signal_counts_once_unless_the_script_sent_it(ends, sender, heard):
    relay, link, questions = ends
    link.send(ScriptStarted(f"{SCRIPT}/0", at=0, witness=os.getpid()))
    signal.raise_signal(signal.SIGTERM)
    link.listen(30)
    relay.step(30)
    questions.sendall(questions.recv(100).rstrip(b"\n") + b"%d\n" % sender)
    link.send(ScriptEnded(0))
    relay.step(30)
    wait_for(lambda: link.listen(0.05) or link.has_told_all)
    assert link.signals == heard


@pytest.mark.parametrize(
    ("asked", "sent", "is_had"),
    [
        (signal.SIGCONT, signal.SIGTSTP, True),
        (signal.SIGTSTP, signal.SIGCONT, True),
        (signal.SIGCONT, signal.SIGUSR1, False),
    ],
    ids=["fg and Ctrl-Z", "Ctrl-Z and fg", "another signal"],
)
def test_the_witness_answers_for_a_signal_that_a_later_one_has_cancelled(asked, sent, is_had):
    with interrupts.all_blocked():
        process = subprocess.Popen([sys.executable, witness.__file__, "1"], stdin=PIPE, stdout=PIPE, text=True)
    question = f"{int(asked)} {time.monotonic()}"
    process.send_signal(sent)
    answer, _ = process.communicate(question + "\n", timeout=30)
    assert answer.split() == [*question.split(), *([str(os.getpid())] if is_had else [])]
