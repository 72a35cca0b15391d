"""Self-contained HTML: a page for a run, and an index for a suite."""
