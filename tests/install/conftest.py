import pytest

from tests.install.environments import Environment, commit_copy, link_other_packages


@pytest.fixture(scope="session")
def repository(tmp_path_factory, pytestconfig):
    return commit_copy(pytestconfig.rootpath, tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="session")
def new_environment(tmp_path_factory):
    borrowed = link_other_packages(tmp_path_factory.mktemp("borrowed"))
    return lambda: Environment(tmp_path_factory.mktemp("venv"), borrowed)


@pytest.fixture(scope="session")
def without(new_environment):
    return new_environment()


@pytest.fixture(scope="session")
def wheel(without, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    without.pip("wheel", "--wheel-dir", folder, repository)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="session")
def from_wheel(new_environment, wheel):
    environment = new_environment()
    environment.pip("install", wheel)
    return environment


@pytest.fixture(scope="session")
def from_git(new_environment, repository):
    environment = new_environment()
    environment.pip("install", f"git+{repository.as_uri()}")
    return environment
