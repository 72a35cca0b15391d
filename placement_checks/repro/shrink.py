"""Searches for a smaller scenario that still fails, for `repro --minimise` and for `hunt`.

Each kind of workload offers cuts, such as one actor fewer. The search runs nothing itself: a callback says whether a
cut still fails.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from placement_checks.scenario.documents import Document
from placement_checks.workloads import KINDS
from placement_checks.workloads.cuts import Cut


class Shrunk(NamedTuple):
    """The smallest scenario that was seen to fail."""

    document: Document
    runs: int
    is_minimal: bool
    """False if the budget ended the search."""


def shrink(
    document: Document,
    still_fails: Callable[[Cut], bool],
    *,
    budget: int,
    is_valid: Callable[[Document], bool] = lambda _: True,
    bundles: Sequence[dict[str, float]] = (),
    refused: set[str] | None = None,
) -> Shrunk:
    """Tries cuts, the largest first, and keeps each that still fails. Only valid ones are run, and none twice.

    `bundles` are what a trial reserved, which the built-in trainable asks for in place of one that asks by itself.
    `refused` gathers the labels of the cuts that lost the fault, so that a later search can go on from this one.
    """
    [kind] = (KINDS[key] for key in KINDS if key in document)
    refused = set() if refused is None else refused
    seen = {_identity(document)}
    runs = 0
    while True:
        for cut in kind.cuts(document, bundles):
            if cut.label in refused or _identity(cut.document) in seen or not is_valid(cut.document):
                continue
            if runs == budget:
                return Shrunk(document, runs, is_minimal=False)
            runs += 1
            seen.add(_identity(cut.document))
            if still_fails(cut):
                document = cut.document
                break
            refused.add(cut.label)
        else:
            return Shrunk(document, runs, is_minimal=True)


def _identity(document: Document) -> str:
    return json.dumps(document, sort_keys=True)
