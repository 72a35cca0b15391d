"""Decides what Ctrl-C, Ctrl-Z and other signals do to a run, and how they reach a watched script.

- `interrupts` holds Ctrl-C and SIGTERM back until the results are saved, and `other_signals` turns the other deadly
  signals into SIGTERM.
- `signal_relay` gives a watched script the signals that were meant for it, with the help of the `witness`.
- `job_control` makes Ctrl-Z and `fg` work for that script.

The witness is a process of its own. All the rest runs in the harness (the process that the user started).
"""
