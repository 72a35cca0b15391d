"""A sweep's limit is found wherever Tune puts it."""

from types import SimpleNamespace

import pytest
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter, Repeater, Searcher, SearchGenerator

from placement_checks.ray_internals import trials


@pytest.mark.parametrize(
    ("search", "limit"),
    [
        (lambda: BasicVariantGenerator(), 0),
        (lambda: BasicVariantGenerator(max_concurrent=3), 3),
        (lambda: SearchGenerator(Searcher()), 0),
        (lambda: SearchGenerator(ConcurrencyLimiter(Searcher(), 4)), 4),
        (lambda: SearchGenerator(Repeater(ConcurrencyLimiter(Searcher(), 5), 2)), 5),
        (lambda: None, None),
    ],
)
def test_the_limit_of_each_kind_of_search(search, limit):
    assert trials._limit(SimpleNamespace(search_alg=search())) == limit
