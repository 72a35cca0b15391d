"""What the probe writes, and when."""

import sys

import pytest

from placement_checks.observe import libcuda
from placement_checks.observe.journal import WORKER_VARIABLE, Journal
from placement_checks.observe.probe import Probe
from placement_checks.observe.work_probe import WorkProbe

FACTS = {"node": "n", "group": None, "ray_ids": [], "runtime_env_mask": None}


class Allocator:
    """Stands for `torch.cuda`."""

    def __init__(self):
        self.figures = {"current": 10, "peak": 90, "freed": 80}
        self.count = 0

    def is_initialized(self):
        return True

    def get_allocator_backend(self):
        return "native"

    def memory_stats_as_nested_dict(self, device):
        return {"reserved_bytes": {"all": dict(self.figures)}, "allocation": {"all": {"allocated": self.count}}}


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
        return [event.tag for event in journal.read_new() if event.tag != "called"]

    assert [look(), look(), look()] == [["process", "reading"], ["settled"], []]


def test_only_a_task_without_gpus_on_unchanged_terms_is_written_short(tmp_path, monkeypatch):
    monkeypatch.setenv(WORKER_VARIABLE, "driver")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)
    monkeypatch.setattr(libcuda, "read_passively", lambda: None)
    monkeypatch.setattr(Probe, "_keep_looking", lambda _: None)
    journal = Journal(tmp_path)
    journal.create()
    probe = WorkProbe(Probe(str(tmp_path)))

    def twice(slots):
        for _ in range(2):
            probe.assigned("id", "function", {**FACTS, "kind": "task", "slots": slots})
        return [event.tag for event in journal.read_new()][-2:]

    assert twice([]) == ["assigned", "repeated"]
    assert twice([(0, 1)]) == ["assigned", "assigned"]
    assert twice([]) == ["assigned", "repeated"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert twice([]) == ["assigned", "repeated"]
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    assert twice([]) == ["assigned", "assigned"]


def test_an_actor_reports_a_new_context_before_a_value_leaves_it(tmp_path, monkeypatch):
    monkeypatch.setenv(WORKER_VARIABLE, "driver")
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)
    monkeypatch.setattr(Probe, "_keep_looking", lambda _: None)
    monkeypatch.setattr(Probe, "sample", lambda _: None)
    contexts, journal = [], Journal(tmp_path)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa", "bbbb"], list(contexts)))
    journal.create()
    probe = WorkProbe(Probe(str(tmp_path)))
    probe.assigned("id", "function", {**FACTS, "kind": "actor", "slots": []})
    for device in ("aaaa", "bbbb"):
        contexts.append(device)
        probe.pickled()
    readings = [event.contexts for event in journal.read_new() if event.tag == "reading"]
    assert readings == [["aaaa"], ["aaaa", "bbbb"]]


def test_only_the_first_allocation_of_each_task_or_trial_is_written(tmp_path, monkeypatch):
    allocator, journal = Allocator(), Journal(tmp_path)
    monkeypatch.setitem(sys.modules, "torch.cuda", allocator)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    monkeypatch.setattr(Probe, "_keep_looking", lambda _: None)
    monkeypatch.setattr(Probe, "sample", lambda _: None)
    journal.create()
    probe = Probe(str(tmp_path))

    def written_after(*counts):
        for allocator.count in counts:
            probe.look()
        return sum(event.tag == "allocated" for event in journal.read_new())

    assert written_after(*range(100)) == 1
    allocator.count = 200  # by the trial that is over
    probe.begin_trial()
    assert written_after(200) == 0
    assert written_after(0) == 0  # the counts were reset
    assert written_after(1, 2) == 1
    probe.begin_work(has_gpus=True)
    assert written_after(2, 3, 4) == 1
