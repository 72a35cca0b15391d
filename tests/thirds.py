"""A pytest plugin with `--third`, by which CI spreads the slow tests over three commits."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--third", type=int, choices=(1, 2, 3), help="run only this third of the selected tests")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "third(number): a long test's third, chosen so that the thirds take equally long"
    )


def pytest_collection_modifyitems(config, items):
    third = config.getoption("--third")
    if third:
        config.hook.pytest_deselected(items=[item for item in items if third_of(item) != third])
        items[:] = [item for item in items if third_of(item) == third]


def third_of(item):
    """By the test's mark or else its name, so that it stays in its third when a commit adds or removes others."""
    mark = item.get_closest_marker("third")
    return mark.args[0] if mark else zlib.crc32(item.nodeid.encode()) % 3 + 1
