"""Writes the index of a pytest session: one entry for each scenario, with links to its page, text and evidence."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from placement_checks.errors import UsageError
from placement_checks.report.html import location, rendering
from placement_checks.standing.suite import Conclusion, SuiteEntry, tally, worst_first


def write(entries: Sequence[SuiteEntry], conclusion: Conclusion, folder: Path) -> None:
    """Writes index.html into the folder. It replaces an earlier index, but nobody else's file. Raises `UsageError`."""
    path = folder / location.INDEX
    rows = [(entry, _links(entry, folder)) for entry in worst_first(entries)]
    written = datetime.now().astimezone().isoformat(" ", "seconds")
    text = rendering.fill("index.html", rows=rows, conclusion=conclusion, tally=tally(entries), written=written)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        location.put(path, text)
    except OSError as error:
        raise UsageError(f"{path}: the index cannot be written there: {error.strerror}") from None


def _links(entry: SuiteEntry, folder: Path) -> dict[str, str]:
    """Links to the entry's files. They are relative, so that they work in a downloaded copy of the folder."""
    if entry.evidence is None:
        return {}
    evidence = Path(entry.evidence)
    files = {"page": location.page_for(evidence), "text": evidence.with_name("report.txt"), "evidence": evidence}
    return {
        name: quote(os.fsencode(os.path.relpath(path, folder))) for name, path in files.items() if os.path.isfile(path)
    }
