"""The account of a job whose timeline is known."""

import pytest

from tests.hardware.timeline import WatchedTimeline

pytestmark = [pytest.mark.ray, pytest.mark.hardware]


def test_each_part_of_the_account_is_right(tmp_path, record_property):
    run = WatchedTimeline(tmp_path, 6)
    record_property("truth", run.truth)
    record_property("account", run.account)
    assert run.result["verdict"] == "pass", run.result["message"]
    run.assert_account_is_true()
