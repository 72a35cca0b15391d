"""What the probe writes, and when."""

import sys

import pytest

from placement_checks.gpu import libcuda
from placement_checks.observe.journal.journal import WORKER_VARIABLE, Journal
from placement_checks.observe.probe import native_libraries
from placement_checks.observe.probe.call_probe import CallProbe
from placement_checks.observe.probe.probe import Probe
from placement_checks.observe.probe.work_probe import WorkProbe

FACTS = {"node": "n", "group": None, "ray_ids": [], "runtime_env_mask": None}


def probe_in(folder):
    probe = Probe(str(folder))
    CallProbe(probe)  # which listens to it, as in a run
    return probe


def work_probe_in(folder):
    probe = Probe(str(folder))
    return WorkProbe(probe, CallProbe(probe))


class Allocator:
    """Stands for `torch.cuda`."""

    def __init__(self):
        self.figures = {"current": 10, "peak": 90, "freed": 80}
        self.count = 0
        self.asked = []

    def is_initialized(self):
        return True

    def get_allocator_backend(self):
        return "native"

    def memory_stats_as_nested_dict(self, device):
        self.asked.append(device)
        return {"reserved_bytes": {"all": dict(self.figures)}, "allocation": {"all": {"allocated": self.count}}}


@pytest.mark.parametrize("meanwhile", [{"current": 90}, {"freed": 160}], ids=["allocated", "allocated and freed"])
def test_memory_that_moved_while_nvml_was_read_is_read_again_and_then_left_alone(tmp_path, monkeypatch, meanwhile):
    allocator, journal = Allocator(), Journal(tmp_path)
    monkeypatch.setitem(sys.modules, "torch.cuda", allocator)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa"], ["aaaa"]))
    monkeypatch.setattr(Probe, "sample", lambda _: allocator.figures.update(meanwhile))
    journal.create()
    probe = probe_in(tmp_path)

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
    probe = work_probe_in(tmp_path)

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
    probe = work_probe_in(tmp_path)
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
    probe = probe_in(tmp_path)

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


@pytest.fixture
def torch_process(tmp_path, monkeypatch):
    """A probe in a process where torch has a context on the second of two devices, and has put nothing in it."""
    allocator = Allocator()
    allocator.figures = dict.fromkeys(allocator.figures, 0)
    monkeypatch.setitem(sys.modules, "torch", object())
    monkeypatch.setitem(sys.modules, "torch.cuda", allocator)
    monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa", "bbbb"], ["bbbb"]))
    monkeypatch.setattr(native_libraries, "loaded", native_libraries.NativeTraits)
    monkeypatch.setattr(Probe, "sample", lambda _: None)
    journal = Journal(tmp_path)
    journal.create()
    probe = probe_in(tmp_path)

    def used():
        probe.look()
        return [event.used for event in journal if event.tag == "reading"][-1]

    return probe, allocator, used


def test_only_devices_with_a_context_are_asked_for_their_statistics(torch_process):
    _, allocator, used = torch_process
    assert used() == []
    assert set(allocator.asked) == {1}


def test_a_device_stays_used_when_the_allocators_figures_are_reset(torch_process):
    _, allocator, used = torch_process
    allocator.count = 1
    assert used() == ["bbbb"]
    allocator.count = 0
    assert used() == ["bbbb"]


def test_a_context_that_was_there_before_torch_started_is_another_librarys(torch_process, monkeypatch):
    _, allocator, used = torch_process
    with monkeypatch.context() as before:
        before.setattr(allocator, "is_initialized", lambda: False)
        used()
    assert used() == ["bbbb"]


def test_every_device_counts_as_used_once_another_cuda_library_is_imported(torch_process, monkeypatch):
    _, _, used = torch_process
    assert used() == []
    monkeypatch.setitem(sys.modules, "cupy", object())
    assert used() == ["aaaa", "bbbb"]


def test_an_extension_that_hooks_the_allocator_ends_its_reading(torch_process, monkeypatch):
    _, allocator, used = torch_process
    monkeypatch.setattr(native_libraries, "loaded", lambda: native_libraries.NativeTraits(hooks_allocator=True))
    assert used() == ["aaaa", "bbbb"]
    assert allocator.asked == []


@pytest.mark.parametrize("change", ["peak", "context", "closed context", "mask", "order", "other library"])
def test_a_change_is_written_at_once_after_any_number_of_calls_without_one(torch_process, monkeypatch, change):
    probe, allocator, _ = torch_process
    allocator.figures, allocator.count = {"current": 10, "peak": 10, "freed": 0}, 1
    for _ in range(100):
        probe.look()
    probe.journal.read_new()
    changes = {
        "peak": lambda: allocator.figures.update(peak=90, freed=80),
        "context": lambda: monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa", "bbbb"],) * 2),
        "closed context": lambda: monkeypatch.setattr(libcuda, "read_passively", lambda: (["aaaa", "bbbb"], [])),
        "mask": lambda: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7"),
        "order": lambda: monkeypatch.setenv("CUDA_DEVICE_ORDER", "another"),
        "other library": probe.allocator.note_other_user,
    }
    changes[change]()
    probe.look()
    assert "reading" in [event.tag for event in probe.journal.read_new()]


@pytest.mark.parametrize("peak", [10, 0], ids=["from the cache", "with the peak reset"])
def test_a_trials_first_allocation_is_written_though_it_comes_late_and_raises_no_peak(torch_process, peak):
    probe, allocator, _ = torch_process
    allocator.figures, allocator.count = {"current": peak, "peak": peak, "freed": 0}, 1
    for _ in range(2):
        for _ in range(100):
            probe.look()
        probe.begin_trial()
    for _ in range(100):
        probe.look()
    probe.journal.read_new()
    allocator.count = 2
    probe.look()
    assert [event.tag for event in probe.journal.read_new()] == ["allocated"]


def test_an_allocator_that_fails_to_give_its_figures_is_a_fault(torch_process, monkeypatch):
    probe, allocator, _ = torch_process
    monkeypatch.setattr(allocator, "memory_stats_as_nested_dict", lambda _: {})
    probe.look()
    assert "fault" in [event.tag for event in probe.journal]
