"""Line blame on torch's own native code. A real card gets the same tests."""

import sys

import pytest

from tests.hardware import test_real_lines as on_a_card

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="calls are not followed on Python 3.10")


def test_the_start_the_context_and_the_error_each_have_their_line(tmp_path):
    on_a_card.test_the_start_the_context_and_the_error_each_have_their_line(tmp_path)


def test_one_call_may_start_cuda_and_open_the_context(tmp_path):
    on_a_card.test_one_call_may_start_cuda_and_open_the_context(tmp_path)


@pytest.mark.ray
def test_a_finding_names_the_line_that_opened_the_context(observe):
    on_a_card.test_a_finding_names_the_line_that_opened_the_context(lambda *case: observe(*case, gpus="real"))
