"""Converts another node's monotonic clock to this one's, for a `Relay` in the driver or the companion.

Wall clocks, and their skew, play no part. The companion is a second Ray driver, which prepares the cluster for a
script.
"""

_DRIFT = 2e-4
"""How fast two clocks are taken to drift apart, in seconds a second. Quartz clocks drift less."""


class RemoteClock:
    """An estimate of one node's clock. The relay calls `learn` with every answer, and `local` for every event.

    It errs on the early side, and by less than one round trip. So what a worker did before the driver heard of its end
    is never dated after that end, where a check would miss it. An early start does no harm: an attempt cannot begin
    before the driver, by its own clock, asked for it.
    """

    def __init__(self) -> None:
        self._offset = -float("inf")
        self._learnt_at = 0.0

    def learn(self, asked_at: float, remote_time: float) -> None:
        """Take in that the node read `remote_time` at some moment after this side's `asked_at`."""
        self._offset = max(asked_at - remote_time, self._offset - _DRIFT * (asked_at - self._learnt_at))
        self._learnt_at = asked_at

    def local(self, remote_time: float) -> float:
        return remote_time + self._offset
