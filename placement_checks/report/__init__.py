"""Results, written out for people and for scripts."""

import os


def wants_annotations() -> bool:
    """Whether this is a step of GitHub Actions. It stands here so that asking imports none of the reports."""
    return os.environ.get("GITHUB_ACTIONS") == "true"
