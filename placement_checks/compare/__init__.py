"""Compares runs: `diff` between two results, and `bisect` between releases of Ray."""
