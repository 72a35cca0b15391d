"""Keeps the evidence of a series of looks on the disk from first to last, for `inspect` and the Tune callback.

A look is one snapshot of a running cluster, taken from outside its workers.
"""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable
from pathlib import Path

from placement_checks import api
from placement_checks.checks.judge import judge
from placement_checks.errors import HarnessError, PlacementChecksError
from placement_checks.evidence import files, writing
from placement_checks.evidence.model import Evidence, Gap
from placement_checks.evidence.redaction import Redactor
from placement_checks.inspection.archive import Archive, Records
from placement_checks.report import artifacts

_MOST_OF_THE_TIME = 0.01
"""The share of the time that saving on the way may take. Each save takes longer than the last."""
_MOST_OF_A_CORE = 0.0005
"""The share of one core that it may take once records have been put away, as they are by looks without an end."""
_NOT_THE_END = "this was saved while the looks still went on, and what came after it is not known"


def marked_unfinished(evidence: Evidence) -> Evidence:
    """The evidence with a gap for all that is yet to come, so that it can fail and cannot pass."""
    rest = Gap(device=None, start=evidence.duration, end=evidence.duration, reason=_NOT_THE_END, kind="to_come")
    return dataclasses.replace(evidence, gaps=(*evidence.gaps, rest))


class Store:
    """The folder of one series. It is made under `parent` when it is first needed.

    While the looks go on, their evidence is saved now and then, for a process that is killed to leave behind. Each
    save takes the place of the one before only once it is whole. Several threads may save: each gathers its evidence
    when its turn has come, so that older evidence never replaces newer.
    """

    def __init__(self, parent: Path, name: str, say: Callable[[str], None], drafts: Path | None = None) -> None:
        """`say` tells the user of what could not be saved as it should. `drafts` is as for `writing.whole`."""
        self._parent, self._name, self._say, self._drafts = parent, name, say, drafts
        self._folder: Path | None = None
        self._spare: Path | None = None
        self._turn = threading.Lock()
        self._due_at = 0.0
        self._has_ended = False
        self._is_endless = False
        self._archive = Archive()
        self._redactor = Redactor.of({})

    def put_away(self, records: Records) -> None:
        """Keeps records that the evidence will no longer have. Each save adds them to it."""
        with self._turn:
            self._is_endless = True
            self._archive.add(records, self._redactor, self._spare or self._folder)

    def save_on_the_way(self, gather: Callable[[], Evidence], *, at_once: bool = False) -> None:
        """Saves the evidence if that is due. A failure is no error yet, since a disk may have room again by the end."""
        with self._turn:
            began, used = time.monotonic(), time.thread_time()
            if self._has_ended or (began < self._due_at and not at_once):
                return
            try:
                with contextlib.suppress(HarnessError):
                    self._write(marked_unfinished(gather()))
            finally:
                rest = (time.monotonic() - began) / _MOST_OF_THE_TIME
                if self._is_endless:
                    rest = max(rest, (time.thread_time() - used) / _MOST_OF_A_CORE)
                self._due_at = began + rest

    def save(self, gather: Callable[[], Evidence], *, is_last: bool, always_with_page: bool = False) -> api.Judged:
        """Saves the evidence with its reports, and gives its verdict. After the last, `save_on_the_way` does nothing.

        Raises `HarnessError`, whose message has the verdict, if no disk takes the evidence.
        """
        with self._turn:
            self._has_ended = is_last
            evidence = gather() if is_last else marked_unfinished(gather())
            try:
                judged = api.check_evidence(self._write(evidence))
            except HarnessError as error:
                result = judge(self._archive.added_to(evidence))
                verdict = self._redactor.text(f"The verdict was {result.verdict}: {result.message}")
                raise HarnessError(f"{error} {verdict}") from None
            finally:
                if is_last:
                    self._archive.close()
            try:
                artifacts.write_reports(judged, always_with_page=always_with_page)
            except HarnessError as error:
                self._say(f"{error}. `placement-checks check` and `report` can make them later.")
            return judged

    def _write(self, evidence: Evidence) -> Path:
        """Writes into the store's own folder or, while that does not take it, into a spare one. Gives the file."""

        def save_in(folder: Path, drafts: Path | None = None) -> Path:
            files.save(
                evidence, folder / files.FILE_NAME, Redactor.of({}), drafts=drafts, earlier=self._archive.encoded()
            )
            return folder / files.FILE_NAME

        try:
            self._folder = self._folder or artifacts.new_folder(self._parent, self._name)
            return save_in(self._folder, self._drafts)
        except OSError as error:
            problem = f"{self._folder}: the evidence cannot be written there: {error.strerror}"
        except PlacementChecksError as error:
            problem = str(error)
        try:
            if self._spare:
                return save_in(self._spare)
            self._spare = writing.in_spare_folder(save_in)
        except OSError as error:
            raise HarnessError(f"{problem}. Nor do the temporary files take it: {error.strerror}.") from None
        self._say(f"{problem}. For as long as that lasts, it goes to {self._spare}.")
        return self._spare / files.FILE_NAME
