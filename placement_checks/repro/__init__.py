"""From a failing run to a bug report that a maintainer can run."""
