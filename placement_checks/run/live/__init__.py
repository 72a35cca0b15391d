"""A run that is still going on: its findings as they become certain, and its evidence so far."""
