import pytest

from placement_checks import HarnessError, ray_internals

pytestmark = [pytest.mark.ray, pytest.mark.compat]


def test_the_installed_ray_fits():
    assert ray_internals.self_test(tune=True) is None


def test_a_ray_that_lacks_a_private_name_fails_by_that_name(monkeypatch):
    monkeypatch.delattr("ray._private.utils.set_visible_accelerator_ids")
    with pytest.raises(HarnessError, match=r"lacks ray\._private\.utils:set_visible_accelerator_ids"):
        ray_internals.self_test(tune=False)


def test_an_attribute_that_only_instances_have_is_looked_for_too(monkeypatch):
    monkeypatch.setattr("ray.tune.execution.tune_controller.TuneController.__init__", lambda self: None)
    with pytest.raises(HarnessError, match=r"lacks .*:_trial_to_actor"):
        ray_internals.self_test(tune=True)
