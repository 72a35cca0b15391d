"""Between them, six runs of CI and the scheduled workflows leave no test out."""

import configparser
import re
from pathlib import Path

from ruamel.yaml import YAML

from tests import sixths

ROOT = Path(__file__).parents[2]


def selected(pytester, count, sixth):
    pytester.makepyfile(test_many=f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n): pass")
    run = pytester.inline_run(f"--sixth={sixth}", "--import-mode=importlib", plugins=[sixths])
    return {report.head_line for report in run.listoutcomes()[0]}


def test_each_test_is_in_one_sixth_and_stays_there_when_others_come(pytester):
    parts = [selected(pytester, 90, sixth) for sixth in range(1, 7)]
    assert sorted(name for part in parts for name in part) == sorted(f"test[{n}]" for n in range(90))
    assert all(7 <= len(part) <= 23 for part in parts)
    # A count with more digits: pytest keeps its bytecode for a file of the same size and the same second.
    assert parts[0] < selected(pytester, 150, 1)


def test_a_test_that_names_its_sixth_runs_in_that_one_alone(pytester):
    pytester.makepyfile("import pytest\n" + "".join(f"@pytest.mark.sixth(2)\ndef test_{n}(): pass\n" for n in range(9)))
    runs = [
        pytester.inline_run(f"--sixth={sixth}", "--import-mode=importlib", plugins=[sixths]) for sixth in range(1, 7)
    ]
    assert [len(run.listoutcomes()[0]) for run in runs] == [0, 9, 0, 0, 0, 0]


def test_every_tox_environment_has_a_scheduled_workflow():
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    environments = set()
    for section in tox.sections():
        if match := re.fullmatch(r"testenv:([\w-]+)(?:\{(.*)\})?", section):
            environments |= {match[1] + suffix for suffix in (match[2] or "").split(",")}
    workflows = ROOT / ".github/workflows"
    others, gpu = (YAML().load(workflows / name) for name in ("other-environments.yml", "nightly-gpu.yml"))
    matrix = others["jobs"]["tox"]["strategy"]["matrix"]
    scheduled = {*matrix["environment"], *(entry["environment"] for entry in matrix["include"])}
    assert "schedule" in others["on"]
    assert "schedule" in gpu["on"]
    assert any("-e gpu" in step.get("run", "") for step in gpu["jobs"]["gpu"]["steps"])
    assert scheduled == environments - {"gpu"}
