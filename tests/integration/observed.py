"""A finished run, as the tests of trials' lives ask about it."""

import json
from pathlib import Path

from placement_checks.attribution import Attribution
from placement_checks.evidence import files

WORKLOADS = Path(__file__).parent / "workloads"


class Observed:
    def __init__(self, judged, board=None):
        self.result = judged.result
        self.evidence = files.load(judged.evidence)
        self.attribution = Attribution(self.evidence)
        self.holders = self.evidence.holders
        """In the order of the grid."""
        self._board = board

    def findings(self, check):
        return next(each.findings for each in self.result.checks if each.name == check)

    def assert_passed(self, *checks):
        """The run passed, and these checks had something to judge."""
        assert self.result.verdict == "pass", self._complaints()
        assert set(checks) <= {check.name for check in self.result.checks if check.verdict == "pass"}

    def assert_only(self, verdict="fail", /, **causes):
        """Exactly these checks have this verdict, each for exactly these causes, and no other check complains."""
        found = {
            check.name: (check.verdict, {finding.cause for finding in check.findings})
            for check in self.result.checks
            if check.verdict not in ("pass", "not_applicable")
        }
        wanted = {name: (verdict, {it} if isinstance(it, str) else set(it)) for name, it in causes.items()}
        assert (self.result.verdict, found) == (verdict, wanted), self._complaints()

    def work(self, holder):
        """All that was attributed to the holder."""
        return [work.assignment for work in self._work(holder)]

    def users(self, holder):
        """The role of each piece of the holder's work that had a context, with the NVML indices of its devices."""
        return sorted(
            (work.assignment.role, sorted({self.attribution.devices[piece.context.device].index for piece in pieces}))
            for work in self._work(holder)
            if (pieces := [piece for piece in work.pieces if piece.is_at_work])
        )

    def user_roles(self, holder):
        return [role for role, _ in self.users(holder)]

    def devices(self, holder):
        return {index for _, indices in self.users(holder) for index in indices}

    def notes(self, topic):
        """What the workload wrote with `board.note`."""
        return [json.loads(file.read_text()) for file in sorted((self._board / topic).iterdir())]

    def _work(self, holder):
        return [work for attempt in self.attribution.attempts_of[holder.id] for work in attempt.work]

    def _complaints(self):
        found = [f"{it.name}: {each.cause}: {each.message}" for it in self.result.checks for each in it.findings]
        return "\n".join([self.result.message, *found])


def endings(holder):
    return [attempt.ending for attempt in holder.attempts]
