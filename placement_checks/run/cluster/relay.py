"""Copies the journal of a cluster's host into the driver's, in the driver's time."""

import threading
import time
from typing import Any

from placement_checks.observe.events import NodeFailed, SamplerFailed, SamplerStarted, SamplerStopped, Stop
from placement_checks.observe.journal import Journal, now
from placement_checks.run.cluster.clock import RemoteClock

_INTERVAL = 0.1
_FIRST_READINGS = 10


class Relay:
    def __init__(self, agent: Any, host: str, journal: Journal, stop: threading.Event) -> None:
        self._agent = agent
        self._host = host
        self._journal = journal
        self._stop = stop
        self._clock = RemoteClock()
        self.is_sampling = threading.Event()
        self.failure: str | None = None
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _run(self) -> None:
        import ray

        try:
            for _ in range(_FIRST_READINGS):  # the quickest round trip sets the clock
                self._copy()
            while self._copy():
                time.sleep(_INTERVAL)
        except ray.exceptions.RayError:
            self.failure = f"The agent on {self._host} was lost; did its node die?"
        if self.failure:
            self._journal.write(NodeFailed(message=self.failure))
        self.is_sampling.set()

    def _copy(self) -> bool:
        """Whether there is more to come."""
        import ray

        asked_at = now()
        remote_time, events = ray.get(self._agent.fetch.remote(self._stop.is_set()))
        self._clock.learn(asked_at, remote_time)
        for event in events:
            if isinstance(event, SamplerFailed):
                self.failure = f"{self._host}: {event.message}"
            elif not isinstance(event, Stop):
                self._journal.write(event.retimed(self._clock.local).replace(host=self._host, relayed=True))
            if isinstance(event, SamplerStarted):
                self.is_sampling.set()
        return not self.failure and not any(isinstance(event, SamplerStopped) for event in events)
