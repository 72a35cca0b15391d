"""The lines that the probe blames, where torch starts CUDA and opens contexts in native code."""

import os
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Called
from placement_checks.observe.journal.journal import Journal

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(sys.version_info < (3, 11), reason="calls are not followed on Python 3.10"),
]

SCRIPT = """import torch
torch.cuda.is_available()
torch.cuda.get_device_name(0)
torch.zeros(8, device="cuda")
torch.empty(2**42, dtype=torch.uint8, device="cuda")
"""


def blamed(script, folder):
    """(act, line, whether that is exact) for all that the probe notes of a script's use of CUDA."""
    (folder / "script.py").write_text(script)
    Journal(folder).create()
    probed = {"PYTHONPATH": startup.python_path(os.environ), startup.PROBE_VARIABLE: str(folder)}
    subprocess.run([sys.executable, folder / "script.py"], env=os.environ | probed, check=False)
    calls = [event for event in Journal(folder) if isinstance(event, Called) and event.act != "launch"]
    # The probe's thread may notice a context while the call that opens it is under way. The exact word follows.
    return list({call.act: (call.act, call.site["line"], call.exact) for call in calls}.values())


def test_the_start_the_context_and_the_error_each_have_their_line(tmp_path):
    assert blamed(SCRIPT, tmp_path) == [("start", 2, True), ("context", 4, True), ("out_of_memory", 5, True)]


def test_one_call_may_start_cuda_and_open_the_context(tmp_path):
    script = 'import torch\ntorch.zeros(8, device="cuda")\nprint("done")\n'
    assert blamed(script, tmp_path) == [("start", 2, True), ("context", 2, True)]


@pytest.mark.ray
def test_a_finding_names_the_line_that_opened_the_context(on_card):
    run = on_card(
        """
        gpus: 1
        env: {RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO: "0"}
        actors: {stray: {run: user_code.py:work, num_gpus: 0}}
        """,
        """
        import torch

        def work():
            torch.cuda.is_available()
            model = torch.nn.Linear(8, 8)
            model.cuda()
            return model(torch.ones(8, device="cuda")).shape
        """,
    )
    run.assert_only(no_unreserved_use="zero_gpu_worker_sees_all")
    [finding] = run.findings("no_unreserved_use")
    assert (finding.lines[0].code, finding.lines[0].exact) == ("model.cuda()", True)
