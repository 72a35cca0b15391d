"""A private name resolves in one way for hooks and for the self-test, on small made-up releases of Ray."""

import json
import os
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Misfit
from placement_checks.observe.journal.journal import Journal

SCRIPT = """
import importlib, json, sys
from placement_checks.ray_internals import lookup
from placement_checks.startup.wrapping import before

calls, refusals = [], []
name = lookup.Name("ray.new:act", formerly=("ray.old",), or_else=(lookup.Name("ray.other:act"),))
lookup.on_lost_hook(refusals.append)
name.hook(before, lambda: calls.append("hooked"))
import ray
for module in sys.argv[1:]:
    getattr(importlib.import_module(f"ray.{module}"), "act", int)()
try:
    name.check()
except (ImportError, AttributeError):
    fits = False
else:
    fits = True
print(json.dumps([len(calls), len(refusals), fits]))
"""
HAS, LACKS = "def act(): pass", ""


def make_ray(folder, modules):
    (folder / "ray").mkdir()
    for name, code in {"__init__": "__version__ = '9.0'", **modules}.items():
        (folder / "ray" / f"{name}.py").write_text(code)


@pytest.mark.parametrize(
    ("modules", "is_hooked"),
    [
        ({"new": HAS}, True),
        ({"old": HAS}, True),
        ({"new": LACKS, "old": HAS}, True),
        ({"old": HAS, "new": HAS, "other": HAS}, True),
        ({"other": HAS}, True),
        ({"new": LACKS, "old": LACKS, "other": HAS}, True),
        ({"new": LACKS, "other": LACKS}, False),
        ({}, False),
    ],
    ids=str,
)
def test_a_name_is_hooked_once_where_the_self_test_finds_it_or_else_both_refuse(tmp_path, modules, is_hooked):
    make_ray(tmp_path, modules)
    said = subprocess.check_output([sys.executable, "-c", SCRIPT, *modules], cwd=tmp_path)
    assert json.loads(said) == ([1, 0, True] if is_hooked else [0, 1, False])


RENAMING_SCRIPT = """
import json
from placement_checks.ray_internals import lookup
from placement_checks.startup.wrapping import before

calls = []
method = lookup.Name("ray.work:Worker.new", formerly=("ray.work:Worker.old",))
keyword = lookup.Member(method, "new_mode", formerly=("old_mode",))
method.hook(before, lambda: calls.append("hooked"))
import ray.work
worker = ray.work.Worker()
answers = [method.of(worker)(**{keyword.attribute: 1}), method.get()(worker, 2)]
lookup._NEEDED[:] = [method, keyword]
lookup.self_test(tune=False)
print(json.dumps([answers, len(calls)]))
"""


@pytest.mark.parametrize("keyword", ["new_mode", "old_mode"])
@pytest.mark.parametrize("method", ["new", "old"])
def test_a_renamed_method_or_keyword_needs_only_its_entry_changed(tmp_path, method, keyword):
    make_ray(tmp_path, {"work": f"class Worker:\n    def {method}(self, {keyword}): return {keyword}"})
    said = subprocess.check_output([sys.executable, "-c", RENAMING_SCRIPT], cwd=tmp_path)
    assert json.loads(said) == [[1, 2], 2]


def test_the_probe_journals_a_hook_without_a_target_and_says_so(tmp_path):
    make_ray(tmp_path, {"__init__": "__version__ = '9.0'; from ray import actor", "actor": LACKS})
    journal = Journal(tmp_path)
    journal.create()
    variables = os.environ | {startup.PROBE_VARIABLE: str(tmp_path), "PYTHONPATH": startup.python_path(os.environ)}
    job = subprocess.run([sys.executable, "-c", "import ray"], cwd=tmp_path, env=variables, capture_output=True)
    misfits = "\n".join(event.message for event in journal if isinstance(event, Misfit))
    assert job.returncode == 0
    for lost in ("ray.actor:exit_actor", "ray._private.utils:set_visible_accelerator_ids"):
        assert misfits.count(f"it lacks {lost} ") == 1
        assert lost in job.stderr.decode()
    assert "ray.tune" not in misfits, "Tune's names are asked for only once Tune is imported"
