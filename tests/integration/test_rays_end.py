"""A script passes because its Ray lasted and its end was seen, and not because it exited with 0."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.ray

SCRIPT = Path(__file__).parent / "scripts" / "rays_end.py"


@pytest.fixture
def observe_script(observe):
    return lambda name: observe(f"{{gpus: 1, timeout: 3m, script: {{file: {SCRIPT}, args: [{name}]}}}}")


@pytest.mark.parametrize(
    ("name", "daemon"),
    [
        ("raylet_killed", "raylet"),
        ("raylet_shut_down", "raylet"),
        pytest.param("gcs_killed", "gcs_server", marks=pytest.mark.slow),
    ],
)
def test_a_daemon_that_dies_under_a_script_is_an_error(observe_script, name, daemon):
    result = observe_script(name).result
    assert result.verdict == "error"
    assert f"Ray's {daemon} died" in result.message


@pytest.mark.compat
def test_a_script_may_start_ray_twice_and_leave_its_work_running(observe_script):
    run = observe_script("twice")
    run.assert_passed("completed", "released")
    assert run.evidence.private_ray
    assert list(run.evidence.nodes.values()) == [(run.evidence.devices[0].id,)] * 2


def test_a_task_whose_worker_fell_silent_is_not_taken_for_completed(observe_script):
    run = observe_script("silent_task")
    assert run.result.verdict == "inconclusive"
    assert any("finished a task, and did not say how" in gap.reason for gap in run.evidence.gaps)


def test_a_task_that_ray_kills_as_it_unwinds_at_the_scripts_end_has_completed(observe_script):
    observe_script("killed_while_unwinding").assert_passed("completed", "released")


@pytest.mark.slow
def test_tunes_names_are_tested_though_it_is_imported_after_ray_has_started(observe_script):
    result = observe_script("late_tune").result
    assert result.verdict == "error"
    assert "TuneController.add_trial" in result.message
