"""`python -m placement_checks`, the shells' completion, and the hook for pre-commit."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete
from ruamel.yaml import YAML

from placement_checks.cli import main
from placement_checks.file_names import SCENARIO_SUFFIXES

SCRIPTS = Path(sys.executable).parent


def run(*line, **variables):
    environment = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"} | variables
    ran = subprocess.run(line, capture_output=True, text=True, timeout=60, env=environment)
    return ran.returncode, ran.stdout, ran.stderr


@pytest.mark.parametrize(
    ("arguments", "status"), [("--version", 0), ("nonsense", 2), ("validate big.placement.yaml", 1)]
)
def test_the_module_is_the_command_whatever_lies_in_the_working_folder(write, arguments, status):
    write("big", tune={"run": "hold_gpu", "resources_per_trial": {"gpu": 3}})
    for name in ("click", "json", "pydantic"):
        Path(f"{name}.py").write_text("raise SystemExit(77)")
    as_module = run(sys.executable, "-m", "placement_checks", *arguments.split())
    assert (as_module[0], as_module) == (status, run("placement-checks", *arguments.split()))


@pytest.mark.parametrize("flags", [[], ["-P"]] if sys.version_info >= (3, 11) else [[]])
def test_the_module_keeps_a_working_folder_that_pythonpath_names(project, flags):
    Path("click.py").write_text("raise SystemExit(77)")
    path = f"{project}:{os.environ['PYTHONPATH']}"
    assert run(sys.executable, *flags, "-m", "placement_checks", PYTHONPATH=path)[0] == 77


def completions(line):
    *words, incomplete = line.split(" ")
    offered = ShellComplete(main, {}, "placement-checks", "_").get_completions(words, incomplete)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in offered]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("va", ["validate"]),
        ("run --allow-", ["--allow-skips", "--allow-inconclusive"]),
        ("run --gpus s", ["simulated"]),
        ("run a.yaml sc", ["<file>"]),
        ("run --repeat ", []),
        ("init ", ["<file>"]),
        ("watch --expect =bad --cards 0 -- python tr", ["<file>"]),
    ],
)
def test_what_is_completed(line, offered):
    assert completions(line) == offered


def test_every_path_is_completed():
    parameters = [parameter for command in main.commands.values() for parameter in command.params]
    assert not [parameter.name for parameter in parameters if getattr(parameter.type, "func", None) is Path]
    assert any(isinstance(parameter.type, click.Path) for parameter in parameters)


@pytest.mark.parametrize(("shell", "position"), [("bash", "1"), ("zsh", "1"), ("fish", "va")])
def test_each_shell_gets_its_script_and_answers_without_heavy_imports(shell, position):
    status, script, _ = run("placement-checks", _PLACEMENT_CHECKS_COMPLETE=f"{shell}_source")
    assert (status, f"_PLACEMENT_CHECKS_COMPLETE={shell}_complete" in script) == (0, True)
    asked = {"_PLACEMENT_CHECKS_COMPLETE": f"{shell}_complete", "COMP_WORDS": "placement-checks va"}
    _, answer, imports = run("placement-checks", **asked, COMP_CWORD=position, PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +(\w+)", imports))
    assert ("validate" in answer, imported & {"click", "ray", "torch", "pydantic"}) == (True, {"click"})


@pytest.fixture
def hook(request):
    [hook] = YAML(typ="safe").load(request.config.rootpath / ".pre-commit-hooks.yaml")
    return hook


def test_the_hook_takes_the_files_that_pytest_collects_and_no_other_yaml(hook):
    ours = [f"cases/a{suffix}" for suffix in SCENARIO_SUFFIXES] + ["A.Placement.YAML"]
    others = [".github/workflows/ci.yml", "placement.yaml", "a.placement.yaml.bak", "placement-checks.schema.json"]
    assert [name for name in ours + others if re.search(hook["files"], name)] == ours


def test_the_hook_runs_validate_from_the_users_environment(hook, write):
    entry = shlex.split(hook["entry"])
    assert hook["language"] == "system"
    assert (run(*entry, write("a"))[0], run(*entry, write("a"), write("b", gpus="two"))[0]) == (0, 2)
