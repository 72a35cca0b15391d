"""Chooses where the Tune callback's results go: into the user's `out`, or into the experiment's own folder.

That folder may be in remote storage. The results are then written to the driver's copy of it, and uploaded.
"""

import posixpath
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks.file_names import RESULTS_FOLDER

_NAME = "placement-checks"


@dataclass(frozen=True)
class Destination:
    """The folder `name` under `parent`. The first three fields are as `Store` takes them."""

    parent: Path
    name: str = _NAME
    drafts: Path | None = None
    remote: Any = None
    """Tune's `StorageContext`, if `parent` is only the driver's copy of a folder in remote storage."""

    @classmethod
    def of(cls, trials: list[Any], out: Path | None) -> "Destination":
        """The destination for an experiment with these trials. Only a trial knows the experiment's folder."""
        if out or not trials:
            return cls(out or Path(RESULTS_FOLDER))
        storage = trials[0].storage
        if storage.storage_filesystem.type_name == "local":
            return cls(Path(storage.experiment_fs_path))
        copy = Path(storage.experiment_driver_staging_path)
        # Tune uploads the copy now and then. A restored experiment begins with an empty one, so a name that is free
        # there may be taken in the bucket. And an upload fails on a draft that it has listed, and that is then gone.
        return cls(copy, f"{_NAME}.{time.strftime('%Y-%m-%d_%H-%M-%S')}", drafts=copy.parent, remote=storage)

    def upload(self, folder: Path) -> None:
        """Copies the final results to remote storage, if any. Tune's last upload comes before it calls the callback."""
        if self.remote is None or folder.parent != self.parent:
            return
        filesystem, there = self.remote.storage_filesystem, posixpath.join(self.remote.experiment_fs_path, folder.name)
        filesystem.create_dir(there)
        for file in sorted(folder.iterdir()):
            with file.open("rb") as source, filesystem.open_output_stream(posixpath.join(there, file.name)) as copy:
                shutil.copyfileobj(source, copy)
