"""A series of looks at one cluster, and when to look again."""

import contextlib
import datetime
import importlib.metadata
import time
from collections.abc import Iterator, Mapping
from typing import Any

from placement_checks.attribution import Attribution
from placement_checks.attribution.tolerances import RELEASE_GRACE
from placement_checks.checks.judge import judge
from placement_checks.errors import HarnessError
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.inspection.assignments import Trial
from placement_checks.inspection.cluster import InspectedCluster
from placement_checks.inspection.history import LookHistory
from placement_checks.report.cards import CardUse, uses
from placement_checks.run.signals import interrupts

INTERVAL = 2.0
"""Seconds between the looks of a longer series."""
FOLLOWING_INTERVAL = 4.0
"""The same for one without an end, which must cost the job next to nothing."""
_SECOND_LOOK = 0.3
_LONGEST_SETTLING = RELEASE_GRACE + 1
_MOST_OF_A_CORE = 0.02
"""What judging the looks so far may take, which grows with them."""


class Series:
    """It begins with one look. Raises `HarnessError` if that shows nothing of any node."""

    def __init__(
        self,
        cluster: InspectedCluster,
        name: str = "inspect",
        job: str | None = None,
        expect: dict[str, Any] | None = None,
        trials: Mapping[str, Trial] | None = None,
    ) -> None:
        self._cluster = cluster
        self.history = LookHistory(time.monotonic(), job, trials)
        self._judge_at = 0.0
        self._heading = Evidence(
            scenario=Subject(name=name, path=cluster.address, expect=expect or {}),
            gpus="real",
            outcome=Outcome(kind="ongoing"),
            started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            versions={**cluster.versions, "placement-checks": importlib.metadata.version("placement-checks")},
        )
        look = cluster.look()
        if look.nodes and all(node.error for node in look.nodes):
            raise HarnessError(f"{look.nodes[0].node.hostname} cannot be looked at: {look.nodes[0].error}.")
        self.history.add(look)

    @property
    def evidence(self) -> Evidence:
        return self.history.evidence(self._heading)

    def cards(self, evidence: Evidence) -> tuple[CardUse, ...]:
        return uses(Attribution(evidence), since=self.history.last_whole_look)

    @contextlib.contextmanager
    def judging(self) -> Iterator[bool]:
        """Around a judgement of the looks so far. It says whether one is due, and puts the next off by what it took."""
        began, used = time.monotonic(), time.thread_time()
        yield (is_due := began >= self._judge_at)
        if is_due:
            self._judge_at = began + (time.thread_time() - used) / _MOST_OF_A_CORE

    def look(self) -> bool:
        """Whether the cluster is still there."""
        try:
            self.history.add(self._cluster.look())
        except HarnessError as error:
            self.history.doubt(f"the cluster stopped answering. {error}")
            return False
        return True

    def settle(self) -> None:
        """A context that no work accounts for is a leak only if it stays: its worker may be starting, or exiting."""
        until = time.monotonic() + _LONGEST_SETTLING
        with contextlib.suppress(HarnessError):  # the context is then still open, which is a doubt
            while self.history.unsettled and time.monotonic() < until:
                sleep(_SECOND_LOOK)
                self.history.add(self._cluster.look(), only=self.history.unsettled)

    def confirmed(self) -> "Series":
        """This one, unless it has a failure that one look alone showed: then a second one, taken a moment later."""
        failed = [check for check in judge(self.evidence).failed if check.name != "released"]
        if not failed:
            return self
        sleep(_SECOND_LOOK)
        second = Series(self._cluster, expect=self._heading.scenario.expect)
        if not judge(second.evidence).failed:
            second.history.doubt(f"a look just before found what this one does not. {failed[0].message}")
        return second


def sleep(seconds: float) -> None:
    """The only time at which a signal that is held back is let in, so that no look is left half added."""
    with interrupts.allowed():
        time.sleep(seconds)
