"""The journal: the file that every process of a run appends to, and the kinds of event in it.

The probe imports this package in the user's processes, so it keeps to the standard library.

- `journal`: writes and reads the file.
- `events`: the base class, and the events about processes, devices and the run.
- `work_events`: the events about Ray's tasks, actors, placement groups and trials.
- `run_events`: the events about Ray's own daemons and nodes.
- `confided`: a second file, for values that may be secrets and must stay out of the journal.
- `sample_requests`: the socket over which a process asks its host's sampler to read NVML at once.
"""
