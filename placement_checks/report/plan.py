"""The plan that `validate` prints."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from placement_checks.checks.wording import counted
from placement_checks.plan.model import Plan
from placement_checks.plan.preview import Preview
from placement_checks.report.text import plain


def render(preview: Preview) -> str:
    scenario, checked = preview.scenario, preview.preflight
    where = str(scenario.path) + (f" ({scenario.name})" if "[" in scenario.name else "")
    if scenario.script:
        return (
            f"{plain(where)}\n  a script on {counted(checked.gpus, 'GPU')}; what it reserves is known only as it runs"
        )
    holders = counted(preview.holders, "trial" if scenario.tune else "actor")
    lines = [f"{holders} on {counted(checked.gpus, 'GPU')} and {counted(checked.cpus, 'CPU')}"]
    if preview.renamed_keys:
        lines.append(f"cannot be launched: {preview.renamed_keys}")
    elif checked.plan is None:
        lines.append("what each trial reserves is known only at launch, and is checked then")
    else:
        lines += _plan_lines(checked.plan)
    return "\n  ".join(map(plain, [where, *lines]))


def _plan_lines(plan: Plan) -> Iterator[str]:
    for demand in plan.demands:
        yield f"{demand.label}: {demand.count:,} x [{_bundles(demand.bundles)}]"
    for obstacle in plan.obstacles:
        yield f"can never be placed: {obstacle.message}"
    if plan.at_once:
        limit = "" if plan.limited_by == "nothing" else f", limited by {plan.limited_by}"
        yield f"{plan.at_once:,} at once{limit}; stranded GPU share {plan.stranded_gpus:g}"
    for warning in plan.warnings:
        yield f"warning: {warning}"


def _bundles(bundles: Sequence[Mapping[str, float]]) -> str:
    texts = ("{" + ", ".join(f"{name}: {amount:g}" for name, amount in bundle.items()) + "}" for bundle in bundles)
    runs = ((text, len(list(alike))) for text, alike in itertools.groupby(texts))
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in runs)
