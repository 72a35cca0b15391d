"""What it costs to keep secrets out of a large log. The secrets are made up."""

import os
import sys

from tests.benchmarks.measuring import COMMAND, Figure, in_turns, ratio, timed

_SECRETS = {"API_KEY": "MADEUP1111aaaa2222", "HF_TOKEN": "hf_MADEUP" + "a1" * 14, "DB_PASSWORD": "MADEUPpw0"}
_LINES = 400_000
_INCONCLUSIVE = 3


def measure(folder, rounds):
    """Against `watch`, which does all the same but lets the script write straight to a file."""
    with (folder / "lines").open("w") as lines:
        for step in range(_LINES):
            lines.write(
                f"(train pid={1000 + step % 7}) 12:00:{step % 60:02} INFO step {step} loss=0.{step * 7919 % 10_000} "
                f"tokens/s {step % 977} checkpoint saved to /data/runs/experiment_{step % 13}/epoch_{step // 999}\n"
            )
            if step % 1000 == 0:
                print("connecting with", *_SECRETS.values(), file=lines)
    (folder / "job.py").write_text("import sys\nsys.stdout.writelines(open('lines'))\n")
    (folder / "job.yaml").write_text("gpus: 2\nscript: job.py\n")

    def side(*arguments):
        command = [COMMAND, arguments[0], "--gpus", "simulated", *arguments[1:]]
        return lambda: timed(command, folder, environment={**os.environ, **_SECRETS}, status=_INCONCLUSIVE).seconds

    masked, unmasked = in_turns(rounds, side("run", "job.yaml"), side("watch", sys.executable, "job.py"))
    logs = [log.read_bytes() for log in folder.glob("placement-results/*/ray.log") if log.stat().st_size]
    assert [(log.count(b"<masked>"), b"MADEUP" in log) for log in logs] == [(3 * _LINES // 1000, False)] * rounds
    yield ratio("a run with three secrets in its log, masked or not", masked, unmasked, 2)
    yield Figure("  the log", len(logs[0]) / 1e6, "MB")
