"""For each row of the table: the fault gets its cause and remedy, and with that remedy applied the run passes."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks import api, scenario
from placement_checks.checks import catalogue
from placement_checks.checks.explain.causes import CAUSES
from tests.integration.observed import WORKLOADS
from tests.integration.remedies import borrowing, failures, idleness, table, waits

TABLES = (table, failures, borrowing, waits, idleness)
PROOFS = [proof for rows in TABLES for proof in rows.PROOFS]
NOT_PRODUCED = {cause: why for rows in TABLES for cause, why in rows.NOT_PRODUCED.items()}

each_proof = pytest.mark.parametrize("proof", PROOFS, ids=[f"{it.cause}, {it.setting}" for it in PROOFS])


def load(folder, yaml, code):
    (folder / "user_code.py").write_text(code)
    (folder / "case.yaml").write_text(yaml.replace("PYTHON", sys.executable))
    [loaded] = scenario.load(folder / "case.yaml")
    return loaded


@pytest.fixture(scope="module")
def results():
    """Many faults mend to the same scenario, which need run only once."""
    return {}


@pytest.fixture
def run(results, tmp_path, monkeypatch):
    def result_of(files):
        if files not in results:
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            for helper in (WORKLOADS / "board.py", Path(__file__).with_name("light.py")):
                shutil.copy(helper, folder)
            monkeypatch.setenv("WORKLOAD_BOARD", tempfile.mkdtemp(dir=tmp_path))
            results[files] = api.run_scenario(load(folder, *files), out=folder / "out", gpus="simulated").result
        return results[files]

    return result_of


def told(result):
    found = (f"{it.cause}: {it.message} {it.remedy}" for check in result.checks for it in check.findings)
    return "\n".join([result.message, *found])


@pytest.mark.ray
@pytest.mark.slow
@each_proof
def test_the_printed_remedy_makes_the_run_pass(proof, run):
    faulty = run(proof.files(mended=False))
    remedies = [it.remedy for check in faulty.checks for it in check.findings if it.cause == proof.cause]
    assert faulty.verdict in ("fail", "inconclusive"), told(faulty)
    assert any(proof.says in remedy for remedy in remedies), told(faulty)
    mended = run(proof.files(mended=True))
    assert mended.verdict == "pass", told(mended)


def test_every_cause_has_a_proof_or_a_reason_why_no_scenario_produces_it():
    catalogue.checks()  # some causes are defined beside their check
    proven = {proof.cause for proof in PROOFS}
    assert sorted(set(CAUSES) - proven - set(NOT_PRODUCED)) == [], "add a row to table.py"
    assert (proven | set(NOT_PRODUCED)) <= set(CAUSES)
    assert proven.isdisjoint(NOT_PRODUCED)


def test_every_row_is_a_scenario_that_its_edit_changes(tmp_path):
    """So that CI, which leaves the runs out, still sees a row go stale."""
    for proof in PROOFS:
        faulty, mended = proof.files(mended=False), proof.files(mended=True)
        assert proof.says, proof.cause
        assert faulty != mended, proof.cause
        for files in (faulty, mended):
            load(tmp_path, *files)
