"""Where a run takes place: which real cards it gets and holds, or which simulated machine."""
