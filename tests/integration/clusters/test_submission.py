"""`ray job submit -- placement-checks watch -- ...`, through a real dashboard. `tox -e submission` runs it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.integration.clusters.hosts import HEAD, RAY, site_in
from tests.integration.clusters.watched import JOBS

pytestmark = [pytest.mark.ray, pytest.mark.slow]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("aiohttp_cors", reason="needs ray[default]")
    with site_in(tmp_path_factory.mktemp("site")) as site:
        site.head.start_ray("--head", f"--node-ip-address={HEAD}", environment=site.on_card("0,1"))()
        yield site


@pytest.mark.parametrize("kind", ["colliding", "correct"])
def test_a_submitted_sweep_is_judged(site, kind):
    board, project = (Path(tempfile.mkdtemp(dir=site.shared)) for _ in range(2))
    shutil.copy(JOBS, project)
    (project / "from_working_dir.py").write_text("WORD = 'c'")
    (module := board / "from_py_modules").mkdir()
    (module / "__init__.py").write_text("WORD = 'b'")
    # A worker of xdist passes on a width of 80, at which the report's table shortens the trials' names.
    runtime_env = {"py_modules": [str(module)], "env_vars": {"GREETING": "a", "COLUMNS": "120"}}
    submit = [*RAY, "job", "submit", f"--working-dir={project}", f"--runtime-env-json={json.dumps(runtime_env)}"]
    watch = [Path(sys.executable).with_name("placement-checks"), "watch", f"--out={board / 'out'}"]
    done = site.head.run(*submit, "--", *watch, "--", sys.executable, JOBS.name, "sweep", board, kind, check=False)
    said = done.stdout + done.stderr
    assert (done.returncode, (board / "finished").exists()) == (kind == "colliding", True), said
    assert (board / "finished").read_text() == "abc abc"
    _, word, report = done.stdout.partition("FAIL jobs" if kind == "colliding" else "PASS jobs")
    assert word, said
    assert [file.read_text() in report for file in board.glob("*.trial")] == [True, True], said
    assert "private Ray" not in said
