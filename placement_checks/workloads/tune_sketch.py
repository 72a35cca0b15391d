"""Writes the sketch of a `tune:` workload: the plain Ray code that stands for it in a bug report's script.

The code is one `tune.run`. Its trainable is usually a function `trial`, which calls the user's function, if there is
one, and returns the answer to the question as its result.
"""

import textwrap
from typing import Any

from placement_checks.attribution.spans import peak
from placement_checks.evidence.model import Evidence
from placement_checks.scenario import TuneSpec
from placement_checks.scenario.sections.search import LIST_FORMS, substitute
from placement_checks.workloads.sketch import (
    PATIENCE,
    CannotSketch,
    Code,
    Question,
    Sketch,
    amounts,
    call,
    imported,
    plain_function,
    require_known,
)

_KEYS = ("run", "config", "num_samples", "resources_per_trial", "max_concurrent_trials", "name")
# These may end a trial before its function returns, or look for a metric in what that returns.
_KEYS_OF_UNWRAPPED_TRIALS = (*_KEYS, "stop", "metric", "mode", "fail_fast", "max_failures", "reuse_actors")
_MEETING = """\
    Path.home().joinpath(f"{os.getpid()}.running").touch()
    while len(list(Path.home().glob("*.running"))) < TRIALS:  # so that they all run at the same time
        time.sleep(0.1)"""


def sketch(spec: TuneSpec, question: Question, look: str, evidence: Evidence) -> Sketch:
    """Returns the sketch, as `Workload.sketch` describes it. Raises `CannotSketch`."""
    if question is Question.LOOK_IN_BUNDLES:
        raise CannotSketch("the workers of a trial's bundles are started by its own code")
    draft = Sketch(imports=["from ray import tune"], keys=("tune",))
    require_known(spec.written(), _KEYS_OF_UNWRAPPED_TRIALS if question is Question.RESERVED else _KEYS, "tune.")
    arguments = _arguments(spec, draft)
    trainable: Any = Code("trial")
    if question is Question.RESERVED:
        if spec.run.kind == "builtin":
            raise CannotSketch("the built-in trainable is no part of Ray")
        trainable = spec.run.name if spec.run.kind == "rllib" else imported(spec.run, draft)
        answer = 'trial.placement_group_factory.required_resources.get("GPU", 0)'
    elif question is Question.STARTED:
        if spec.run.kind != "builtin" or any(holder.attempts for holder in evidence.holders):
            raise CannotSketch("its trials may only have been waiting for their turn")
        if spec.trial_count > 1:
            raise CannotSketch("a short script waits for one trial only, which --minimise may arrive at")
        draft.definitions.append('def trial(config):\n    return {"started": True}')
        arguments["time_budget_s"] = PATIENCE
        answer = '"started" in trial.last_result'
    else:
        draft.definitions.append(f"def look():\n{textwrap.indent(look, '    ')}")
        _look_in_each_trial(spec, question, evidence, draft, arguments)
        answer = 'trial.last_result["seen"]'
    draft.statements += [
        call("analysis = tune.run", trainable, **arguments, verbose=0),
        f"seen = {{str(trial): {answer} for trial in analysis.trials}}",
    ]
    return draft


def _look_in_each_trial(
    spec: TuneSpec, question: Question, evidence: Evidence, draft: Sketch, arguments: dict[str, Any]
) -> None:
    """Defines a `trial` that calls `look`. For `LOOK_TOGETHER`, it then waits for the other trials to run too."""
    lines = ["def trial(config):"]
    if spec.run.kind == "rllib":
        raise CannotSketch("the fault lies within RLlib's processes, which --minimise may do without")
    if spec.run.kind != "builtin":
        plain_function(spec.run)  # raises unless it is one
        lines.append(f"    {imported(spec.run, draft)}(config)")
    if question is Question.LOOK:
        draft.definitions.append("\n".join([*lines, '    return {"seen": look()}']))
        return
    at_once = peak((attempt.start, attempt.end, 1) for holder in evidence.holders for attempt in holder.attempts)
    if at_once < spec.trial_count:
        raise CannotSketch("its trials take turns, which --minimise may do without")
    if spec.num_samples == spec.trial_count:
        arguments["num_samples"] = Code("TRIALS")
    lines += ["    seen = look()", _MEETING, '    return {"seen": seen}']
    draft.definitions += [f"TRIALS = {spec.trial_count}", "\n".join(lines)]


def _arguments(spec: TuneSpec, draft: Sketch) -> dict[str, Any]:
    """Returns the keyword arguments of `tune.run`, and adds the imports that they need to the sketch."""
    arguments: dict[str, Any] = amounts(spec.keyword_arguments())
    if spec.config:
        classes = {path: imported(target, draft) for path, target in spec.config_targets.items()}
        arguments["config"] = substitute(spec.config, _search_call, classes)
    if spec.resources_per_trial is None:
        return arguments
    if spec.bundles is None:
        raise CannotSketch("a short script has no place for this kind of tune.resources_per_trial")
    [first, *others] = bundles = amounts(spec.bundles)
    if others or not first or first.keys() - {"CPU", "GPU"}:
        return {**arguments, "resources_per_trial": call("tune.PlacementGroupFactory", bundles)}
    return {**arguments, "resources_per_trial": {name.lower(): amount for name, amount in first.items()}}


def _search_call(form: str, arguments: list[Any]) -> Code:
    return call(f"tune.{form}", *([arguments] if form in LIST_FORMS else arguments))
