"""Keeps the probe in the programs that a process starts, and journals each Python that will run without it.

A child finds the probe through `PYTHONPATH` and the run's variables. A job that sets a `PYTHONPATH` of its own would
lose it, so the hooks here put the start-up folder back in front. Some Pythons are still out of reach, such as
`python -I`. Each of those is journalled as `Unprobed`, since it could use a GPU without saying so.

The sampler finds the Pythons that no command line shows, and uses this module's tests of a command for that. So
that it starts quickly, this module imports no other part of the probe.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Unprobed
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.startup.import_hooks import when_imported
from placement_checks.startup.wrapping import around, around_os, calling_module, observe

_PYTHONPATH = "PYTHONPATH"
_TEXT = (str, bytes, os.PathLike)
_SHELLS = ("sh", "bash", "dash", "zsh")
_LAUNCHERS = ("env", "exec", "export", "nohup", "setsid", "unset", "-u")
"""Words that may stand before a program on a command line."""
_OBSERVERS = (
    "placement_checks.observe.sampler.sampler",
    "placement_checks.run.launch.companion",
    "placement_checks.observe.survey",
    "placement_checks.gpu.throwaway",
    "placement_checks/run/signals/witness.py",
)

_Variables = Mapping[Any, Any] | None


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(python|pypy)[\d.]*[a-z]?", os.path.basename(program)))


def is_observer(command: Sequence[str]) -> bool:
    """Whether the command runs one of this package's own observers, which open no context and have no probe."""
    return any(module in word for word in command for module in _OBSERVERS)


def misses_probe(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Whether the Python that the command starts is too old for the probe, or will not find it."""
    is_old = re.search(r"python(2|2\.\d|3\.\dm?)$", os.path.realpath(command[0]))
    if is_old or startup.PROBE_VARIABLE not in environment or "startup/site" not in environment.get(_PYTHONPATH, ""):
        return True
    options = iter(command[1:])
    for option in options:
        if re.match("-[^-cmWX]*[EIS]", option):  # -E and -I ignore PYTHONPATH, and -S skips `sitecustomize`
            return True
        if option in ("-W", "-X"):  # each takes the next word as its value
            next(options, None)
        elif not option.startswith("-") or re.match("-[^-WX]*[cm]", option):  # Python's own options end here
            break
    return False


def install(journal: Journal, on_launch: Callable[..., None], before_exec: Callable[[], None]) -> None:
    """Hooks each way in which Python starts a program.

    `on_launch` is given each program's command, its environment and the time. `before_exec` is called when this
    process is about to become another program.
    """

    def note_launch(words: Sequence[Any], variables: _Variables, pid: int | None, since: float) -> None:
        """Journals a program that was started. `variables` is None if it inherits the process's own."""
        inherited = {**os.environ, _PYTHONPATH: _with_probe(os.environ.get(_PYTHONPATH, ""))}
        environment = inherited if variables is None else decoded_variables(variables)
        decoded = list(map(os.fsdecode, words))
        on_launch(decoded, environment, since)
        name = None if is_observer(decoded) else unprobed_python(decoded, environment)
        if name:
            journal.write(Unprobed(process=procfs.key(pid) if pid else None, name=name, since=since))

    def note_popen(child: Any, command: Any, keywords: dict[str, Any], since: float) -> None:
        words = [command] if isinstance(command, _TEXT) else list(command)
        note_launch(["sh", "-c", *words] if keywords.get("shell") else words, keywords.get("env"), child.pid, since)

    def popen(original: Callable[..., None], child: Any, /, args: Any, *arguments: Any, **keywords: Any) -> None:
        since = now()
        if keywords.get("env") is not None:
            keywords["env"] = _kept_probed(keywords["env"])
        command = list(args) if isinstance(args, Iterator) else args  # which can be read only once
        original(child, command, *arguments, **keywords)
        child.args = args  # the job finds there what it gave
        observe("subprocess.Popen", note_popen, child, command, keywords, since)

    def spawn(original: Callable[..., int], path: Any, command: Any, variables: _Variables, /, **keywords: Any) -> int:
        since, variables = now(), _kept_probed(variables)
        pid = original(path, command, variables, **keywords)
        # `subprocess` prefers `posix_spawn` from Python 3.13, and its own hook journals the launch.
        if calling_module() != "subprocess":
            observe("os.posix_spawn", note_launch, [path, *command[1:]], variables, pid, since)
        return pid

    def execute(original: Callable[..., None], path: Any, argv: Any, env: _Variables = None) -> None:
        env = _kept_probed(env)
        if isinstance(path, int) or os.access(path, os.X_OK):  # `execvp` tries each folder of the search path
            # Beforehand, since an exec that succeeds does not return.
            before_exec()
            observe(
                "os.execv",
                lambda: note_launch([str(path) if isinstance(path, int) else path, *argv[1:]], env, os.getpid(), now()),
            )
        original(path, argv, *([] if env is None else [env]))

    def system(original: Callable[..., int], command: Any) -> int:
        since = now()
        status = original(command)
        observe("os.system", note_launch, ["sh", "-c", command], None, None, since)
        return status

    when_imported("subprocess", lambda subprocess: around(subprocess.Popen, "__init__", popen))
    around_os(posix_spawn=spawn, posix_spawnp=spawn, execv=execute, execve=execute, system=system)


def value_for_children(name: Any, value: Any) -> Any:
    """Returns what `os.putenv` is to set: the value itself or, for `PYTHONPATH`, one that has the probe in it.

    Children inherit the C library's variables, so `os.environ` can stay as the process's own code made it.
    """
    is_path = isinstance(name, _TEXT) and isinstance(value, _TEXT) and os.fsdecode(name) == _PYTHONPATH
    return _with_probe(os.fsdecode(value)) if is_path else value


def variable_unset(name: Any) -> None:
    """Called after `os.unsetenv`. If that removed `PYTHONPATH`, children get one that holds the probe alone."""
    if os.fsdecode(name) == _PYTHONPATH:
        os.putenv(_PYTHONPATH, "")  # which the hook passes through `value_for_children`


def _with_probe(path: str) -> str:
    """Returns a `PYTHONPATH` with the start-up folder and the run's Ray in front.

    The other entries stay as they are, even an empty one, which means the working folder.
    """
    first = startup.python_path({startup.RAY_VARIABLE: os.environ.get(startup.RAY_VARIABLE, "")})
    if f"{path}{os.pathsep}".startswith(f"{first}{os.pathsep}"):
        return path
    return f"{first}{os.pathsep}{path}" if path else first


def _kept_probed(variables: _Variables) -> _Variables:
    """Returns the environment that the job gives to a child, with what the probe needs added.

    One that has neither a `PYTHONPATH` nor the run's variables is meant to be clean, and stays so.
    """
    try:
        environment = decoded_variables(variables or {})
    except (TypeError, AttributeError):
        return variables  # the call itself will say what is wrong with them
    path = environment.get(_PYTHONPATH)
    if startup.PROBE_VARIABLE not in environment:
        if path is None or startup.SITE_FOLDER in path:
            return variables
        ours = {name: value for name, value in os.environ.items() if name.startswith("PLACEMENT_CHECKS_")}
        ours.pop(startup.FOLDERS_VARIABLE, None)  # it would add to what the child can import
        environment = ours | environment
    return environment | {_PYTHONPATH: _with_probe(path or "")}


def decoded_variables(variables: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def unprobed_python(words: list[str], environment: dict[str, str]) -> str | None:
    """Returns the name of a Python that this command starts without the probe, if the command line shows one.

    It understands `sh -c`, assignments, `env`, `export` and `unset`, and applies to `environment` those that last.
    """
    commands = [words]
    if len(words) > 2 and os.path.basename(words[0]) in _SHELLS and re.fullmatch("-[a-z]*c", words[1]):
        commands = [line.split() for line in re.split("[;&|\n]", re.sub("['\"]", "", words[2]))]
    for command in commands:
        affects_later_commands = command[:1] in (["export"], ["unset"]) or all("=" in word for word in command)
        variables = environment if affects_later_commands else dict(environment)
        for position, word in enumerate(command):
            name, is_set, value = word.partition("=")
            if is_set:
                variables[name] = re.sub("[{}]", "", value).replace(f"${_PYTHONPATH}", variables.get(_PYTHONPATH, ""))
            elif is_python(word) and misses_probe(command[position:], variables):
                return os.path.basename(word)
            elif word == "-i" or (word == _PYTHONPATH and command[0] != "export"):  # after `env` or `unset`
                variables.pop(_PYTHONPATH, None)
            elif os.path.basename(word) not in _LAUNCHERS:
                break
    return None
