"""The file in which the processes of a run confide the values that may be secrets, one JSON array a line.

The probe writes it, and the harness (the process that the user started) reads it to learn what it must mask. It lies
beside the journal, in the run's private folder, and goes with that. It is no part of the journal, so that no copy of a
journal holds a secret, and so that the harness can ask for news before every line of the job's log at no cost.
"""

import json
import os
from collections.abc import Iterable, Sequence

Candidate = tuple[Sequence[str], str | int, bool]
"""The names that lead to a value, the value, and whether it is a variable with which the process was started."""

_FILE = "confided.jsonl"


class Confided:
    """A handle on that file, for adding to it and for reading on from where this handle last stopped."""

    def __init__(self, run_folder: str | os.PathLike[str]) -> None:
        self._path = os.path.join(run_folder, _FILE)
        self._read_up_to = 0

    def add(self, candidates: Iterable[Candidate]) -> bool:
        """Appends the candidates, and returns whether that worked. The folder may be gone, or not there yet."""
        # Each line also begins with a newline, so that one which was cut short does not spoil the next.
        lines = "".join(f"\n{json.dumps(candidate)}\n" for candidate in candidates).encode()
        if not lines:
            return True
        try:
            descriptor = os.open(
                self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600
            )
            try:
                # Once the run is over, another user could make a folder of the same name.
                return os.fstat(descriptor).st_uid == os.geteuid() and os.write(descriptor, lines) == len(lines)
            finally:
                os.close(descriptor)
        except OSError:
            return False

    def read_new(self) -> list[Candidate]:
        """Returns the candidates since the last call, without repeats among them."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._read_up_to)
                text = file.read()
        except OSError:
            return []
        whole = text[: text.rfind(b"\n") + 1]  # the rest is still being written
        self._read_up_to += len(whole)
        candidates: list[Candidate] = []
        for line in dict.fromkeys(whole.splitlines()):
            try:
                path, value, is_inherited = json.loads(line)
            except ValueError:
                continue
            candidates.append((path, value, is_inherited))
        return candidates
