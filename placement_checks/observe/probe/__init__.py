"""The probe: the code that runs inside every Python process of a run, and journals what that process does with GPUs.

`startup/site/sitecustomize.py` installs it before the process runs any code of its own. It imports only the standard
library (`tests/unit/test_probe_imports.py` holds it to that), and even there it avoids what is slow to import.

Start with `installation`, which puts the parts together, and `probe`, which holds the rules that all parts keep to.

The process's own state:

- `probe`: the `Probe`, which names the process, decides when to read its GPU state, and journals the changes.
- `self_reading`: takes one such reading, from the environment, libcuda and torch's allocator.
- `allocator`: reads torch's allocator, to tell a context in use from an empty one.
- `native_libraries`: tells whether code other than torch's can reach the GPUs.
- `turns`: the probe's lock, which cannot deadlock with the job.

The parts that hook other people's functions. They call the `Probe`, which imports none of them:

- `torch_probe`: torch's start of CUDA, and the calls that bear on reading its allocator.
- `call_probe`: which line wrote the mask or opened a context. It uses `stepping` and `stacks`.
- `children`: keeps the probe in the programs that the process starts.
- `pools`: says for which task a long-lived subprocess works.
- `work_probe`: Ray's tasks, actors and placement groups. It journals Tune's trials through `holder_events`.
- `driver_probe`: in a driver, what only Ray's tables can tell. It follows Ray's queues with `waits`.
- `secret_probe`: values that the harness may have to mask. It searches configs with `settings`.
"""
