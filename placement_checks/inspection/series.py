"""Takes a series of looks at one cluster, and decides when another is needed, for `inspect` and the Tune callback.

A look is one snapshot of a running cluster, taken from outside its workers.
"""

import contextlib
import datetime
import importlib.metadata
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from placement_checks.attribution.tolerances import RELEASE_GRACE
from placement_checks.checks import catalogue
from placement_checks.checks.judge import judge
from placement_checks.errors import HarnessError
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.inspection.assignments import Trial
from placement_checks.inspection.cluster import InspectedCluster
from placement_checks.inspection.recorder import LookRecorder
from placement_checks.run.signals import interrupts

INTERVAL = 2.0
"""The most seconds between the looks of a series that has an end."""
_SHORTEST_INTERVAL, _MOST_LOOKING = 0.5, 0.05
"""Looks come sooner while they take at most this share of the time, as a reservation is dated halfway between two."""
FOLLOWING_INTERVAL = 4.0
"""Seconds between the looks of a series without an end, which must cost the job next to nothing."""
_SECOND_LOOK = 0.3
"""Seconds before a look that is to confirm or to settle what the last one showed."""
_LONGEST_SETTLING = RELEASE_GRACE + 1
"""The most seconds for which `Series.settle` follows a context. It is just long enough to see one outlast its grace."""


class Series:
    """The looks at one cluster, and their `evidence`.

    Making it takes the first look, and raises `HarnessError` if that shows nothing of any node. `inspect` or the Tune
    callback then calls `look` at its own pace, and `settle` at the end. Without a `duration`, `inspect` calls
    `confirmed` in place of `look`. `job` and `trials` are as for `LookRecorder`.
    """

    def __init__(
        self,
        cluster: InspectedCluster,
        name: str = "inspect",
        job: str | None = None,
        expect: dict[str, Any] | None = None,
        trials: Mapping[str, Trial] | None = None,
    ) -> None:
        self._cluster = cluster
        self.recorder = LookRecorder(time.monotonic(), job, trials)
        self._latest_costs: deque[float] = deque(maxlen=10)
        """How long the latest looks took."""
        self._heading = Evidence(
            scenario=Subject(name=name, path=cluster.address, expect=expect or {}),
            gpus="real",
            outcome=Outcome(kind="ongoing"),
            started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            versions={**cluster.versions, "placement-checks": importlib.metadata.version("placement-checks")},
        )
        look = cluster.look(with_books=True)
        if look.nodes and all(node.error for node in look.nodes):
            raise HarnessError(f"{look.nodes[0].node.hostname} cannot be looked at: {look.nodes[0].error}.")
        self.recorder.add(look)

    @property
    def evidence(self) -> Evidence:
        return self.recorder.evidence(self._heading)

    @property
    def window(self) -> Evidence:
        return self.recorder.window(self._heading)

    @property
    def interval(self) -> float:
        """Seconds until the next look, in a series that has an end."""
        # A look waits for any worker that is starting or exiting. That costs nothing, and is when looks matter most.
        return min(max(min(self._latest_costs, default=0) / _MOST_LOOKING, _SHORTEST_INTERVAL), INTERVAL)

    def look(self, *, is_last: bool = False) -> bool:
        """Takes another look, and says whether the cluster is still there."""
        began = time.monotonic()
        try:
            self.recorder.add(self._cluster.look(with_books=is_last))
        except HarnessError as error:
            self.recorder.doubt(f"the cluster stopped answering. {error}")
            return False
        self._latest_costs.append(time.monotonic() - began)
        return True

    def settle(self) -> None:
        """Follows the contexts that no work accounts for, until they go or their grace is over.

        Such a context is a leak only if it stays, as its worker may be starting or exiting.
        """
        until = time.monotonic() + _LONGEST_SETTLING
        with contextlib.suppress(HarnessError):  # the context is then still open, which is a doubt
            while self.recorder.unsettled and time.monotonic() < until:
                sleep(_SECOND_LOOK)
                self.recorder.add(self._cluster.look(), only=self.recorder.unsettled)

    def confirmed(self) -> "Series":
        """Returns this series or, if a check fails on its single look, a new series that tests that a moment later.

        A check that fails only for what has lasted a while needs no such test. If no check fails on the new series, it
        gets a gap, so that it cannot pass.
        """
        failed = [check for check in judge(self.evidence).failed if not catalogue.check_traits(check.name).has_grace]
        if not failed:
            return self
        sleep(_SECOND_LOOK)
        second = Series(self._cluster, expect=self._heading.scenario.expect)
        if not judge(second.evidence).failed:
            second.recorder.doubt(f"a look just before found what this one does not. {failed[0].message}")
        return second


def sleep(seconds: float) -> None:
    """Sleeps between two looks. Only then is a signal that was held back let in, so no look is left half added."""
    with interrupts.allowed():
        time.sleep(seconds)
