"""The `placement` fixture, for tests that call Ray themselves.

It is a plugin of its own, so that it can be left out where a project already has a fixture of that name.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from placement_checks.errors import PlacementChecksError
from placement_checks.plugin.items import STANDING, signals_held
from placement_checks.plugin.options import out_folder, ray

if TYPE_CHECKING:
    from placement_checks.watching import Observed


class Placement:
    """The value of the fixture. A test calls it with a function, which runs under the session's options."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request

    def __call__(self, function: Callable[[], Any], *, check: bool = True, **options: Any) -> "Observed":
        """Observe `function`, as `observe_function` does. With `check`, all but a pass fails the test."""
        __tracebackhide__ = True
        from placement_checks import watching
        from placement_checks.report.standing import as_text
        from placement_checks.standing import Standing

        config, test = self._request.config, self._request.node
        try:
            defaults = {
                "out": out_folder(config),
                "gpus": config.option.placement_gpus,
                "name": test.name,
                "address": config.option.placement_address,
                "ray": ray(config),
            }
            with signals_held(config):
                observed = watching.observe_function(function, **(defaults | options))
        except PlacementChecksError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        test.user_properties += [
            ("placement_gpus", observed.result.gpus),
            ("placement_evidence", str(observed.evidence)),
        ]
        if check and observed.result.exit_status:
            standing = test.stash[STANDING] = Standing.of(observed)
            pytest.fail(as_text(standing, asks_advice=config.option.placement_advice), pytrace=False)
        return observed


@pytest.fixture
def placement(request: pytest.FixtureRequest) -> Placement:
    """Call it with a function that runs Tune or Ray; it judges where the work was placed."""
    return Placement(request)
