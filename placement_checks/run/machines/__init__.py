"""Decides where a run takes place: on which real cards, or on which simulated machine. It runs in the harness.

- `sites` makes that decision for `runner`, and builds simulated machines.
- `real_cards` chooses among the machine's cards.
- `leases` keeps other runs off the chosen ones.

The harness is the process that the user started.
"""
