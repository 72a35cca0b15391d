"""The ways to make a scenario of actors smaller. One that leaves no valid scenario is passed over by the search."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from placement_checks.checks import wording
from placement_checks.scenario.documents import Document, at, dotted, with_value, without
from placement_checks.scenario.model import workload_sections
from placement_checks.scenario.sections.actors import HOLD_CONTEXT
from placement_checks.scenario.values.targets import BUILT_IN
from placement_checks.workloads.cuts import Cut, drops, settings

_NEVER_CUT = ("run", "config", "method", "count", "num_gpus", "runtime_env", "group", "bundle")
_ON_ACTORS = ("start", "kill", "restart")
_ON_GROUPS = ("create", "remove")
_Item = TypeVar("_Item")


def cuts(document: Document) -> Iterator[Cut]:
    yield from _simpler_timeline(document)
    yield from _fewer_names(document)
    yield from _fewer_steps(document)
    yield from _fewer_of_each(document)
    yield from _smaller_groups(document)
    yield from _smaller_machine(document)
    yield from drops(document, settings(document, kept=_NEVER_CUT))


def up_to_step(document: Document, count: int) -> Document:
    """Only the first steps, and without what the later ones would have started or created."""
    steps = document.get("steps", [])

    def only_later(verbs: Sequence[str]) -> set[str]:
        return _names(steps[count:], verbs[0]).difference(*(_names(steps[:count], verb) for verb in verbs))

    return _without_names({**document, "steps": steps[:count]}, only_later(_ON_ACTORS), only_later(_ON_GROUPS))


def _simpler_timeline(document: Document) -> Iterator[Cut]:
    steps = document.get("steps", [])
    if not steps:
        return
    gone = {
        verb: {name for name in _names(steps, verb) if _ends_gone(steps, name, verb)} for verb in ("kill", "remove")
    }
    at_end = _without_names(document, gone["kill"], gone["remove"])
    yield Cut("only what is left after the steps, all at once", without(at_end, [("steps",)]))
    for verb in ("tasks", "restart"):
        if any(verb in step for step in steps):
            yield Cut(
                f"without any {verb} step", _tidied({**document, "steps": [it for it in steps if verb not in it]})
            )
    for count in dict.fromkeys((len(steps) // 4, len(steps) // 2, len(steps) * 3 // 4)):
        if count:
            yield Cut(f"only the first {count} of {len(steps)} steps", up_to_step(document, count))


def _ends_gone(steps: Sequence[dict[str, Any]], name: str, verb: str) -> bool:
    begins = "start" if verb == "kill" else "create"
    last = next(step for step in reversed(steps) if name in _names([step], verb) | _names([step], begins))
    return name in _listed(last.get(verb, []))


def _fewer_names(document: Document) -> Iterator[Cut]:
    for part in _parts(list(document.get("placement_groups", {}))):
        yield Cut(f"without the placement group {', '.join(part)}", _without_names(document, set(), set(part)))
    for part in _parts(list(document["actors"]))[1:]:
        yield Cut(f"without the actor {', '.join(part)}", _without_names(document, set(part), set()))


def _fewer_steps(document: Document) -> Iterator[Cut]:
    steps = document.get("steps", [])
    for part in _parts(range(len(steps))):
        label = f"without step {', '.join(str(number + 1) for number in part)} of {len(steps)}"
        yield Cut(label, _tidied({**document, "steps": [it for number, it in enumerate(steps) if number not in part]}))
    if unwaited := [("steps", number, "wait") for number, step in enumerate(steps) if "wait" in step]:
        yield Cut("waiting for every step", without(document, unwaited))


def _fewer_of_each(document: Document) -> Iterator[Cut]:
    for path, section in workload_sections(document).items():
        who = f"the actor {path[1]}" if path[0] == "actors" else dotted(path)
        count = section.get("count", 1)
        for fewer in (each for each in (1, 2, count // 2, count - 1) if 0 < each < count):
            smaller = with_value(document, (*path, "count"), fewer)
            if path[0] == "actors":
                beyond = {f"{path[1]}[{number}]" for number in range(fewer, count)}
                smaller = _without_mentions(smaller, _ON_ACTORS, beyond.__contains__)
            yield Cut(f"{fewer} of {who}", smaller)
        if section.get("run", BUILT_IN) not in (BUILT_IN, HOLD_CONTEXT.name):
            yield Cut(f"{BUILT_IN} as {who}", without(document, [(*path, key) for key in ("run", "config", "method")]))


def _smaller_groups(document: Document) -> Iterator[Cut]:
    for path, section in workload_sections(document).items():
        if "group" in section:
            yield Cut(f"{dotted(path)} outside its group", without(document, [(*path, "group"), (*path, "bundle")]))
    for name, group in document.get("placement_groups", {}).items():
        bundles = group["bundles"]
        for index in reversed(range(len(bundles) if len(bundles) > 1 else 0)):
            smaller = with_value(
                document, ("placement_groups", name, "bundles"), bundles[:index] + bundles[index + 1 :]
            )
            for path, section in workload_sections(smaller).items():
                if (
                    section.get("group") == name
                    and isinstance(section.get("bundle"), int)
                    and section["bundle"] > index
                ):
                    at(smaller, path)["bundle"] -= 1
            yield Cut(f"without bundle {index} of the {len(bundles)} of {name}", smaller)
        if "strategy" in group:
            yield Cut(f"without the strategy of {name}", without(document, [("placement_groups", name, "strategy")]))


def _smaller_machine(document: Document) -> Iterator[Cut]:
    """Only where that plainly leaves the same kind of machine: cards that are counted, not described."""
    nodes = document.get("nodes", [])
    for number, node in reversed(list(enumerate(nodes))):
        if len(nodes) > 1:
            others = nodes[:number] + nodes[number + 1 :]
            yield Cut(f"without node {number + 1} of {len(nodes)}", with_value(document, ("nodes",), others))
        if isinstance(node["gpus"], list) and len(node["gpus"]) > 1 and not any(node["gpus"]):
            fewer = with_value(document, ("nodes", number, "gpus"), node["gpus"][1:])
            yield Cut(f"{wording.gpus(len(node['gpus']) - 1)} on node {number + 1} of {len(nodes)}", fewer)
    if document.get("placement_groups") and isinstance(gpus := document.get("gpus"), int) and gpus > 1:
        yield Cut(wording.gpus(gpus - 1), with_value(document, ("gpus",), gpus - 1))


def _parts(items: Sequence[_Item]) -> list[Sequence[_Item]]:
    """All of them, then their halves, quarters and so on."""
    parts = [items] if items else []
    for part in parts:
        if len(part) > 1:
            parts += part[: len(part) // 2], part[len(part) // 2 :]
    return parts


def _without_names(document: Document, actors: set[str], groups: set[str]) -> Document:
    """What runs in a group goes with it, and so does each step's mention of either."""
    actors = actors | {name for name, actor in document["actors"].items() if actor.get("group") in groups}
    paths = [*(("actors", name) for name in actors), *(("placement_groups", name) for name in groups)]
    document = without(document, paths)
    document["steps"] = [step for step in document.get("steps", []) if at(step, ("tasks", "group")) not in groups]
    document = _without_mentions(document, _ON_GROUPS, groups.__contains__)
    return _without_mentions(document, _ON_ACTORS, lambda text: text in actors or _name(text) in actors)


def _without_mentions(document: Document, verbs: Sequence[str], is_gone: Callable[[str], bool]) -> Document:
    document = copy.deepcopy(document)
    for step in document.get("steps", []):
        for verb in step.keys() & set(verbs):
            step[verb] = [text for text in _listed(step[verb]) if not is_gone(text)]
    return _tidied({**document, "steps": [step for step in document.get("steps", []) if [] not in step.values()]})


def _tidied(document: Document) -> Document:
    return {key: value for key, value in document.items() if value or key not in ("steps", "placement_groups")}


def _names(steps: Sequence[dict[str, Any]], verb: str) -> set[str]:
    return {_name(text) for step in steps for text in _listed(step.get(verb, []))}


def _name(text: str) -> str:
    return text.rpartition("[")[0] if text.endswith("]") else text


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names
