"""The actor in which an `actors:` scenario's function runs."""

from collections.abc import Callable
from typing import Any


class Actor:
    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Kept, so that tensors which it returns stay on their device while the actor is up.
        self.result = function(*arguments)
