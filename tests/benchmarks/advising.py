"""Sweeps on real Ray and simulated cards, run again with the requests that were advised, against the predicted time."""

import json
import sys

from placement_checks.evidence import files
from tests.benchmarks.measuring import COMMAND, WORKLOADS, Figure, timed

SWEEPS = ("light", "two_roles", "crowded")


def measure(folder, _rounds):
    for name in SWEEPS:
        first = _watched(folder, name, [])
        advice = first["job_advice"]
        shares = [f"{role['role']}={role['share']}" for role in first["advice"] if role["setting"]]
        taken = _seconds_of_trials(_watched(folder, name, shares)["evidence"], folder)
        detail = f"{' '.join(shares)}: {advice['recorded']} s, predicted {advice['predicted']} s, took {taken:.1f} s"
        yield Figure(f"advice, {name}: off the prediction", abs(taken / advice["predicted"] - 1) * 100, "%", 20, detail)


def _watched(folder, name, shares):
    out = folder / f"{name}-{len(shares)}"
    script = [sys.executable, WORKLOADS / "sweeps.py", name, *shares]
    timed([COMMAND, "watch", "--gpus", "simulated", "--cards", "2", "--out", out, "--", *script], folder)
    [report] = out.glob("*/report.json")
    return json.loads(report.read_text())["results"][0]


def _seconds_of_trials(evidence, folder):
    """From the placing of the first trial's group to the removal of the last one's."""
    groups = files.load(folder / evidence).placed_groups
    return max(group.end for group in groups) - min(group.start for group in groups)
