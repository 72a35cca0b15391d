"""The same project, in an environment with the package and in one without."""

import json
import re
import shutil
import textwrap

import pytest

# It takes every name that it plausibly could.
PROJECT = {
    "pytest.ini": """
        [pytest]
        addopts = --strict-markers -p seating
        markers =
            placement(seat): where it sits
            named_cards: the project's own
        """,
    "seating.py": """
        import pytest

        @pytest.fixture(scope="session")
        def placement():
            return "from a plugin"
        """,
    "conftest.py": """
        import pytest

        def pytest_addoption(parser):
            for name in ("gpus", "out", "address", "repeat", "placement"):
                parser.addoption(f"--{name}")

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            report.placement = "first"
            return report
        """,
    "test_project.py": """
        import json, os, signal, sys, threading
        import pytest

        def test_options(pytestconfig):
            assert (pytestconfig.option.gpus, pytestconfig.option.placement) == ("7", "left")

        def test_fixture(placement):
            assert placement == "from a plugin"

        @pytest.mark.placement("window")
        @pytest.mark.named_cards
        def test_markers(request):
            assert request.node.get_closest_marker("placement").args == ("window",)

        @pytest.mark.skip(reason="not today")
        def test_skipped():
            pass

        @pytest.mark.xfail
        def test_known():
            assert 1 == 2

        def test_process():
            state = {
                "modules": sorted({name.partition(".")[0] for name in sys.modules}),
                "environment": {name: it for name, it in os.environ.items() if not name.startswith("PYTEST_XDIST")},
                "path": [entry.replace(sys.prefix, "") for entry in sys.path],
                "threads": threading.active_count(),
                "sigterm": repr(signal.getsignal(signal.SIGTERM)),
            }
            with open("state.json", "w") as file:
                json.dump(state, file)
        """,
    "inner/conftest.py": """
        import pytest

        @pytest.fixture
        def placement():
            return "from a conftest"
        """,
    "inner/test_inner.py": """
        def test_fixture(placement):
            assert placement == "from a conftest"
        """,
    "compose.yaml": "services: {",
    "placement.yaml": "gpus: many",
    "scenarios/load.yml": "gpus: 2",
}


def session_in(environment, folder, options):
    """All that a user could notice. Both sessions use the same paths, so that nothing needs to be masked."""
    for name, text in PROJECT.items():
        (folder / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "project" / name).write_text(textwrap.dedent(text))
    elsewhere = dict.fromkeys(("HOME", "TMPDIR", "PLACEMENT_CHECKS_LOCKS"), str(folder))
    arguments = "-m", "pytest", "--gpus=7", "--placement=left", "-Werror", f"--basetemp={folder}/base", *options
    ran = environment.run("python", *arguments, cwd=folder / "project", **elsewhere)
    lines = [line for line in ran.stdout.splitlines() if not line.startswith("plugins:")]
    state = folder / "project/state.json"
    seen = {
        "status": ran.returncode,
        "output": [re.sub(r"=|in [\d.]+s", "", line.replace(str(environment.folder), "")) for line in lines],
        "errors": ran.stderr,
        "files": sorted(map(str, folder.rglob("*"))),
        "changed": [
            name for name in PROJECT if (folder / "project" / name).read_text() != textwrap.dedent(PROJECT[name])
        ],
        **(json.loads(state.read_text()) if state.exists() else {}),
    }
    shutil.rmtree(folder)
    return seen


@pytest.mark.parametrize(
    ("options", "summary"),
    [
        ("-v -ra", "5 passed, 1 skipped, 1 xfailed"),
        ("-n1", "5 passed, 1 skipped, 1 xfailed"),
        ("--collect-only -m placement", "1/7 tests collected"),
    ],
)
def test_a_session_is_the_same(without, from_wheel, tmp_path, options, summary):
    before, after = (session_in(each, tmp_path / "work", options.split()) for each in (without, from_wheel))
    assert (before["status"], summary in before["output"][-1]) == (0, True), before["output"]
    if "modules" in after:
        # The plugin itself was loaded, and brought neither Ray, torch, pydantic, pynvml nor anything else.
        assert set(after.pop("modules")) - set(before.pop("modules")) == {"placement_checks"}
    assert after == before


def test_a_plain_python_process_is_the_same(without, from_wheel, tmp_path):
    code = """if True:
        import os, sys
        print(sorted(sys.modules), dict(os.environ), [entry.replace(sys.prefix, "") for entry in sys.path])
        print(len(sys.meta_path), len(sys.path_hooks))
        import importlib.util
        print(importlib.util.find_spec("sitecustomize"))
    """
    before, after = (each.run("python", "-c", code, cwd=tmp_path) for each in (without, from_wheel))
    assert (after.returncode, after.stdout, after.stderr) == (0, before.stdout, "")
