"""When the probe takes NVML's figure and the allocator's to be of one moment."""

import sys

import pytest

from placement_checks.observe import libcuda
from placement_checks.observe.journal import Journal
from placement_checks.observe.probe import Probe


class Allocator:
    """Stands for `torch.cuda`."""

    def __init__(self):
        self.figures = {"current": 10, "peak": 90, "freed": 80}

    def is_initialized(self):
        return True

    def memory_stats_as_nested_dict(self, device):
        return {"reserved_bytes": {"all": dict(self.figures)}}


@pytest.mark.parametrize("meanwhile", [{"current": 90}, {"freed": 160}], ids=["allocated", "allocated and freed"])
def test_memory_that_moved_while_nvml_was_read_is_read_again_and_then_left_alone(tmp_path, monkeypatch, meanwhile):
    allocator, journal = Allocator(), Journal(tmp_path)
    monkeypatch.setitem(sys.modules, "torch.cuda", allocator)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    monkeypatch.setattr(Probe, "sample", lambda _: allocator.figures.update(meanwhile))
    journal.create()
    probe = Probe(str(tmp_path))

    def look():
        probe.look()
        return [event["event"] for event in journal.read_new()]

    assert [look(), look(), look()] == [["process", "reading"], ["settled"], []]
