"""Which Pythons will run without the probe, and what they find in its place."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import startup
from placement_checks.observe.probe.children import unprobed_python

PROBED = {"PYTHONPATH": startup.SITE_FOLDER, startup.PROBE_VARIABLE: "/run"}


@pytest.mark.parametrize(
    "line",
    [
        "python -E a.py",
        "/usr/bin/python3.12 -uI a.py",
        "python -W ignore -S -m a",
        "python3.9 a.py",
        "python2 a.py",
        "PYTHONPATH=src python a.py",
        "cd a && export PYTHONPATH='src'; exec python a.py",
        "env -i python a.py",
        "env -u PYTHONPATH python a.py",
        "unset PYTHONPATH\npython a.py",
    ],
)
def test_a_command_line_shows_a_python_without_the_probe(line):
    assert unprobed_python(["/bin/bash", "-ec", line], dict(PROBED)).startswith("python")


@pytest.mark.parametrize(
    "line",
    [
        "python a.py -E",
        "python3.10 -m a -I",
        "python -uc 'print(1)' -S",
        "python -Wignore::ImportWarning a.py",
        "PYTHONPATH=src:${PYTHONPATH} python a.py",
        "PYTHONPATH=src make; true",
        "PYTHONPATH=src make; python a.py",
        "grep -i python -E a",
    ],
)
def test_other_command_lines_raise_no_suspicion(line):
    assert unprobed_python(["sh", "-c", line], dict(PROBED)) is None


def test_an_old_python_is_left_alone_with_its_own_sitecustomize(tmp_path):
    ours = Path(startup.SITE_FOLDER, "sitecustomize.py")
    new_syntax = (ast.AnnAssign, ast.FunctionDef, ast.JoinedStr, ast.NamedExpr, ast.Starred)
    assert not [node for node in ast.walk(ast.parse(ours.read_text())) if isinstance(node, new_syntax)]
    (tmp_path / "sitecustomize.py").write_text("print('its own')")
    code = "import site, sys; sys.version_info = (3, 9); site.execsitecustomize()"
    code += "; print('placement_checks' in sys.modules)"
    environment = PROBED | {"PYTHONPATH": f"{startup.SITE_FOLDER}:{tmp_path}"}
    child = subprocess.run([sys.executable, "-S", "-c", code], env=environment, capture_output=True, text=True)
    assert (child.stdout, child.stderr) == ("its own\nFalse\n", "")
