"""Looks for faults in Ray's own scheduler, with generated scenarios and the usual checks. The command `hunt` uses it.

- `generation` makes up scenarios, and `occupancy` vouches that all their work is sure to fit.
- `search` decides what runs next, and `running` runs it on Ray.
- `faults` keeps what was found in the hunt's folder, and `summary` reports it.
"""
