import errno
import json
import os
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from placement_checks.scenario import json_schema

SCHEMA = "placement-checks.schema.json"


def run_what_it_says(ran, *options):
    """Through a real shell, as the user would paste it."""
    line = " ".join([ran.stdout.splitlines()[-1], *options])
    script = f'pytest() {{ "$0" -m pytest "$@"; }}\n{line}'
    return subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, timeout=60)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ([], "grid.placement.yaml"),
        (["old.d"], "old.d/grid.placement.yaml"),
        (["new/deep"], "new/deep/grid.placement.yaml"),
        (["v1.2/"], "v1.2/grid.placement.yaml"),
        (["new/mine.placement.yml"], "new/mine.placement.yml"),
        (["Mine.Placement.YAML"], "Mine.Placement.YAML"),
    ],
)
def test_a_plain_pytest_collects_what_it_writes(command, pytester, project, arguments, written):
    pytester.mkdir("old.d")
    ran = command("init", *arguments)
    assert (ran.exit_code, files_in(project)) == (0, sorted([written, str(Path(written).with_name(SCHEMA))]))
    [item], _ = pytester.inline_genitems("--placement-gpus=simulated")
    assert (item.path, ran.stdout.splitlines()[-1]) == (project / written, f"  pytest {written}")


def test_it_is_the_readme_example_and_fits_the_schema(command, project, request):
    command("init")
    written = YAML(typ="safe").load(project / "grid.placement.yaml")
    shown = re.search(r"```yaml\n(.*?)```", (request.config.rootpath / "README.md").read_text(), re.DOTALL)[1]
    assert written == YAML(typ="safe").load(shown)
    jsonschema.validate(written, json_schema())


@pytest.mark.parametrize("folder", ["it's $HOME; é *", "-x", "@x", "two\nlines\x1b", "\udcff"])
def test_the_printed_command_finds_the_file(command, pytester, folder):
    pytester.makeini("[pytest]\ntestpaths = tests")
    pytester.makepyfile(**{"tests/test_other": "def test_other(): pass"})
    ran = command("init", "--", folder)
    assert all(line.isprintable() for line in ran.stdout.split("\n"))
    collected = run_what_it_says(ran, "--collect-only", "-q")
    assert (collected.returncode, b"grid.placement.yaml::grid\n\n1 test collected" in collected.stdout) == (0, True)


@pytest.mark.parametrize("path", ["mine.yaml", "a[1]/grid.placement.yaml"])
def test_what_pytest_cannot_be_given_goes_to_the_command(command, project, path):
    ran = command("init", path)
    assert files_in(project) == [path, str(Path(path).with_name(SCHEMA))]
    assert ("placement_scenarios" in ran.stdout) == (path == "mine.yaml")
    program, subcommand, *arguments = shlex.split(ran.stdout.splitlines()[-1])
    assert (program, subcommand, arguments[0]) == ("placement-checks", "run", path)
    assert command("validate", path).exit_code == 0


@pytest.mark.parametrize(
    ("path", "said"),
    [
        (".", "grid.placement.yaml: already exists"),
        ("grid.placement.yaml", "grid.placement.yaml: already exists"),
        ("grid.placement.yaml/", "grid.placement.yaml: already exists"),
        ("grid.placement.yaml/a/b", "cannot be written: Not a directory"),
        ("link.placement.yaml", "link.placement.yaml: is a link to nothing"),
        ("link", "link: is a link to nothing"),
        ("train.py", "end a file's name with .placement.yaml"),
        ("x" * 300, "cannot be written: File name too long"),
        ("", "PATH is empty"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_changes_nothing(command, project, path, said):
    (project / "grid.placement.yaml").write_text("mine")
    for link in ("link", "link.placement.yaml"):
        (project / link).symlink_to("missing")
    before = sorted(project.iterdir())
    ran = command("init", path)
    assert (ran.exit_code, ran.stdout, said in ran.stderr) == (2, "", True)
    assert (sorted(project.iterdir()), (project / "grid.placement.yaml").read_text()) == (before, "mine")


def test_a_folder_that_cannot_be_written(command, monkeypatch):
    usual = Path.open

    def refuse(path, *arguments, **keywords):  # permissions do not stop root
        if path.suffix == ".yaml":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return usual(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", refuse)
    ran = command("init")
    assert (ran.exit_code, ran.stderr) == (2, "grid.placement.yaml: cannot be written: Permission denied\n")


@pytest.mark.parametrize(("limit", "name"), [(100, "grid.placement.yaml"), (2000, SCHEMA)])
def test_a_write_that_fails_leaves_no_half_file(project, limit, name):
    ran = subprocess.run(
        [sys.executable, "-B", "-c", "from placement_checks.cli import main; main()", "init"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (ran.returncode, ran.stderr) == (2, f"{name}: cannot be written: File too large\n")
    assert files_in(project) == []


def test_the_first_line_names_a_schema_that_is_there_and_that_the_scenario_fits(command, pytester, project):
    pytester.makeini("[pytest]\nplacement_scenarios = cases")
    command("init", "cases")
    scenario = project / "cases/grid.placement.yaml"
    named = re.match(r"# yaml-language-server: \$schema=(\./\S+)\n", scenario.read_text())[1]
    assert (scenario.parent / named).read_text() == command("schema").stdout
    validator = jsonschema.Draft202012Validator(json.loads((scenario.parent / named).read_text()))
    written = YAML(typ="safe").load(scenario)
    assert (validator.is_valid(written), validator.is_valid(written | {"expekt": {}})) == (True, False)
    # The schema is no scenario, even in a folder of them.
    assert len(json.loads(command("validate", "cases", "--json").stdout)["scenarios"]) == 1
    assert len(pytester.inline_genitems("--placement-gpus=simulated")[0]) == 1


def test_a_schema_that_is_there_is_kept(command, project):
    (project / SCHEMA).write_text("mine")
    ran = command("init")
    assert (ran.exit_code, f"Kept {SCHEMA}" in ran.stdout, (project / SCHEMA).read_text()) == (0, True, "mine")


def test_the_schema_is_not_written_through_a_link(command, project):
    (project / SCHEMA).symlink_to("missing")
    ran = command("init")
    assert (ran.exit_code, "is a link to nothing" in ran.stderr, files_in(project)) == (2, True, [])
