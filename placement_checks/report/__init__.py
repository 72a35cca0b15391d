"""Writes results out, for people and for scripts. It decides nothing: `checks` and `standing` have done that.

- One run: `terminal` as text, `json_report` as JSON, and `html` as a page. `artifacts` puts them in the run's folder.
- One scenario, after all its runs: `standing` as text and JSON, and `annotations` for GitHub Actions.
- A job of many scenarios: `markdown` as a summary for CI, and `html` as an index.
- `plan` is what `validate` prints, and `cards` is the table of `inspect`.
- `account` words the account of GPU time for all of them.
- `text`, `table` and `rerun` make the parts: safe lines, fitted tables, and shell lines that run a scenario again.
"""

import os


def wants_annotations() -> bool:
    """Whether this is a step of GitHub Actions. It stands here so that asking imports none of the reports."""
    return os.environ.get("GITHUB_ACTIONS") == "true"
