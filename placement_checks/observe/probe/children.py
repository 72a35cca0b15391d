"""Keeps the probe in the programs that a process starts, and tells of each Python that will run without it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Unprobed
from placement_checks.observe.journal.journal import now
from placement_checks.startup.import_hooks import when_imported
from placement_checks.startup.wrapping import around, around_os, observe

if TYPE_CHECKING:
    from placement_checks.observe.probe.probe import Probe

_PATH = "PYTHONPATH"
_TEXT = (str, bytes, os.PathLike)
_SHELLS = ("sh", "bash", "dash", "zsh")
_LAUNCHERS = ("env", "exec", "export", "nohup", "setsid", "unset", "-u")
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
    """Whether it runs one of this package's own programs that look at GPUs. They open no context, and have no probe."""
    return any(module in word for word in command for module in _OBSERVERS)


def misses_probe(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Whether this Python is too old for the probe, or will not find it."""
    is_old = re.search(r"python(2|2\.\d|3\.\dm?)$", os.path.realpath(command[0]))
    if is_old or startup.PROBE_VARIABLE not in environment or "startup/site" not in environment.get(_PATH, ""):
        return True
    options = iter(command[1:])
    for option in options:
        if re.match("-[^-cmWX]*[EIS]", option):
            return True
        if option in ("-W", "-X"):
            next(options, None)
        elif not option.startswith("-") or re.match("-[^-WX]*[cm]", option):
            break
    return False


def install(probe: "Probe") -> None:
    def tell(words: Sequence[Any], variables: _Variables, pid: int | None, since: float) -> None:
        inherited = {**os.environ, _PATH: _with_probe(os.environ.get(_PATH, ""))}
        environment = inherited if variables is None else _decoded(variables)
        decoded = list(map(os.fsdecode, words))
        probe.calls.launched(decoded, environment, since)
        if not is_observer(decoded) and (name := unprobed_python(decoded, environment)):
            probe.journal.write(Unprobed(process=procfs.key(pid) if pid else None, name=name, since=since))

    def tell_of_popen(child: Any, command: Any, keywords: dict[str, Any], since: float) -> None:
        words = [command] if isinstance(command, str | bytes | os.PathLike) else list(command)
        tell(["sh", "-c", *words] if keywords.get("shell") else words, keywords.get("env"), child.pid, since)

    def popen(original: Callable[..., None], child: Any, /, args: Any, *arguments: Any, **keywords: Any) -> None:
        since = now()
        if keywords.get("env") is not None:
            keywords["env"] = _kept_probed(keywords["env"])
        command = list(args) if isinstance(args, Iterator) else args  # which can be read only once
        original(child, command, *arguments, **keywords)
        child.args = args
        observe("subprocess.Popen", tell_of_popen, child, command, keywords, since)

    def spawn(original: Callable[..., int], path: Any, command: Any, variables: _Variables, /, **keywords: Any) -> int:
        since, variables = now(), _kept_probed(variables)
        pid = original(path, command, variables, **keywords)
        observe("os.posix_spawn", tell, [path, *command[1:]], variables, pid, since)
        return pid

    def execute(original: Callable[..., None], path: Any, argv: Any, env: _Variables = None) -> None:
        env = _kept_probed(env)
        if isinstance(path, int) or os.access(path, os.X_OK):  # `execvp` tries each folder of the search path
            probe.ending()
            observe(
                "os.execv",
                lambda: tell([str(path) if isinstance(path, int) else path, *argv[1:]], env, os.getpid(), now()),
            )
        original(path, argv, *([] if env is None else [env]))

    def system(original: Callable[..., int], command: Any) -> int:
        since = now()
        status = original(command)
        observe("os.system", tell, ["sh", "-c", command], None, None, since)
        return status

    when_imported("subprocess", lambda subprocess: around(subprocess.Popen, "__init__", popen))
    around_os(posix_spawn=spawn, posix_spawnp=spawn, execv=execute, execve=execute, system=system)
    around_os(putenv=_put, unsetenv=_unset)


def _put(original: Callable[..., None], name: Any, value: Any, /) -> None:
    """Children inherit the C library's variables, so `os.environ` can stay as the process's own code made it."""
    is_path = isinstance(name, _TEXT) and isinstance(value, _TEXT) and os.fsdecode(name) == _PATH
    original(name, _with_probe(os.fsdecode(value)) if is_path else value)


def _unset(original: Callable[..., None], name: Any, /) -> None:
    original(name)
    if os.fsdecode(name) == _PATH:
        os.putenv(_PATH, "")


def _with_probe(path: str) -> str:
    """The other entries stay as they are, even an empty one, which means the working folder."""
    first = startup.python_path({startup.RAY_VARIABLE: os.environ.get(startup.RAY_VARIABLE, "")})
    if f"{path}{os.pathsep}".startswith(f"{first}{os.pathsep}"):
        return path
    return f"{first}{os.pathsep}{path}" if path else first


def _kept_probed(variables: _Variables) -> _Variables:
    """An environment that has neither a `PYTHONPATH` nor the run's variables is meant to be clean, and stays so."""
    try:
        environment = _decoded(variables or {})
    except (TypeError, AttributeError):
        return variables  # the call itself will say what is wrong with them
    path = environment.get(_PATH)
    if startup.PROBE_VARIABLE not in environment:
        if path is None or startup.SITE_FOLDER in path:
            return variables
        ours = {name: it for name, it in os.environ.items() if name.startswith("PLACEMENT_CHECKS_")}
        ours.pop(startup.FOLDERS_VARIABLE, None)  # it would add to what the child can import
        environment = ours | environment
    return environment | {_PATH: _with_probe(path or "")}


def _decoded(variables: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def unprobed_python(words: list[str], environment: dict[str, str]) -> str | None:
    """As far as a command line shows one. The sampler looks for the others."""
    commands = [words]
    if len(words) > 2 and os.path.basename(words[0]) in _SHELLS and re.fullmatch("-[a-z]*c", words[1]):
        commands = [line.split() for line in re.split("[;&|\n]", re.sub("['\"]", "", words[2]))]
    for command in commands:
        lasts = command[:1] in (["export"], ["unset"]) or all("=" in word for word in command)
        own = environment if lasts else dict(environment)
        for position, word in enumerate(command):
            name, is_set, value = word.partition("=")
            if is_set:
                own[name] = re.sub("[{}]", "", value).replace(f"${_PATH}", own.get(_PATH, ""))
            elif is_python(word) and misses_probe(command[position:], own):
                return os.path.basename(word)
            elif word == "-i" or (word == _PATH and command[0] != "export"):  # after `env` or `unset`
                own.pop(_PATH, None)
            elif os.path.basename(word) not in _LAUNCHERS:
                break
    return None
