"""Where the fronts write HTML pages, and what they say about them."""

import re

import pytest

from placement_checks.evidence import files
from tests.html_report import runs
from tests.unit.records import overwritten_mask


@pytest.fixture
def saved(project):
    files.save(overwritten_mask().evidence(), project / "evidence.json")


@pytest.fixture
def run(pytester):
    return lambda *more: pytester.runpytest("-p", "tests.fronts.saved_runs", "--placement-gpus=simulated", *more)


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize(
    ("arguments", "written"),
    [("evidence.json", "report.html"), (".", "report.html"), ("evidence.json -o mine.html", "mine.html")],
)
def test_report(command, project, arguments, written):
    ran = command("report", *arguments.split())
    assert (ran.exit_code, ran.stdout) == (0, f"FAIL example (simulated GPUs)\n  Page: {written}\n")
    assert "<title>FAIL example" in (project / written).read_text()


def test_report_of_hostile_text_in_a_renamed_file(command, project):
    files.save(runs.hostile(), project / "nightly.json")
    ran = command("report", "nightly.json")
    assert (ran.exit_code, all(map(str.isprintable, ran.stdout.splitlines()))) == (0, True)
    assert "<script" not in (project / "nightly.html").read_text()


@pytest.mark.usefixtures("saved")
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("missing.json", "cannot be read"),
        ("short.json", "is cut short"),
        (". -o evidence.json", "is the evidence itself"),
        (". -o .", "cannot be written there"),
        (". -o no/such/folder.html", "cannot be written there"),
    ],
)
def test_report_refuses(command, project, arguments, said):
    whole = (project / "evidence.json").read_text()
    (project / "short.json").write_text(whole[:200])
    ran = command("report", *arguments.split())
    assert (ran.exit_code, said in ran.stderr) == (2, True)
    assert (project / "evidence.json").read_text() == whole
    assert not list(project.glob("*.html"))


@pytest.mark.usefixtures("recorder")
def test_run_leaves_a_page_for_each_run_that_did_not_pass(command, write, project):
    known = write("known", "collision", reproduces=["distinct_devices"])
    ran = command("run", known, *(write(it, it) for it in ("pass", "collision", "gap", "broken")), "--out=out")
    pages = [f"out/{name}/report.html" for name in ("broken", "collision", "gap", "known")]
    assert sorted(re.findall("Page: (.*)", ran.stdout)) == pages
    assert sorted(project.rglob("*.html")) == [project / page for page in pages]


@pytest.mark.parametrize("workers", [0, 2])
def test_pytest_writes_pages_and_an_index(run, write, project, workers):
    ran = run(write("a"), write("b", "hostile"), write("c", "unmet"), f"-n{workers}", "--placement-out=out")
    ran.stdout.fnmatch_lines(["*Page: out/b/report.html", "Index: out/index.html"])
    index = (project / "out/index.html").read_text()
    assert re.findall(r'<article class="(\w+)"', index) == ["fail", "skipped", "pass"]
    links = re.findall('href="(.*?)"', index)
    assert "b/report.html" in links
    assert all((project / "out" / link).is_file() for link in links)


def test_a_green_index_does_not_outlast_a_session_that_ran_nothing(run, write, project):
    run(write("a"))
    assert "<title>Green" in (project / "placement-results/index.html").read_text()
    run("--placement-gpus=real", "--placement-min-gpus=3")
    assert "<title>Not green" in (project / "placement-results/index.html").read_text()


def test_the_users_own_index_is_kept(run, write, project):
    (project / "index.html").write_text("mine")
    ran = run(write("a"), "--placement-out=.")
    assert (ran.ret, (project / "index.html").read_text()) == (0, "mine")
    ran.stdout.fnmatch_lines(["No index: *left as it is"])
