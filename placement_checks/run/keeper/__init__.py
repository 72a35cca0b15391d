"""The keeper: the process that is the parent of all others in a run, has them observed, and saves the evidence.

- `keeper` is its program. It follows `owned_run` for a scenario, and `watched_run` for a watched script.
- `observers` starts and stops the samplers and the companion, and `run_state` follows their journal.
- `saving` turns the journal into the evidence file.
- `sweep` finds and ends a run's processes, and `survivors` names those that outlive a watched script.
- `leftovers` deals with the files that a scenario leaves.
- `node_keeper` is a program of its own, which tidies up on each node of an existing cluster.
"""
