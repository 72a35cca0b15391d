import textwrap

import pytest

from placement_checks.scenario import ScenarioError, load


@pytest.fixture
def load_all(tmp_path):
    """Loads text or bytes as the file `s.yaml`, which has `user.py` beside it."""
    (tmp_path / "user.py").write_text("raise SystemExit\ndef train(config): ...\nclass Corridor: ...\n")

    def load_all(content):
        path = tmp_path / "s.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return load(path)

    return load_all


@pytest.fixture
def load_one(load_all):
    def load_one(content):
        [scenario] = load_all(content)
        return scenario

    return load_one


@pytest.fixture
def problems(load_all, tmp_path):
    """The lines of the error that the content must raise, each from its line number on."""

    def problems(content):
        with pytest.raises(ScenarioError) as caught:
            load_all(content)
        lines = str(caught.value).split("\n")
        prefix = f"{tmp_path / 's.yaml'}:"
        assert all(line.startswith(prefix) for line in lines)
        return [line.removeprefix(prefix) for line in lines]

    return problems
