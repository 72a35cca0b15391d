"""Where pages lie. Apart from the rest, so that naming a page does not load the templates."""

import os
from pathlib import Path

from placement_checks.evidence.files import FILE_NAME

INDEX = "index.html"


def page_for(evidence: Path) -> Path:
    """`evidence` is an evidence file, or a run's folder."""
    if os.path.isdir(evidence):
        evidence /= FILE_NAME
    return evidence.with_name("report.html" if evidence.name == FILE_NAME else f"{evidence.stem}.html")


def existing_page(evidence: Path) -> Path | None:
    page = page_for(evidence)
    return page if os.path.isfile(page) else None
