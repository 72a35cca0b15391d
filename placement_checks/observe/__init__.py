"""Records what each process reserved, was assigned, could see and used, and assembles that into evidence.

- `probe`: runs inside each Python process of a run, and tells what that process sees.
- `sampler`: one process on each host, which reads NVML and so sees the GPUs from outside.
- `journal`: the file that both write to, and its kinds of event.
- `assemble`: turns a journal into evidence.
- `survey`: one look at a host from outside, for `inspection`, which has neither a probe nor a journal.
- `meter`: measures how busy each process keeps a card, for the sampler and, through `metering`, for the survey.
  `smoothing` turns its readings into changes, and `traces` folds those into the evidence.
- `builders`: makes the parts of the evidence that assembly and inspection have in common.
- `roles`: names a worker by what it runs.
- `bookkeeper`: decides when Ray's books are read, for the probe and for `inspection`.
- `procfs`: reads /proc.
- `ids`: makes the names of processes and devices, and takes them apart.
"""
