import dataclasses
import sys

import pytest

import placement_checks as pc
from placement_checks.checks import custom
from placement_checks.evidence.model import Gap, Outcome
from tests.unit.records import Run
from tests.unit.saved import SAVED


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})
    yield
    custom._advertised.cache_clear()


def judged(check=None, expect=None, **changes):
    if check:
        pc.register_check("mine")(check)
    evidence = pc.load_evidence(SAVED / "version-1-pass.json")
    subject = dataclasses.replace(evidence.scenario, expect=expect or {"mine": 3})
    return pc.judge(dataclasses.replace(evidence, scenario=subject, **changes))


@pytest.mark.parametrize(("verdict", "status"), [("pass", 0), ("fail", 1), ("inconclusive", 3)])
def test_its_answer_counts_like_any_other(verdict, status):
    result = judged(lambda evidence, argument: pc.Answer(verdict, f"{len(evidence.holders)} and {argument}"))
    assert (result.verdict, result.exit_status, result.checks[-1].message) == (verdict, status, "2 and 3")


@pytest.mark.parametrize("check", [lambda *_: None, lambda *_: True, lambda *_: 1 / 0, lambda *_: pc.Answer("ok", "")])
def test_anything_but_an_answer_is_an_error(check):
    assert (judged(check).verdict, judged(check).exit_status) == ("error", 4)


def test_it_cannot_pass_over_a_gap():
    result = judged(lambda *_: pc.Answer("pass", "fine"), gaps=(Gap(device=None, start=0, end=99, reason="blind"),))
    assert result.checks[-1].verdict == "inconclusive"


def test_its_pass_is_no_fact_about_gpus():
    pc.register_check("mine")(lambda *_: pc.Answer("pass", "fine"))
    run = Run(mine=True)
    run.trial("a")
    assert (run.verdict("mine"), run.judged().verdict) == ("pass", "inconclusive")


def test_a_built_in_check_cannot_be_replaced():
    with pytest.raises(pc.UsageError, match="built-in"):
        pc.register_check("released")


def test_an_advertised_check_is_imported_only_to_judge(tmp_path, monkeypatch):
    (tmp_path / "their_checks.py").write_text(
        "from placement_checks import Answer\nno = lambda *_: Answer('fail', 'no')"
    )
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[placement_checks.checks]\nmine = their_checks:no\n")
    monkeypatch.syspath_prepend(tmp_path)
    custom._advertised.cache_clear()
    written = {"gpus": 1, "tune": {"run": "hold_gpu"}, "expect": {"mine": {"n": 1}}, "reproduces": ["mine"]}
    scenario = pc.build_scenario(written)
    assert scenario.expect.as_dict() == scenario.as_document()["expect"] == {"mine": {"n": 1}}
    assert "their_checks" not in sys.modules
    assert judged().message == "mine failed."


def test_a_failed_script_is_no_pass_even_with_completed_turned_off():
    outcome = Outcome(kind="finished", message="The script exited with status 1.", script_status=1)
    assert judged(expect={"completed": True}, outcome=outcome).verdict == "fail"
    assert judged(expect={"completed": False}, outcome=outcome).verdict == "inconclusive"
