"""A pytest plugin with `--third`, by which CI spreads the slow tests over three commits."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--third", type=int, choices=(1, 2, 3), help="run only this third of the selected tests")


def pytest_collection_modifyitems(config, items):
    third = config.getoption("--third")
    if third:
        config.hook.pytest_deselected(items=[item for item in items if third_of(item) != third])
        items[:] = [item for item in items if third_of(item) == third]


def third_of(item):
    """By the test's name alone, so that it stays in its third when a commit adds or removes others."""
    return zlib.crc32(item.nodeid.encode()) % 3 + 1
