"""A pytest plugin with `--sixth`, by which CI spreads the slow tests over six commits."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--sixth", type=int, choices=range(1, 7), help="run only this sixth of the selected tests")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "sixth(number): a long test's sixth, chosen so that the sixths take equally long"
    )


def pytest_collection_modifyitems(config, items):
    sixth = config.getoption("--sixth")
    if sixth:
        config.hook.pytest_deselected(items=[item for item in items if sixth_of(item) != sixth])
        items[:] = [item for item in items if sixth_of(item) == sixth]


def sixth_of(item):
    """By the test's mark or else its name, so that it stays in its sixth when a commit adds or removes others."""
    mark = item.get_closest_marker("sixth")
    return mark.args[0] if mark else zlib.crc32(item.nodeid.encode()) % 6 + 1
