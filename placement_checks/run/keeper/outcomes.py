"""The outcome that `run.live.follower` imports from here."""

from placement_checks.run.outcomes import ENDED_EARLY

__all__ = ["ENDED_EARLY"]
