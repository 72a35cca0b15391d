"""Commands write only their own files, for their owner alone, and refuse a bad place or a huge input at once."""

import fcntl
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from placement_checks import api
from placement_checks.errors import UsageError
from placement_checks.evidence import files, writing
from placement_checks.units import GIB, MIB
from tests.unit.records import overwritten_mask


@pytest.fixture(autouse=True)
def saved(project):
    files.save(overwritten_mask().evidence(), project / "notes.json")
    return project / "notes.json"


def piped(content):
    """The path of a pipe, as from a shell's `<(...)`."""
    path = Path("pipe")
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
    return path


@pytest.mark.parametrize("options", [[], ["-o", "notes.html"], ["-o", "link.html"], ["-o", "dangling.html"]])
@pytest.mark.parametrize("text", ["mine", 'Ours say\n<meta name="generator" content="placement-checks">\n'])
def test_report_leaves_another_file_alone(command, options, text):
    Path("notes.html").write_text(text)
    Path("link.html").symlink_to("notes.html")
    Path("dangling.html").symlink_to("nothing")
    ran = command("report", "notes.json", *options)
    assert (ran.exit_code, "was left as it is" in ran.stderr) == (2, True)
    assert (Path("notes.html").read_text(), Path("nothing").exists()) == (text, False)
    assert "notes.html" not in command("check", "notes.json").stdout


@pytest.mark.parametrize("arguments", ["report notes.json -o loop/page.html", "diff . loop", f"diff {'x' * 300} ."])
def test_a_path_that_leads_nowhere_is_bad_usage(command, arguments):
    Path("loop").symlink_to("loop")
    assert command(*arguments.split()).exit_code == 2


def test_report_replaces_its_own_page_also_through_a_link(command):
    command("report", "notes.json")
    page = Path("notes.html").read_text()
    Path("notes.html").write_text(page.partition("<title>")[0])  # the head, which every release has written
    Path("latest.html").symlink_to("notes.html")
    assert command("report", "notes.json", "-o", "latest.html").exit_code == 0
    assert (Path("notes.html").read_text(), Path("latest.html").is_symlink()) == (page, True)


def test_report_from_a_pipe_into_a_pipe(command, saved):
    source, sink = os.pipe()
    fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, MIB)  # nobody reads it until the command has ended
    with open(source) as page:
        ran = command("report", piped(saved.read_bytes()), "-o", f"/dev/fd/{sink}")
        os.close(sink)
        assert (ran.exit_code, "<title>FAIL example" in page.read()) == (0, True)


def test_a_draft_takes_no_other_file_and_that_of_a_killed_writer_goes(project, saved):
    Path(".notes.json.part").write_text("mine")
    program = "import os, sys, pathlib, placement_checks.evidence.writing as w\n"
    program += "with w.whole(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, saved], check=True)
    [abandoned] = project.glob(writing.drafts_of(saved.name))
    with writing.whole(saved) as slower:
        writing.write_text(saved, "quicker")
        slower.write(b"slower")
    assert (saved.read_text(), abandoned.exists(), Path(".notes.json.part").read_text()) == ("slower", False, "mine")


@pytest.mark.usefixtures("recorder")
def test_results_are_for_their_owner_alone(command, pytester, write):
    scenario, umask = write("a", "collision"), os.umask(0)
    try:
        command("run", scenario, "--out=out", "--summary=out/summary.md")
        command("report", "notes.json", "-o", "out/page.html")
        command("repro", scenario, "--out=out/report")
        pytester.runpytest("-p", "tests.fronts.saved_runs", scenario, "--placement-out=out")
    finally:
        os.umask(umask)
    modes = {str(path.relative_to("out")): path.stat().st_mode for path in Path("out").rglob("*")}
    assert {"a", "a/evidence.json", "a/report.txt", "summary.md", "page.html", "index.html", "report/issue.md"} < {
        *modes
    }
    assert [name for name, mode in modes.items() if mode & 0o077] == []


@pytest.mark.parametrize("out", ["notes.json", "notes.json/below", "dangling", "/proc/none", "x" * 300])
@pytest.mark.parametrize(
    "arguments",
    [
        "run a.placement.yaml --ray 2.40.0",
        "watch --ray 2.40.0 -- true",
        "inspect",
        "bisect a.placement.yaml --between 2.40 2.41",
        "repro a.placement.yaml --ray 2.40.0",
    ],
)
def test_a_bad_folder_is_refused_before_anything_is_fetched(command, write, monkeypatch, arguments, out):
    monkeypatch.setattr(api, "install_ray", lambda *_: pytest.fail("it began to work"))
    monkeypatch.setattr("placement_checks.releases.offered", lambda: pytest.fail("it began to work"))
    monkeypatch.setattr("placement_checks.inspection.InspectedCluster", lambda _: pytest.fail("it began to work"))
    write("a")
    Path("dangling").symlink_to("nothing/there")
    name, *rest = arguments.split()
    ran = command(name, "--out", out, *rest)
    assert (ran.exit_code, ran.stderr.startswith(f"{out}: ")) == (2, True)


@pytest.mark.parametrize("name", ["check", "report", "diff notes.json", "repro", "validate"])
@pytest.mark.parametrize("given", ["/dev/zero", "huge.json", "large.json"])
def test_a_huge_file_is_refused_by_a_limit_that_is_named(command, saved, name, given):
    for file, size in (("huge.json", 20 * GIB), ("large.json", 3 * GIB)):
        Path(file).write_bytes(saved.read_bytes())
        os.truncate(file, size)  # which takes no room
    ran = command(*name.split(), given)
    assert (ran.exit_code, "the limit of" in ran.stderr) == (2, True)


def test_a_large_file_of_other_json_is_not_read_to_its_end():
    Path("data.json").write_text(json.dumps({"version": 1, "data": "x" * 20 * MIB}))
    with pytest.raises(UsageError, match="limit of 16 MiB"):
        files.load(Path("data.json"))


def test_a_pipe_is_held_to_the_limit_for_evidence(saved, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST", 100)
    with pytest.raises(UsageError, match="larger than the limit"):
        files.load(piped(saved.read_bytes()))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_large_evidence_opens_from_a_pipe(saved, is_sorted):
    text = json.dumps(json.loads(saved.read_text()), sort_keys=is_sorted, indent=2)
    padded = text.replace('"assignments": [', '"assignments": [' + " " * 20 * MIB)
    assert files.load(piped(padded.encode())) == files.load(saved)
