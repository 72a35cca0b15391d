"""torch.compile in a process that has the probe."""

import json
import os
import subprocess
import sys

from placement_checks import startup
from placement_checks.observe.journal.events import RecordingFailure
from placement_checks.observe.journal.journal import Journal

JOB = """
import json, os, torch
from torch._dynamo import convert_frame

torch.cuda.get_device_name()
model, graphs, frames = torch.nn.Linear(4, 4), [], []
optimizer = torch.optim.Adam(model.parameters())
compile_frame = convert_frame.ConvertFrame.__call__

def noting(converter, frame, *arguments, **keywords):
    # Python's own modules hold no tensors. `os` is one of the frozen ones only from Python 3.11.
    if not frame.f_code.co_filename.startswith(("<frozen", os.__file__)):
        frames.append([frame.f_code.co_filename, frame.f_code.co_name])
    return compile_frame(converter, frame, *arguments, **keywords)

def backend(graph, _inputs):
    graphs.append(len(graph.graph.nodes))
    return graph

@torch.compile(backend=backend)
def step(batch):
    batch = batch + 1
    torch.cuda.set_device(0)
    model.cuda().to("cpu")
    os.environ["ANY"] = "1"
    model(batch).sum().backward()
    optimizer.step()

convert_frame.ConvertFrame.__call__ = noting
step(torch.ones(4))
print(json.dumps([graphs, frames]))
"""


def test_dynamo_meets_none_of_the_probes_frames_and_compiles_the_same_graphs(tmp_path):
    journal = Journal(tmp_path)
    journal.create()
    (tmp_path / "job.py").write_text(JOB)
    probed = os.environ | {startup.PROBE_VARIABLE: str(tmp_path), "PYTHONPATH": startup.python_path(os.environ)}
    alone, watched = (
        json.loads(subprocess.check_output([sys.executable, tmp_path / "job.py"], env=variables))
        for variables in (None, probed)
    )
    assert all(alone)
    assert watched == alone
    assert not [event for event in journal if isinstance(event, RecordingFailure)]
