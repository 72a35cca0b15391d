import random

import pytest

from placement_checks.run.cluster.clock import RemoteClock


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_skew_and_drift_it_is_never_late_and_soon_close(seed):
    chance = random.Random(seed)
    skew, drift = chance.uniform(-1e6, 1e6), chance.uniform(-1e-4, 1e-4)
    clock = RemoteClock()
    for step in range(2000):
        asked_at = 100 + step * 0.1
        delay = 0.001 if step % 10 == 0 else chance.uniform(0.001, 0.09)
        remote_time = skew + (asked_at + delay) * (1 + drift)
        clock.learn(asked_at, remote_time)
        assert -0.002 < clock.local(remote_time) - (asked_at + delay) <= 0
