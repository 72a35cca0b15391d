"""The folder that the hardware tests leave. It can be published, and copied to tests/unit/saved/recordings/ as it is.

summary.json              the machine, the versions, and what became of each test
answers.json              torch's answers to tests/questions
runs/NAME/evidence.json   a run that a test made
runs/NAME/journal.jsonl.gz  what its processes wrote, where the test could get at that
runs/NAME/run.json        the test's id, and how both were judged at the time
"""

import gzip
import itertools
import json
import re
import sys
import tempfile
import uuid
from pathlib import Path

from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.evidence.anonymise import Anonymiser
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets import each_text
from placement_checks.gpu.inventory import bare_uuid
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.journal import Journal
from placement_checks.startup import JOURNAL_FILE

ROOT = Path(__file__).parents[2]
FOLDER_VARIABLE = "PLACEMENT_RECORDING"
"""Tells the hardware tests where to keep their runs."""
PARENT_FOLDER = Path("placement-recordings")
"""Apart from other results, so that `diff` does not take these runs for a nightly job's."""
SUMMARY, ANSWERS = "summary.json", "answers.json"
_JOURNAL, _NOTES = "journal.jsonl.gz", "run.json"
_NO_EVIDENCE = Evidence(scenario=Subject(name="", path=""), gpus="real", outcome=Outcome(kind="finished"))


class Scrubber:
    """Takes secrets, host and user names, this machine's folders and its cards' UUIDs out of plain data."""

    def __init__(self, card_uuids, evidence=_NO_EVIDENCE):
        self._anonymiser = Anonymiser(evidence, Redactor.of({}))
        folders = {str(ROOT): "/project", sys.base_prefix: "/python", sys.prefix: "/python"}
        self._aliases = [
            (re.compile(rf"(?<![\w.]){re.escape(folder)}(?![\w.-])"), folders[folder])
            for folder in sorted(folders, key=len, reverse=True)
        ]
        for number, card in enumerate(card_uuids, start=1):
            self._aliases.append((re.compile(re.escape(bare_uuid(card)), re.IGNORECASE), str(uuid.UUID(int=number))))

    def data(self, value):
        return each_text(self._with_aliases(value), self._anonymiser.text)

    def save(self, evidence, path):
        files.save(self._anonymiser.evidence(evidence), path)
        path.write_text(self._replace(path.read_text()))

    def _with_aliases(self, value):
        return json.loads(self._replace(json.dumps(value)))  # as text, since a UUID may be a key

    def _replace(self, text):
        for pattern, alias in self._aliases:
            text = pattern.sub(alias, text)
        return text


class Run:
    """One folder under `runs/`."""

    def __init__(self, folder):
        self.folder = folder
        self.has_journal = (folder / _JOURNAL).exists()

    @classmethod
    def keep(cls, recording, test, evidence, journal=None, began=None):
        """Adds a run. `journal` is that file's content, and `began` the run's start on the journal's clock."""
        devices = sorted(evidence.devices, key=lambda device: device.index)
        scrubber = Scrubber([device.uuid for device in devices], evidence)
        folder = _new_folder(recording / "runs", test)
        scrubber.save(evidence, folder / files.FILE_NAME)
        if journal is not None:
            lines = (json.dumps(scrubber.data(json.loads(line))) + "\n" for line in journal.splitlines())
            (folder / _JOURNAL).write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
        run = cls(folder)
        notes = {"test": test, "began": began, "judged": judgement(evidence)}
        (folder / _NOTES).write_text(json.dumps(notes, indent=1) + "\n")
        return run

    @property
    def notes(self):
        return json.loads((self.folder / _NOTES).read_text())

    def evidence(self):
        return files.load(self.folder)

    def assembled_again(self):
        """The evidence that today's code makes of the journal."""
        saved, began = self.evidence(), self.notes["began"]
        heading = Evidence(scenario=saved.scenario, gpus=saved.gpus, outcome=saved.outcome, versions=saved.versions)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, JOURNAL_FILE).write_bytes(gzip.decompress((self.folder / _JOURNAL).read_bytes()))
            return assemble(heading, Journal(folder), began=began, ended=began + saved.duration)


def runs_in(recording):
    """The notes are written last, so a run that was stopped while it was being kept is left out."""
    return [Run(notes.parent) for notes in sorted(recording.glob(f"runs/*/{_NOTES}"))]


def summary_of(recording):
    return json.loads((recording / SUMMARY).read_text())


def judgement(evidence):
    """The verdict, and each check that complains with its causes."""
    result = judge(evidence)
    complaints = {
        check.name: {"verdict": check.verdict, "causes": sorted({finding.cause for finding in check.findings})}
        for check in result.checks
        if check.verdict not in ("pass", "not_applicable")
    }
    return {"verdict": result.verdict, "complaints": complaints}


def _new_folder(parent, test):
    name = re.sub(r"[^A-Za-z0-9]+", "-", test.rpartition("::")[2].removeprefix("test_")).strip("-")
    candidates = (parent / f"{name}-{number}" for number in itertools.count(1))
    folder = next(candidate for candidate in candidates if not candidate.exists())
    folder.mkdir(parents=True)
    return folder
