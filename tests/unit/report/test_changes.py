import json
import random
from dataclasses import replace

import pytest
from click.testing import CliRunner

from placement_checks.cli import main
from placement_checks.compare.changes import Tolerance, between
from placement_checks.errors import UsageError
from placement_checks.evidence import files
from tests.unit.records import Run, card, overwritten_mask, reading, two_trials
from tests.unit.saved import EVIDENCE_FILES


@pytest.fixture
def save(tmp_path):
    def save(run, folder, name="example", path=None, **keywords):
        evidence = run.evidence(**keywords)
        scenario = replace(evidence.scenario, name=name, path=path or f"/{folder.partition('/')[0]}/{name}.yaml")
        (tmp_path / folder).mkdir(parents=True)
        files.save(replace(evidence, scenario=scenario), tmp_path / folder / "evidence.json")
        return tmp_path / folder

    return save


def command(*arguments):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def changes(save):
    def changes(old, new, *options, **keywords):
        answer = command(save(old, "old", **keywords), save(new, "new", **keywords), "--json", *options)
        [scenario] = json.loads(answer.stdout)["scenarios"]
        assert answer.exit_code == bool(scenario["changes"])
        return {(it["topic"], it["name"]): (it["old"], it["new"]) for it in scenario["changes"]}

    return changes


def shuffled(seed):
    """Four trials on two of four equal cards, under other names, PIDs and times."""
    chance, run = random.Random(seed), Run(4)
    for _ in range(chance.randrange(5)):
        run.process()
    cards = chance.sample(range(4), 2)
    for start in (1, 12):
        for index in chance.sample(cards, 2):
            began = start + chance.random()
            run.trial(
                f"train_{chance.getrandbits(20):x}", [index], start=began, end=began + 8, mib=chance.randint(480, 520)
            )
    return run


@pytest.mark.parametrize("seed", range(5))
def test_ids_times_and_which_equal_card_are_no_change(changes, seed):
    assert changes(shuffled(seed), shuffled(seed + 100)) == {}


@pytest.mark.parametrize("file", EVIDENCE_FILES, ids=lambda it: it.stem)
def test_saved_evidence_is_the_same_as_itself(file):
    assert command(file, file).output.startswith("SAME ")


def test_verdict_causes_mask_and_use(changes):
    found = changes(two_trials(), overwritten_mask())
    own, foreign = (f"Tesla V100-SXM2-16GB ({it})" for it in ("assigned", "not assigned"))
    assert found["verdict", ""] == ("pass", "fail")
    assert found["check", "distinct_devices"] == ("pass", "fail (mask_overwritten)")
    assert found["mask", "trials (trainable)"] == found["devices", "trials (trainable)"] == (own, f"{own} or {foreign}")


def test_the_mask_of_a_worker_without_a_gpu(changes):
    old, new = two_trials(), two_trials()
    old.child(old.assignments[0], first=reading(1, [], mask=""))
    new.child(new.assignments[0])
    new.child(new.assignments[0], role="a helper of Ray's")
    assert changes(old, new) == {("mask", "trials (env runner)"): ("empty", "unset")}


def test_a_card_of_another_model_is_a_change(changes):
    old, new = (Run([card(0), card(1, "T4")]) for _ in range(2))
    old.trial("a", [0])
    new.trial("a", [1])
    assert changes(old, new)["devices", "trials (trainable)"][1] == "T4 (assigned)"


def test_bundles_and_concurrency(changes):
    new = Run()
    new.trial("a", [0], reserved=0.5)
    new.trial("b", [0], reserved=0.5, start=10, end=19)
    found = changes(two_trials(), new)
    assert found["bundles", "trials"] == ("{CPU: 1, GPU: 1}", "{CPU: 1, GPU: 0.5}")
    assert found["concurrency", "trials"] == found["concurrency", "GPUs assigned"] == ("2", "1")


@pytest.mark.parametrize(
    ("mib", "tolerance", "is_change"),
    [(1090, None, False), (1200, None, True), (800, None, True), (1200, "25%", False), (1020, "10MiB", True)],
)
def test_memory_beyond_the_tolerance(changes, mib, tolerance, is_change):
    old, new = Run(), Run()
    old.trial("a", [0], mib=1000)
    new.trial("a", [0], mib=mib)
    found = changes(old, new, *(["--memory-tolerance", tolerance] if tolerance else []))
    assert list(found) == [("memory", "trials (trainable)")] * is_change


def test_runs_that_were_cut_short_differ_only_in_what_both_showed(changes):
    old, new = overwritten_mask(), overwritten_mask()
    new.trial("c", [1], uses=[], start=20, end=30, holder={"status": "running"})
    assert changes(old, new, outcome="ongoing") == {}


def test_folders_pair_by_scenario_and_count_repeats(save, tmp_path):
    for folder, name in (("old/same", "same"), ("old/gone", "gone"), ("old/rare", "rare")):
        save(two_trials(), folder, name, ray="2.55.1")
    for folder, name in (("new/same", "same"), ("new/added", "added"), ("new/rare", "rare")):
        save(two_trials(), folder, name)
    save(overwritten_mask(), "new/rare.2", "rare")
    answer = command(tmp_path / "old", tmp_path / "new")
    assert answer.exit_code == 1
    for line in (
        "SAME same (ray 2.55.1 -> 2.61.0)",
        "CHANGED gone\n  verdict: pass -> not run",
        "CHANGED added\n  verdict: not run -> pass",
        "verdict: pass -> fail in 1 of 2 runs or pass in 1 of 2 runs",
        "3 of 4 scenarios changed.",
    ):
        assert line in answer.output
    assert command(tmp_path / "old", tmp_path / "new/same").exit_code == 0


def test_scenarios_of_one_name_in_two_folders_stay_apart(save, tmp_path):
    for side, runs in (("old", [two_trials(), overwritten_mask()]), ("new", [overwritten_mask(), two_trials()])):
        for folder, run in zip("ab", runs, strict=True):
            save(run, f"{side}/{folder}", path=f"/{side}/{folder}/example.yaml")
    assert "2 of 2 scenarios changed." in command(tmp_path / "old", tmp_path / "new").output


def test_a_baseline_inside_the_results_is_not_among_them(save, tmp_path):
    save(two_trials(), "results/baseline/example")
    answer = command(tmp_path / "results/baseline", tmp_path / "results")
    assert (answer.exit_code, "has no results" in answer.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing"], "cannot be read"),
        (["old", "--memory-tolerance", "-5%"], "negative"),
        (["old", "--memory-tolerance", "x"], "not a size"),
    ],
)
def test_bad_input_is_never_no_change(save, tmp_path, arguments, complaint):
    answer = command(save(two_trials(), "old"), tmp_path / arguments[0], *arguments[1:])
    assert (answer.exit_code, complaint in answer.output) == (2, True)


def test_a_run_that_left_no_evidence_is_not_passed_over(tmp_path):
    for side in ("old", "new"):
        (tmp_path / side / "job").mkdir(parents=True)
        files.save(two_trials().evidence(), tmp_path / side / "job" / files.FILE_NAME)
    assert not between(tmp_path / "old", tmp_path / "new", Tolerance())[0].changes
    (tmp_path / "new" / "job.2").mkdir()
    (tmp_path / "new" / "job.2" / "ray.log").touch()
    with pytest.raises(UsageError, match=r"job\.2: a run left no evidence"):
        between(tmp_path / "old", tmp_path / "new", Tolerance())


def paused(idle, trials=2, starting=2, share=1):
    """Trials that are busy for 4 s, and then idle."""
    run = Run(trials)
    for index in range(trials):
        work = run.trial(f"t{index}", [index], uses=[], start=0, end=starting + 4 + idle, reserved=share)
        run.use(work, index, starting, work.end)
        run.trace(work, index, starting, f"t8_{2 * idle}")
    return run


@pytest.mark.parametrize(
    ("share", "old", "new"),
    [
        (1, "1.0 s idle of 7.0 s each", "30 s idle of 36 s each"),
        (0.1, "0.1 s idle of 0.7 s each", "3.0 s idle of 3.6 s each"),
    ],
)
def test_added_idle_time_is_a_change(changes, share, old, new):
    assert changes(paused(1, share=share), paused(30, share=share)) == {("gpu_time", "trials"): (old, new)}


@pytest.mark.parametrize(
    ("new", "options"),
    [
        (paused(12), []),
        (paused(10, starting=11), []),
        (paused(20), ["--time-tolerance", "100%"]),
        (paused(20), ["--time-tolerance=15s"]),
    ],
)
def test_time_within_the_tolerance_is_no_change(changes, new, options):
    assert changes(paused(10), new, *options) == {}


def test_a_much_slower_start_is_a_change_and_more_trials_are_none(changes):
    found = changes(paused(10), paused(10, trials=4, starting=20))
    assert found["gpu_time", "trials"] == ("2.0 s starting of 16 s each", "20 s starting of 34 s each")


def test_a_bad_time_tolerance_is_named(save):
    answer = command(save(paused(1), "old"), save(paused(1), "new"), "--time-tolerance", "soon")
    assert (answer.exit_code, "--time-tolerance: 'soon' is not a duration" in answer.output) == (2, True)
