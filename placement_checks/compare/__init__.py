"""Compares runs, for the commands `diff` (between two results) and `bisect` (between releases of Ray).

- `traits` describes one run in words that another run of the same scenario would share.
- `changes` compares those descriptions, and pairs up the runs in two folders of results.
- `times` compares their accounts of GPU time.
- `bisecting` searches the releases for a change, and `bisection` is its answer.
"""
