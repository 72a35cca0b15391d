"""Between them, three runs of CI and the scheduled workflows leave no test out."""

import configparser
import re
from pathlib import Path

from ruamel.yaml import YAML

from tests import thirds

ROOT = Path(__file__).parents[2]


def selected(pytester, count, third):
    pytester.makepyfile(test_many=f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n): pass")
    run = pytester.inline_run(f"--third={third}", "--import-mode=importlib", plugins=[thirds])
    return {report.head_line for report in run.listoutcomes()[0]}


def test_each_test_is_in_one_third_and_stays_there_when_others_come(pytester):
    parts = [selected(pytester, 60, third) for third in (1, 2, 3)]
    assert sorted(name for part in parts for name in part) == sorted(f"test[{n}]" for n in range(60))
    assert all(10 <= len(part) <= 30 for part in parts)
    # A count with more digits: pytest keeps its bytecode for a file of the same size and the same second.
    assert parts[0] < selected(pytester, 100, 1)


def test_a_test_that_names_its_third_runs_in_that_one_alone(pytester):
    pytester.makepyfile("import pytest\n" + "".join(f"@pytest.mark.third(2)\ndef test_{n}(): pass\n" for n in range(9)))
    runs = [pytester.inline_run(f"--third={third}", "--import-mode=importlib", plugins=[thirds]) for third in (1, 2, 3)]
    assert [len(run.listoutcomes()[0]) for run in runs] == [0, 9, 0]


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
