"""Gathers the secrets of one run, for whatever writes or prints something of it, in the keeper or in the harness.

The job brings the secrets of the scenario and of the shell. To them come those that the run's processes confide, in a
file beside the journal, and the literals in the user's source files, whose lines a traceback or a finding may quote.
The harness is the process that the user started. The keeper is the process that supervises a run.
"""

import copy
import os
import re
from collections.abc import Iterable
from pathlib import Path

from placement_checks.checks.result import Finding
from placement_checks.evidence import secrets, secrets_in_code, secrets_in_scripts
from placement_checks.evidence.model import Evidence
from placement_checks.evidence.redaction import Redactor
from placement_checks.observe.journal.confided import Confided
from placement_checks.observe.probe.stacks import is_users
from placement_checks.run.job import Job

_FRAME = re.compile(rb'File "([^"\n]{1,1024}\.py)", line \d')
_LARGEST_SOURCE = 2**20
"""A source file of more bytes than this is not searched for secrets."""


class RunSecrets:
    """The secrets of a run, as far as they are known.

    Each writer makes its own, and calls `catch_up`, `for_evidence` or `for_finding` just before it writes.
    """

    def __init__(self, job: Job) -> None:
        self.redactor = copy.copy(job.redactor)
        """It masks every secret that has been learnt so far."""
        self._working_folder = job.working_folder
        self._confided = Confided(job.folder)
        self._seen_files: set[str] = set()
        self._read_files(word for word in job.command if word.endswith((".py", ".sh")))

    def catch_up(self) -> None:
        """Learns what the run's processes have confided since the last call."""
        learnt: set[str] = set()
        for path, value, is_inherited in self._confided.read_new():
            learnt |= secrets.in_shell({path[0]: str(value)}) if is_inherited else secrets.in_setting(path, value)
        self.redactor.learn(learnt)

    def read_files_named_in(self, output: bytes) -> None:
        """Learns the secrets in the user's files that the output's tracebacks name."""
        self._read_files(map(os.fsdecode, _FRAME.findall(output)))

    def for_evidence(self, evidence: Evidence) -> Redactor:
        """The redactor, once it knows the secrets in the files that this evidence quotes."""
        calls = [call for process in evidence.processes for call in process.calls]
        sites = filter(None, [evidence.outcome.site, *(call.site for call in calls)])
        self._read_files(site.path for site in sites)
        for error in {evidence.outcome.error, *(call.error for call in calls)}:
            self.read_files_named_in(secrets.as_bytes(error or ""))
        self.catch_up()
        return self.redactor

    def for_finding(self, finding: Finding) -> Redactor:
        """The redactor, once it knows the secrets in the lines that this finding quotes."""
        self._read_files(line.path for line in finding.lines)
        for line in finding.lines:  # its file may be on another host, and the finding's message quotes it too
            self.redactor.learn(secrets_in_code.PythonSource(line.code).secrets)
        self.catch_up()
        return self.redactor

    def _read_files(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._seen_files:
            self._seen_files.add(path)
            text = _text_of(self._working_folder / path) if is_users(path, "__main__") else ""
            is_script = path.endswith(".sh")
            self.redactor.learn(
                secrets_in_scripts.found_in(text) if is_script else secrets_in_code.PythonSource(text).secrets
            )


def _text_of(file: Path) -> str:
    """The file's text. It is empty for a file that is on another host, or that is no ordinary source file."""
    try:
        if file.is_file() and file.stat().st_size <= _LARGEST_SOURCE:
            return file.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError):
        pass
    return ""
