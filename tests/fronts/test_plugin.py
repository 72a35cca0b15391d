import re
import shlex
import sys
from xml.etree import ElementTree

import pytest

KNOWN = {"reproduces": ["distinct_devices"]}


@pytest.fixture
def run(pytester):
    def run(*arguments):
        stand_in = "-p", "tests.fronts.saved_runs"
        return pytester.runpytest(*stand_in, "--strict-markers", "--placement-gpus=simulated", *arguments)

    return run


@pytest.mark.parametrize(
    ("ending", "keys", "outcome", "said"),
    [
        ("pass", {}, "passed", "PASS a (simulated GPUs)"),
        ("collision", {}, "failed", "Likely cause"),
        ("gap", {}, "failed", "INCONCLUSIVE a"),
        ("full", {}, "failed", "The disk is full."),
        ("bug", {}, "failed", "1 scenario ended in an error"),
        ("collision", KNOWN, "xfailed", "REPRODUCED a"),
        ("pass", KNOWN, "failed", "Not reproduced"),
        ("broken", KNOWN, "failed", "The raylet died."),
    ],
)
def test_outcomes(run, write, ending, keys, outcome, said):
    ran = run(write("a", ending, **keys))
    ran.assert_outcomes(**{outcome: 1})
    assert (ran.ret, said in ran.stdout.str()) == (outcome == "failed", True)


@pytest.mark.parametrize(("options", "runs"), [([], 3), (["--placement-fail-fast"], 1)])
def test_fail_fast_leaves_out_the_repeats_after_a_failure(run, write, project, options, runs):
    run(write("a", "collision pass pass"), "--placement-repeat=3", *options).assert_outcomes(failed=1)
    assert len(list(project.glob("placement-results/*/evidence.json"))) == runs


@pytest.mark.parametrize("is_asked", [False, True])
def test_advice_on_simulated_gpus_is_asked_for_alike_in_pytest_and_run(
    run, write, recorder, command, project, is_asked
):
    path = write("a", "light")
    tested = run(path, "--placement-summary=tested.md", *["--placement-advice"] * is_asked).stdout.str()
    ran = command("run", path, "--gpus=simulated", "--summary=ran.md", *["--advice"] * is_asked).output
    summaries = [(project / name).read_text() for name in ("tested.md", "ran.md")]
    assert ["in tune.with" in text for text in (tested, ran, *summaries)] == [is_asked] * 4


def test_runxfail_shows_a_known_fault_as_a_failure(run, write):
    run(write("a", "collision", **KNOWN), "--runxfail").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("endings", "options", "status", "said"),
    [
        ("pass unmet", "", 1, "give --placement-allow-skips"),
        ("pass unmet", "--placement-allow-skips", 0, "It needs 8 GPUs."),
        ("unmet unmet", "--placement-allow-skips", 1, "every scenario was skipped"),
        ("unmet unmet", "--placement-allow-skips -n2", 1, "every scenario was skipped"),
        ("pass gap", "--placement-allow-inconclusive", 0, "1 inconclusive, 1 pass"),
        ("gap", "--placement-allow-inconclusive", 1, "nothing was proved"),
        ("pass", "--placement-min-gpus=3", 1, "no scenario was selected"),
    ],
)
def test_when_a_job_is_green(run, write, pytester, endings, options, status, said):
    pytester.makepyfile("def test_something_else(): pass")
    for number, ending in enumerate(endings.split()):
        write(f"s{number}", ending)
    ran = run("-q", "--placement-gpus=real", "--placement-summary=summary.md", *options.split())
    assert (ran.ret, said in ran.stdout.str()) == (status, True)
    assert "failed" not in ran.parseoutcomes()
    assert ("**Green" in (pytester.path / "summary.md").read_text()) == (status == 0)


def test_an_allowed_inconclusive_scenario_is_no_pass(run, write):
    run(write("a"), write("b", "gap"), "--placement-allow-inconclusive").assert_outcomes(passed=1, skipped=1)


def test_a_skip_mark_counts_as_a_skip(run, write, pytester):
    pytester.makeconftest(
        """
        import pytest
        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.skip(reason="not today"))
        """
    )
    ran = run(write("a"), write("b"))
    ran.assert_outcomes(passed=1, skipped=1)
    assert (ran.ret, "not today" in ran.stdout.str()) == (1, True)


def test_the_summary_is_not_green_when_another_test_fails(run, write, pytester):
    pytester.makepyfile("def test_something_else(): assert False")
    write("a")
    assert run("--placement-summary=summary.md").ret == 1
    assert "**Not green" in (pytester.path / "summary.md").read_text()


def test_a_bad_file(run, write, project):
    (project / "bad.placement.yaml").write_text("gpus: 2\ntune:\n  run: hold_gpu\n  num_sampels: 2\n")
    write("good")
    ran = run("--placement-summary=summary.md")
    assert ran.ret == 2
    ran.stdout.fnmatch_lines(["bad.placement.yaml:4:3: *num_samples*"])
    assert "**Not green: pytest stopped early" in (project / "summary.md").read_text()
    assert not (project / "placement-results").exists()


@pytest.mark.parametrize("option", ["repeat=0", "address=", "max-gpus=x", "summary=a.placement.yaml/summary.md"])
def test_bad_options(run, write, option):
    ran = run(write("a"), f"--placement-{option}")
    assert (ran.ret, option.partition("=")[0] in ran.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)


def test_an_output_path_that_cannot_be_written(run, write):
    ran = run(write("a"), "--placement-out=" + "x" * 300)
    assert (ran.ret, "results cannot be written there" in ran.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)


def test_a_default_output_path_that_cannot_be_written_fails_only_scenarios(run, write, pytester):
    (pytester.path / "placement-results").touch()
    ran = run(write("a"), pytester.makepyfile(test_other="def test_other(): pass"))
    ran.assert_outcomes(failed=1, passed=1)
    assert "results cannot be written there" in " ".join(ran.stdout.str().split())


def test_only_named_folders_and_the_suffix_make_scenarios(run, write, pytester):
    pytester.makeini("[pytest]\nplacement_scenarios = cases")
    pytester.makefile(".yaml", compose="services: {")
    (pytester.path / write("b")).rename(pytester.mkdir("cases") / "b.yml")
    write("a", matrix={"tune.config.lr": [0.1, 0.01]})
    assert run("--collect-only", "-q").outlines[:4] == [
        "a.placement.yaml::a[lr=0.1]",
        "a.placement.yaml::a[lr=0.01]",
        "cases/b.yml::b",
        "",
    ]


def test_an_unrelated_project_sees_no_difference(pytester):
    pytester.makepyfile("import pytest\n@pytest.mark.skip\ndef test_it(): pass")
    pytester.makefile(".yaml", compose="services: {")

    def output(*arguments):
        ran = pytester.runpytest(*arguments)
        return ran.ret, [re.sub(r"in [\d.]+s|=", "", line) for line in ran.outlines if not line.startswith("plugins:")]

    assert output() == output("-p", "no:placement_checks")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--placement-max-gpus=1"], ["one"]),
        (["--placement-min-gpus=2"], ["t4", "two"]),
        (["-m", "placement(gpus=2) and not named_cards"], ["two"]),
    ],
)
def test_selection_by_gpus(run, write, options, names):
    ran = run(write("one", gpus=1), write("t4", gpus=["T4", "T4"]), write("two"), "-v", *options)
    assert (ran.ret, re.findall(r"::(\w+) PASSED", ran.stdout.str())) == (0, names)


def test_header_and_summary_say_what_the_gpus_are(run, write):
    path = write("a")
    run(path).stdout.fnmatch_lines(["placement-checks: GPUs are simulated", "on simulated GPUs: 1 pass"])
    run(path, "--placement-gpus=real").stdout.fnmatch_lines(["placement-checks: *", "on real GPUs: 1 pass"])


def test_the_header_describes_the_cards_inside_the_mask(run, write, machine):
    machine(4, mask="1,2")
    ran = run(write("a"), "--placement-gpus=real", "--collect-only")
    ran.stdout.fnmatch_lines(["placement-checks: simulated GPUs (2 x Tesla T4)"])


def test_the_header_of_a_cluster_run(run, write):
    ran = run(write("a"), "--placement-gpus=auto", "--placement-address=head:6379")
    assert [line for line in ran.outlines if line.startswith("placement-checks:")] == [
        "placement-checks: on the Ray cluster at head:6379"
    ]


def test_repeats(run, write):
    ran = run(write("a", "pass collision pass"), "--placement-repeat=3")
    ran.assert_outcomes(failed=1)
    ran.stdout.fnmatch_lines(["*Of 3 runs: 1 fail, 2 pass.*", "*Rerun: *--placement-repeat=3"])


@pytest.mark.parametrize("stem", ["it's  $a", "@a"])
def test_each_rerun_line_runs_its_own_matrix_item(run, write, stem):
    write(stem, "collision", matrix={"tune.config.x": ["a b", "a b]c", "d::e[f]"]})
    lines = dict.fromkeys(re.findall(r"^  Rerun: (.*)", run().stdout.str(), re.MULTILINE))
    for line, value in zip(lines, ["a b", "a b]c", "d::e[f]"], strict=True):
        again = run(*shlex.split(line)[1:])
        again.assert_outcomes(failed=1)
        assert f"[x={value}] (simulated GPUs)" in again.stdout.str()


@pytest.mark.parametrize("workers", [0, 2])
def test_junit_xml(run, write, project, workers):
    write("passes"), write("<&>", "hostile"), write("known", "collision", **KNOWN), write("large", "unmet")
    ran = run(f"-n{workers}", "--junitxml=junit.xml", "-Werror")
    ran.assert_outcomes(passed=1, failed=1, xfailed=1, skipped=1, warnings=0)
    ran.stdout.fnmatch_lines(["on simulated GPUs: 1 fail, 1 pass, 1 reproduced; without a run: 1 skipped"])
    cases = {case.get("name"): case for case in ElementTree.parse(project / "junit.xml").iter("testcase")}
    facts = {name: {it.get("name"): it.get("value") for it in case.iter("property")} for name, case in cases.items()}
    for name, verdict in {"passes": "pass", "<&>": "fail", "known": "reproduced"}.items():
        assert (facts[name]["placement_verdict"], facts[name]["placement_gpus"]) == (verdict, "simulated")
        assert (project / facts[name]["placement_evidence"]).is_file()
    assert "distinct_devices" in facts["known"]["placement_finding"]
    assert "<b>x</b> ]]> &amp;" in facts["<&>"]["placement_finding"]
    assert "Rerun: pytest" in cases["<&>"].find("failure").text
    assert "It needs 8 GPUs." in cases["large"].find("skipped").get("message")


def test_it_loads_on_a_pytest_that_does_not_export_its_reporter(write, pytester):
    code = "import pytest; vars(pytest).pop('TerminalReporter', None); raise SystemExit(pytest.main(['--co', '-q']))"
    write("a")
    ran = pytester.run(sys.executable, "-c", code, timeout=60)
    assert (ran.ret, ran.outlines[0]) == (0, "a.placement.yaml::a")


def test_a_project_gets_the_fixture(run, pytester, monkeypatch):
    pytester.makepyfile("def test_it(placement): placement(print)")
    calls = []
    monkeypatch.setattr("placement_checks.api.run_scenario", lambda _, **options: calls.append(options) or 1 / 0)
    run("--placement-address=head:6379").assert_outcomes(failed=1)
    assert [options["address"] for options in calls] == ["head:6379"]
