"""The probe's part that learns the secrets which only the job's own processes know, so that the harness can mask them.

It sees the variables and the command line with which its process starts, the variables that the process sets for
itself, for a child or in a `runtime_env`, and the configs that it gives to Tune and Train. Whatever may be a secret it
*confides*: it writes it to a private file of the run (see `journal.confided`). The harness decides what is one, by the
rules in `evidence.secrets`, which are too slow to load into every process.

The harness is the process that the user started.
"""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from placement_checks import ray_internals
from placement_checks.gpu.masks import MASK
from placement_checks.observe.journal.confided import Candidate, Confided
from placement_checks.observe.journal.journal import WORKER_VARIABLE
from placement_checks.observe.probe.children import decoded_variables
from placement_checks.observe.probe.settings import LONGEST_TEXT, SHORTEST_TEXT, Setting, settings_in
from placement_checks.ray_internals import configs
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported

_HINTS = ("secret", "pass", "credential", "token", "auth", "cookie", "dsn", "pwd", "key", "sig", "webhook", "pat ", "@")
"""A variable that holds a secret has one of these in its name or its value. The space marks the end of a name."""
_SET_FOR_EVERY_TASK = frozenset(map(os.fsencode, (MASK, WORKER_VARIABLE)))
_MOST_VALUES = 20_000
"""After so many, a process confides only those of a config's values that have a hint."""


class SecretProbe:
    """Confides each possible secret of one process, once.

    `install` calls `started`, and hooks call the other methods, on any thread. It takes no lock. At worst, two threads
    confide the same value.
    """

    def __init__(self, run_folder: str) -> None:
        self._confided = Confided(run_folder)
        self._seen: set[Setting] = set()
        self._unwritten: list[Candidate] = []

    def started(self) -> None:
        self._confide(_suspect_variables(os.environ), is_inherited=True)
        self._confide(filter(_has_hint, settings_in(sys.orig_argv)))

    def variable_set(self, name: Any, value: Any) -> None:
        """Called after each `os.putenv`."""
        # `os.environ` gives bytes. Ray sets several variables for each task, which are empty or have these names.
        if type(name) is not bytes or (value and name not in _SET_FOR_EVERY_TASK):
            wrapping.observe("os.putenv", self.given_variables, {name: value})

    def given_variables(self, variables: Any) -> None:
        self._confide(_suspect_variables(variables))

    def given_config(self, config: object) -> None:
        # Even values without a hint: a token under a harmless name is known by its beginning, which Tune's tables cut
        # off, so the harness must have seen it whole.
        settings = settings_in(config)
        self._confide(settings if len(self._seen) < _MOST_VALUES else filter(_has_hint, settings))

    def write(self) -> None:
        """Writes what has yet to be confided, and keeps it for later if that fails.

        On a cluster, a worker may start before its node's folder is made. So this is called again once it joins Ray.
        """
        candidates, self._unwritten = self._unwritten, []
        if not self._confided.add(candidates):
            self._unwritten += candidates[:_MOST_VALUES]

    def _confide(self, settings: Iterable[Setting], *, is_inherited: bool = False) -> None:
        new = [setting for setting in settings if setting not in self._seen]
        if new:
            self._seen.update(new)
            self._unwritten += [(path, value, is_inherited) for path, value in new]
            self.write()


def _suspect_variables(variables: Any) -> list[Setting]:
    """Returns those that may hold a secret. If they are malformed, the job's own call will say so."""
    try:
        decoded = decoded_variables(variables)
    except (TypeError, AttributeError):
        return []
    decoded.pop("PWD", None)  # it has a password's name, and the harness may be unable to see that it is a folder
    settings = (((name,), value) for name, value in decoded.items() if SHORTEST_TEXT <= len(value) <= LONGEST_TEXT)
    return list(filter(_has_hint, settings))


def _has_hint(setting: Setting) -> bool:
    path, value = setting
    text = " ".join([*path, str(value)]).lower()
    return any(hint in text for hint in _HINTS)


def install(secrets: SecretProbe) -> None:
    """Confides what the process has started with, and hooks the calls that hand variables and configs on."""

    def launch(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        # The environment is the third argument of `posix_spawn` and `execve`.
        variables = keywords.get("env", arguments[2] if len(arguments) > 2 else None)
        if variables is not None:
            wrapping.observe("a child's variables", secrets.given_variables, variables)
        return original(*arguments, **keywords)

    wrapping.observe("the start", secrets.started)
    wrapping.around_os(posix_spawn=launch, posix_spawnp=launch, execve=launch)
    when_imported("subprocess", lambda subprocess: wrapping.around(subprocess.Popen, "__init__", launch))
    configs.on_variables(secrets.given_variables)
    configs.on_config(secrets.given_config)
    ray_internals.after_connection(secrets.write)
