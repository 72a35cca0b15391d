"""Writes repro.py. The user's text enters it only as Python literals."""

import functools
import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from placement_checks.attribution.spans import peak
from placement_checks.evidence.model import Evidence
from placement_checks.repro.judging import Judging
from placement_checks.scenario import Scenario, Target, TuneSpec
from placement_checks.scenario.search import LIST_FORMS, substitute

SCENARIO_NAME = "scenario.placement.yaml"
SIMULATE = f"placement-checks simulate --like {SCENARIO_NAME} -- python repro.py"

_HEADING = f'''"""Shows a fault in where Ray places work on GPUs; issue.md describes it. Needs Ray, torch and pynvml.

    python repro.py
    {SIMULATE}    # without GPUs

Exit status: 1 while the fault is there, 0 once it is seen to be gone, 3 if that could not be decided.
"""'''
_HELPERS = ("open_contexts", "places", "holders", "overlap")
_LONGEST_WAIT_FOR_ROOM = 60.0
_WIDEST = 100
_EXPLAINED = {"ASKED": "GPUs that the config means each trial to have", "MAX_MEMORY": "bytes"}


class _Code(str):
    """Python source among data."""


def render(scenario: Scenario, evidence: Evidence, plan: Judging, left_out: Sequence[str]) -> str:
    pieces = parts()
    # A request that can never fit would wait for the whole timeout.
    timeout = min(scenario.timeout, _LONGEST_WAIT_FOR_ROOM if evidence.outcome.kind == "refused" else math.inf)
    constants = {"ENV": scenario.env, "RUNTIME_ENV": scenario.runtime_env, "TIMEOUT": timeout, **plan.constants}
    settings = [
        f"{name} = {_python(value)}" + (f"  # {_EXPLAINED[name]}" if name in _EXPLAINED else "")
        for name, value in constants.items()
    ]
    if plan.blind_spots:
        settings.append("# While any of these is listed, the script can show the fault but never rule it out.")
    settings.append(f"doubts = {_python(plan.blind_spots)}")
    if left_out:
        settings.append(
            f"LEFT_OUT = {_python(list(left_out))}  # variables of the recorded run; set them, or delete them here"
        )
        settings.append('doubts += [f"{name} is not set" for name in LEFT_OUT if name not in {**os.environ, **ENV}]')
    body, used = _workload(scenario, evidence)
    if "released" in plan.checks:
        body, used = [*body, "await_release()"], [*used, "await_release"]
    workload = "def workload():\n" + "\n".join(f"    {line}".rstrip() for line in "\n".join(body).split("\n"))
    needed = [pieces[name] for name in [*plan.checks, *used]]
    for helper in _HELPERS:
        if helper in used or any(f"{helper}(" in part for part in needed):
            needed = list(dict.fromkeys([*needed, pieces[helper]]))
    top = "\n\n".join([_HEADING, pieces["imports"], "\n".join(settings), pieces["setup"]])
    return "\n\n\n".join([top, workload, *needed, f"CHECKS = [{', '.join(plan.checks)}]", pieces["observer"]]) + "\n"


@functools.cache
def parts() -> dict[str, str]:
    """Each begins at a line `#: NAME`, and may import nothing from this package. A script gets those that it needs."""
    pieces = []
    for name in ("frame", "workloads", "checks"):
        text = (resources.files(__package__) / "script_parts" / f"{name}.txt").read_text(encoding="utf-8")
        pieces += re.split(r"^#: (\w+)\n", text, flags=re.MULTILINE)[1:]
    return {name: code.strip() for name, code in zip(pieces[::2], pieces[1::2], strict=True)}


def _workload(scenario: Scenario, evidence: Evidence) -> tuple[list[str], list[str]]:
    """Its statements, and the parts that they call."""
    if (script := scenario.script) and script.file:
        return [_call("run_script", script.file.name, *script.args)], ["run_script", "watch_trials"]
    imports: dict[Target, tuple[str, _Code]] = {}

    def code(target: Target) -> Any:
        if target.kind in ("rllib", "builtin"):
            return target.name if target.kind == "rllib" else _Code("hold_gpu" if scenario.tune else "open_contexts")
        return imports.setdefault(target, _import(target, len(imports)))[1]

    if scenario.tune:
        arguments = _tune_arguments(scenario.tune, code)
        quiet = {"storage_path": _Code("SCRATCH"), "raise_on_failed_trial": False, "verbose": 0}
        run = "watch_trials()\n" + _call("tune.run", code(scenario.tune.run), **arguments, **quiet)
        used = ["hold_gpu"] * (scenario.tune.run.kind == "builtin") + ["watch_trials"]
    else:
        actors = scenario.actors or {}
        groups = [[name, it.count, code(it.run), it.config, it.method, it.options()] for name, it in actors.items()]
        run = "# Each is a name, a count, the code, its config, a method to call, and Ray's options.\n"
        run += _call("run_actors", *groups)
        used = ["open_contexts"] * any(it.run.kind == "builtin" for it in actors.values()) + ["run_actors"]
    lines = ["from ray import tune"] * bool(scenario.tune) + [statement for statement, _ in imports.values()]
    size: dict[str, Any] = {"num_cpus": scenario.cpus or _cpus(scenario, evidence)}
    if scenario.ray_gpus is not None or "CUDA_VISIBLE_DEVICES" not in scenario.env:
        size["num_gpus"] = len(scenario.gpus) if scenario.ray_gpus is None else scenario.ray_gpus
    return [*lines, *[""] * bool(lines), _call("start_ray", **size), run], used


def _import(target: Target, number: int) -> tuple[str, _Code]:
    """The statement, and the name that it binds. That must hide none of the script's own."""
    module = target.file.stem if target.file else str(target.module)
    alias = f"user_{target.name}{number or ''}"
    if all(part.isidentifier() and not keyword.iskeyword(part) for part in [*module.split("."), target.name]):
        return f"from {module} import {target.name} as {alias}", _Code(alias)
    alias = f"user_code{number or ''}"
    return f"{alias} = getattr(__import__({module!r}, fromlist=['*']), {target.name!r})", _Code(alias)


def _tune_arguments(spec: TuneSpec, code: Callable[[Target], Any]) -> dict[str, Any]:
    arguments = spec.keyword_arguments()
    if spec.config:
        classes = {path: code(target) for path, target in spec.config_targets.items()}
        arguments["config"] = substitute(spec.config, _search_call, classes)
    if spec.bundles is not None:
        arguments["resources_per_trial"] = _call("tune.PlacementGroupFactory", list(spec.bundles))
    if spec.scheduler:
        options = substitute(spec.scheduler.options, _search_call)
        arguments["scheduler"] = _call("tune.create_scheduler", spec.scheduler.name, **options)
    if spec.checkpoint_config:
        arguments["checkpoint_config"] = _call("tune.CheckpointConfig", **spec.checkpoint_config)
    return arguments


def _search_call(form: str, arguments: list[Any]) -> _Code:
    return _call(f"tune.{form}", *([arguments] if form in LIST_FORMS else arguments))


def _cpus(scenario: Scenario, evidence: Evidence) -> int:
    """Enough for as many holders at once as the run had, and some to spare."""
    needs = {it.id: math.ceil(sum(bundle.get("CPU", 0) for bundle in it.bundles)) for it in evidence.holders}
    at_once = peak((it.start, it.end, needs[holder.id]) for holder in evidence.holders for it in holder.attempts)
    declared = [sum(bundle.get("CPU", 0) for bundle in scenario.tune.bundles or ())] if scenario.tune else []
    actors = sum(it.count * it.bundle.get("CPU", 0) for it in (scenario.actors or {}).values())
    largest = max([0, *needs.values(), *declared])
    return math.ceil(max(at_once, actors, largest * len(scenario.gpus))) + 4


def _call(function: str, /, *arguments: Any, **keywords: Any) -> _Code:
    items = [*map(_python, arguments), *(f"{name}={_python(value)}" for name, value in keywords.items())]
    return _Code(_enclosed(f"{function}(", items, ")"))


def _python(value: Any) -> str:
    if isinstance(value, _Code):
        return value
    if isinstance(value, Mapping):
        return _enclosed("{", [f"{_python(key)}: {_python(item)}" for key, item in value.items()], "}")
    if isinstance(value, list | tuple):
        return _enclosed("[", [_python(item) for item in value], "]")
    if isinstance(value, str):
        literal = repr(str(value))
        return literal if '"' in value or "'" in value else f'"{literal[1:-1]}"'
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _enclosed(opening: str, items: list[str], closing: str) -> str:
    if len(line := f"{opening}{', '.join(items)}{closing}") <= _WIDEST and "\n" not in line:
        return line
    return "\n".join([opening, *("    " + item.replace("\n", "\n    ") + "," for item in items), closing])
