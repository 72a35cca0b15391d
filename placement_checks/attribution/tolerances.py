"""Every tolerance of time by which evidence is assembled and judged, in seconds.

A run is seen by several observers: the probe in each process, the NVML sampler, and the driver's reading of Ray's
tables. Each notices the same fact a little later than the others. The tolerances here say how much later is normal.
One that is too small raises false alarms on a loaded machine, and one that is too large hides short faults.

`observe/assemble/`, `attribution/`, `checks/`, `inspection/` and `run/` read them. They depend on each other, and on
the pace at which the observers work, which is set beside each observer. `tests/unit/test_tolerances.py` holds them to
the relations that are stated below, so run it after changing one.
"""

# How far NVML's view may differ from what happened.

UNSEEN_SPAN = 0.25
"""A context can come and go within this time without being sampled. It is the sampler's interval."""

SIGHT_DELAY = 1.0
"""How long after the fact NVML may show a new context, or more memory. It covers several samples."""

SIGHT_SKEW = 2.0
"""How far the sampler's sight of a context and its own process's may differ. Either may be `SIGHT_DELAY` late."""

SHORTEST_LULL = 2.0
"""A shorter pause in a process's kernels may count as busy. It takes several readings to see one."""

# How far one process's word may trail another's.

CLOCK_ERROR = 0.1
"""How much too late another node's events may be dated. It is less than any delay that orders events."""

EXIT_NEWS_DELAY = 0.5
"""How long after its successor's start the word may come that a worker is exiting."""


ORPHAN_DELAY = 2.0
"""How long Ray may take to end an actor or task that has lost its last handle, or its owner."""

JOURNAL_DELAY = 2.5
"""How long until all word of a moment is in the journal. It exceeds each of the delays above."""

TABLES_DELAY = 15.0
"""How long until the journal has what only Ray's tables tell.

They tell that a worker is dead, or that a process without the probe is a worker.
"""

# How long a holder may take to let go of its GPU.

TAKING_DOWN = 3.0
"""How long after a trial's end its workers have been told to end, unless they are to live on."""

RELEASE_GRACE = 10.0
"""How long a context may outlive its holder. It exceeds `TAKING_DOWN` and `SIGHT_SKEW` together."""

EXIT_GRACE = 60.0
"""How long a context may outlive its holder if its process began to exit within `RELEASE_GRACE`.

On a loaded machine an exit can be slow.
"""

LONGEST_PAUSE = RELEASE_GRACE / 2
"""The longest time between two looks from outside across which a context counts as one.

After a longer pause, nothing says for how long the context has been without work.
"""

# How long events stay in the window, the recent part of the journal that is judged while a run goes on.

WINDOW_SPAN = 20.0
"""How long every event is kept. It exceeds `TABLES_DELAY`, the longest time for which a finding is held back."""

PLAIN_TASK_SPAN = 0.5
"""How long repeated tasks away from the GPUs are kept. It is long enough for a context of theirs to be sampled."""

WINDING_UP = 10.0
"""A script that has caught a worker's error, and exits for it, takes this long to shut Ray down and end."""
