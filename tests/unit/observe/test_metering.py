"""How often the survey reads NVML's lists between two looks."""

import pytest

from placement_checks.gpu import nvml
from placement_checks.observe import metering


@pytest.mark.parametrize(
    ("between_looks", "listed", "readings"), [(0.5, {7: 1}, 16), (4, {7: 1}, 6), (4, {}, 16)], ids=str
)
def test_the_lists_are_spared_only_on_a_card_in_use_between_rare_looks(monkeypatch, between_looks, listed, readings):
    now, read_at = 0, []
    monkeypatch.setattr(metering.time, "monotonic", lambda: now)
    monkeypatch.setattr(nvml, "compute_list", lambda _: read_at.append(now) or nvml.ComputeList(listed, None, False))
    monkeypatch.setattr(nvml, "graphics_processes", lambda _: {})
    monkeypatch.setattr(nvml, "utilisation", lambda _: 0)
    monkeypatch.setattr(nvml, "process_utilisation", lambda *_: [])
    meters = metering.Metering([nvml.Gpu("GPU-a", "card", None, 0, None)])
    while now < 12:
        now += 0.5
        meters.read_if_due()
        if now % between_looks == 0:
            meters.hand_over()
    assert sum(at > 4 for at in read_at) == readings
    assert 8.5 in read_at  # just after a look, so that what that has found is soon measured
