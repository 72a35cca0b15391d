import json
import random

import pytest
from click.testing import CliRunner

from placement_checks import api, releases
from placement_checks.cli import main
from placement_checks.compare import bisecting
from placement_checks.compare.bisection import Skipped, Tried, saved_beside
from placement_checks.errors import UnmetError
from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.report import artifacts
from tests.unit.records import overwritten_mask, two_trials

RELEASES = [f"2.{minor}.0" for minor in range(31, 51)]


def searched(outcomes):
    """One letter for each release: `.` passes, `?` is skipped, and any other is the check that fails."""
    by_release = dict(zip(RELEASES, outcomes, strict=False))

    def trial(release, _):
        letter = by_release[release]
        if letter == "?":
            return Skipped(release=release, reason="no wheel")
        return Tried(release=release, failed=tuple(letter.strip(".")))

    return bisecting.search("example", list(by_release), trial)


@pytest.mark.parametrize("seed", range(40))
def test_the_nearest_releases_with_a_verdict_in_either_direction(seed):
    chance = random.Random(seed)
    first, second = chance.sample(".xy", 2)
    change = chance.randrange(1, len(RELEASES))
    outcomes = [chance.choice([first if at < change else second] * 3 + ["?"]) for at in range(len(RELEASES))]
    answer = searched(outcomes)
    if first in outcomes and second in outcomes:
        wanted = RELEASES["".join(outcomes).rindex(first)], RELEASES[outcomes.index(second)]
        assert (answer.before, answer.after, answer.exit_status) == (*wanted, 0)
        assert len(answer.tried) <= 2 + 6
    else:
        assert (answer.before, answer.after, answer.exit_status) == (None, None, 3)


def test_skipped_releases_between_the_sides_are_named():
    answer = searched("xx??..")
    assert "may also have come with 2.33.0 and 2.34.0" in answer.message
    assert [it.release for it in answer.skipped] == ["2.33.0", "2.34.0"]


def test_a_second_change_is_pointed_out():
    assert searched("xxyyy..").message.endswith("fails y on 2.33.0. It changes again by 2.37.0, where it passes.")


@pytest.mark.parametrize(("outcomes", "words"), [("..x..", "no change"), ("??x?", "Fewer than two")])
def test_no_answer(outcomes, words):
    answer = searched(outcomes)
    assert (answer.after, words in answer.message) == (None, True)


@pytest.fixture
def bisect(monkeypatch, write_scenario, tmp_path):
    """The command, with records in place of runs. `evidence_on` gets the release's minor number and the run's."""

    def bisect(evidence_on, *options, ends=("2.31", "2.50.0")):
        runs = []

        def run_scenario(scenario, *, out, ray, **_):
            assert not scenario.reproduces
            runs.append(ray)
            file = artifacts.new_folder(out, scenario.name) / files.FILE_NAME
            files.save(evidence_on(int(ray.split(".")[1]), runs.count(ray)), file)
            return api.check_evidence(file)

        monkeypatch.setattr(api, "run_scenario", run_scenario)
        monkeypatch.setattr(releases, "offered", lambda: RELEASES)
        file = write_scenario("gpus: 1\nactors: {a: {num_gpus: 1}}\nreproduces: [distinct_devices]")
        arguments = ["bisect", str(file), "--between", *ends, "--out", str(tmp_path / "out"), *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return bisect


def mended_in_40(minor, _):
    return (overwritten_mask() if minor < 40 else two_trials()).evidence(ray=f"2.{minor}.0")


def test_the_answer_has_the_diff_and_stays_beside_both_sides(bisect, tmp_path):
    answer = bisect(mended_in_40, ends=("2.50.0", "2.31"))
    assert answer.exit_code == 0
    assert "(ray 2.39.0 -> 2.40.0)\n  verdict: fail -> pass" in answer.stdout
    for release in ("2.39.0", "2.40.0"):
        [folder] = (tmp_path / f"out/ray-{release}").iterdir()
        saved = saved_beside(folder / files.FILE_NAME)
        assert (saved.before, saved.after, saved.verdict_before, saved.failed_after) == ("2.39.0", "2.40.0", "fail", ())
    assert saved_beside(tmp_path) is None


def not_installed():
    raise releases.UnavailableRayError("Ray cannot be installed.")


@pytest.mark.parametrize(
    "spoilt",
    [
        not_installed,
        lambda: overwritten_mask().evidence(Outcome(kind="broken", message="Ray died.")),
        lambda: two_trials().evidence("timeout"),
        lambda: two_trials().evidence(Outcome(kind="finished", message="It exited with 1.", script_status=1)),
    ],
    ids=["not installed", "error", "inconclusive", "the script does not run"],
)
def test_a_release_without_a_verdict_is_never_a_side(bisect, spoilt):
    answer = json.loads(
        bisect(lambda minor, run: spoilt() if minor == 40 else mended_in_40(minor, run), "--json").stdout
    )
    assert (answer["before"], answer["after"]) == ("2.39.0", "2.41.0")
    assert [it["release"] for it in answer["skipped"]] == ["2.40.0"]


@pytest.mark.parametrize(("repeat", "after"), [(1, None), (3, "2.45.0")])
def test_repeats_find_a_rare_fault(bisect, repeat, after):
    def rare(minor, run):
        return (overwritten_mask() if minor >= 45 and run == 2 else two_trials()).evidence()

    assert json.loads(bisect(rare, "--json", "--repeat", str(repeat)).stdout)["after"] == after


def test_gpus_that_do_not_meet_the_scenario_end_the_search(bisect):
    def unmet(*_):
        raise UnmetError("It needs 4 GPUs.")

    answer = bisect(unmet)
    assert (answer.exit_code != 0, answer.output) == (True, "It needs 4 GPUs.\n")


@pytest.mark.parametrize(
    ("ends", "complaint"),
    [
        (("2.40", "2.40.0"), "two different releases"),
        (("2.9.0", "2.40.0"), "too old"),
        (("old", "2.40.0"), "names no Ray"),
    ],
)
def test_bad_ends(bisect, ends, complaint):
    answer = bisect(mended_in_40, ends=ends)
    assert (answer.exit_code, complaint in answer.output) == (2, True)


def test_an_answer_that_cannot_be_saved_is_still_given(bisect, monkeypatch):
    monkeypatch.setattr("placement_checks.compare.bisection.FILE_NAME", "x" * 300)
    answer = json.loads(bisect(mended_in_40, "--json").stdout)
    assert (answer["after"], "This answer is not saved" in answer["message"]) == ("2.40.0", True)
