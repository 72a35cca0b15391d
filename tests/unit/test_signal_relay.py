"""A signal that reaches the harness before it has heard that its watched script has started."""

import os
import signal
import socket
import sys
from multiprocessing import Pipe

import pytest

from placement_checks.run.harness_link import HarnessLink, ScriptEnded, ScriptStarted
from placement_checks.run.signals import interrupts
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
    with interrupts.held(), socket.socket(fileno=os.dup(relay.witnesses_end.fileno())) as witness:
        relay.start(harness_end)
        try:
            yield relay, link, witness
        finally:
            relay.close()
            interrupts.forget()


def test_it_stops_a_keeper_that_has_not_started_the_script(ends):
    _, link, _ = ends
    signal.raise_signal(signal.SIGTERM)
    link.listen(30)
    assert link.signals == [signal.SIGTERM]


@pytest.mark.parametrize(("sender", "heard"), [(SCRIPT, []), (1, [signal.SIGTERM])], ids=["the script", "another"])
def test_once_the_script_runs_it_counts_once_unless_the_script_sent_it(ends, sender, heard):
    relay, link, witness = ends
    link.send(ScriptStarted(f"{SCRIPT}/0", at=0, witness=os.getpid()))
    signal.raise_signal(signal.SIGTERM)
    link.listen(30)
    relay.step(30)
    witness.sendall(witness.recv(100).rstrip(b"\n") + b"%d\n" % sender)
    link.send(ScriptEnded(0))
    relay.step(30)
    wait_for(lambda: link.listen(0.05) or link.has_told_all)
    assert link.signals == heard
