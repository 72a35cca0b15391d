"""Keeps the report of the smallest failing case so far on the disk, so that nothing that ends `repro` loses it."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from placement_checks.errors import HarnessError, PlacementChecksError, UsageError
from placement_checks.evidence import files, writing
from placement_checks.repro.case import Case, the_fault
from placement_checks.repro.folder import ReportFolder


class Smallest:
    """The smallest failing case so far. At first that is the original one.

    The command `repro` calls `keep` with each smaller case that it finds, and `finish` at its end.
    """

    def __init__(self, first: Case, out: Path, check: str | None, *, is_only_copy: bool = True) -> None:
        """`check` is as for `the_fault`. `is_only_copy` says that the cases come from runs that are not kept."""
        self._is_only_copy = is_only_copy
        self.out, self.check = out, the_fault(first, check).name
        self._case, self._folder = first, ReportFolder(out)
        self._caveats: list[str] | None = None
        """None until the report of this case is written."""

    def keep(self, case: Case) -> None:
        """Take this case, and write its report.

        A report that cannot be written is no error yet: a smaller case may lack the obstacle, or the disk may clear.
        """
        self._case, self._caveats = dataclasses.replace(case, releases=self._case.releases), None
        with contextlib.suppress(PlacementChecksError):
            self._caveats = self._folder.write(self._case, self.check)

    def finish(self) -> list[str]:
        """See that the report is in `out`, and return its caveats. If it cannot be, the error says where it is."""
        if self._caveats is not None:
            return self._caveats
        try:
            return self._folder.write(self._case, self.check)
        except HarnessError as error:
            spare = _in_spare_folder(lambda folder: ReportFolder(folder).write(self._case, self.check))
            raise HarnessError(f"{error}. It is in {spare} instead." if spare else str(error)) from None
        except UsageError as error:  # something in the user's files, which no other disk would change
            if not self._is_only_copy:
                raise
            spare = _in_spare_folder(lambda folder: files.save(self._case.evidence, folder / files.FILE_NAME))
            raise UsageError(f"{error}\nThe failing run's evidence is in {spare}." if spare else str(error)) from None


def _in_spare_folder(write: Callable[[Path], object]) -> Path | None:
    """The spare folder into which `write` has written, or None if that fails too."""
    with contextlib.suppress(OSError, PlacementChecksError):
        return writing.in_spare_folder(write)
    return None
