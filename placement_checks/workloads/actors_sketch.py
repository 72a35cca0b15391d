"""The `actors:` workload, with its placement groups and steps, as plain Ray code."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from placement_checks.scenario.sections.actors import WorkSpec
from placement_checks.scenario.sections.groups import EACH
from placement_checks.scenario.sections.steps import Move, NumberedActor, Timeline
from placement_checks.workloads.actors_request import settled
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
    python,
    require_known,
)

_KEYS = (
    *("count", "run", "config", "group", "bundle", "num_gpus", "num_cpus", "memory", "resources", "accelerator_type"),
    *("runtime_env", "scheduling_strategy", "max_restarts", "max_concurrency", "max_calls"),
)
_CONSTRUCTOR = "    def __init__(self, function, *arguments):\n        self.result = function(*arguments)\n"
_CALLS = "calls = {name: worker.report.remote() for name, worker in workers.items()}"
_WAIT = f"""\
ready, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout={PATIENCE})
ray.get(ready)
seen.update({{name: call in ready for name, call in calls.items() if seen.get(name, True)}})"""
_LOOK = "seen = {name: ray.get(worker.report.remote()) for name, worker in workers.items()}"
_ENDINGS = ("kill", "restart", "remove")


def sketch(timeline: Timeline, question: Question, look: str) -> Sketch:
    if question is Question.RESERVED:
        raise CannotSketch("Ray's public API does not say what it reserved for an actor")
    return _Writer(timeline, question).sketch(look or "return True")


class _Writer:
    """The script keeps `workers`, `groups` and `tasks` by name, and `settle()` waits for all of them."""

    def __init__(self, timeline: Timeline, question: Question) -> None:
        self._timeline, self._question = timeline, question
        self._verbs = {move.verb for move in timeline.moves}
        self._found = Sketch(keys=("actors", "placement_groups", "steps"))
        self._up: dict[NumberedActor, None] = {}
        self._restarted = {actor.name for move in timeline.moves if move.verb == "restart" for actor in move.actors}

    def sketch(self, look: str) -> Sketch:
        found, timeline = self._found, self._timeline
        for name, spec in timeline.actors.items():
            require_known(spec.written(), _KEYS, f"actors.{name}.")
        statements: list[str] = []
        for move in timeline.moves:
            if move.verb == "restart" and statements[-1:] != ["settle()"]:
                statements.append("settle()")
            statements += [*self._move(move), *["settle()"] * move.wait]
        if statements[-1] == "settle()":
            statements.pop()
        is_waiting = self._question is Question.STARTED
        settle = self._wait() if is_waiting else self._look()
        found.definitions.append(self._worker(look))
        if "settle()" in statements:
            found.definitions.append("def settle():\n" + textwrap.indent(settle.replace("seen = ", "return "), "    "))
            settle = "settle()" if is_waiting else "seen = settle()"
        statements.append(settle)
        tables = {
            "workers": True,
            "groups": timeline.groups,
            "tasks": "tasks" in self._verbs,
            "aims": self._question is Question.LOOK_IN_BUNDLES,
            "seen": is_waiting,
        }
        names = [name for name, is_used in tables.items() if is_used]
        found.statements = [f"{', '.join(names)} = {', '.join(['{}'] * len(names))}", *statements]
        found.looked_at = {timeline.label(actor) for actor in self._up}
        return found

    def _worker(self, look: str) -> str:
        specs = self._timeline.actors.values()
        has_code = any(spec.run.kind != "builtin" for spec in specs)
        if has_code and (self._question is Question.STARTED or any(spec.run.kind == "builtin" for spec in specs)):
            raise CannotSketch("some of its actors run code of their own, which --minimise may do without")
        report = f"    def report(self):\n{textwrap.indent(look, ' ' * 8)}"
        return "\n".join(["@ray.remote", "class Worker:", *[_CONSTRUCTOR] * has_code, report])

    def _pause(self) -> list[str]:
        return ["time.sleep(2)  # for Ray to free what has ended"] * any(it in self._verbs for it in _ENDINGS)

    def _look(self) -> str:
        others = ["[group.ready() for group in groups.values()]"] * bool(self._timeline.groups)
        others += ["list(tasks.values())"] * ("tasks" in self._verbs)
        waits = [f"ray.get({' + '.join(others)})"] * bool(others)
        return "\n".join([*self._pause(), *waits, _LOOK])

    def _wait(self) -> str:
        others = ["{name: group.ready() for name, group in groups.items()}"] * bool(self._timeline.groups)
        others += ["tasks"] * ("tasks" in self._verbs)
        return "\n".join([*self._pause(), _CALLS, *[f"calls.update({' | '.join(others)})"] * bool(others), _WAIT])

    def _move(self, move: Move) -> Iterator[str]:
        match move.verb:
            case "create":
                yield from map(self._create, move.groups)
            case "start":
                self._up |= dict.fromkeys(move.actors)
                yield from (self._start(*each) for each in self._by_name(move.actors))
            case "kill" | "remove":
                self._up = {actor: None for actor in self._up if actor not in move.actors}
                yield from (f"ray.util.remove_placement_group(groups.pop({python(name)}))" for name in move.groups)
                ending = "ray.kill(workers.pop({}))" if move.verb == "kill" else "workers.pop({})"
                for name, numbers in self._by_name(move.actors):
                    yield _each(numbers, ending.format(self._key(name, numbers)))
            case "restart":
                for name, numbers in self._by_name(move.actors):
                    yield _each(numbers, f"ray.kill(workers[{self._key(name, numbers)}], no_restart=False)")
            case "tasks":
                yield from self._tasks(move)
            case "sleep":
                yield f"time.sleep({move.seconds:g})"
            case _:
                raise CannotSketch(f"a short script has no place for the step {move.verb}")

    def _create(self, name: str) -> str:
        spec = self._timeline.groups[name]
        require_known(spec.written(), ("bundles", "strategy"), f"placement_groups.{name}.")
        first, *others = bundles = amounts(spec.bundles)
        if others and all(it == first for it in others):
            bundles = Code(f"[{python(first)}] * {len(bundles)}")
        return call(f"groups[{python(name)}] = ray.util.placement_group", bundles, strategy=spec.strategy)

    def _start(self, name: str, numbers: list[int]) -> str:
        spec, key = self._timeline.actors[name], self._key(name, numbers)
        lines, options = self._options(spec, numbers)
        if name in self._restarted:
            options = {"max_restarts": -1, **options, "max_task_retries": -1}
        lines.append(call(f"workers[{key}] = Worker.options", **options) + call(".remote", *self._arguments(spec)))
        if self._question is Question.LOOK_IN_BUNDLES and spec.group and spec.num_gpus:
            if spec.bundle_index is None:
                raise CannotSketch("Ray's public API does not say which bundle it chose for an actor")
            lines.append(f"aims[{key}] = {python(spec.group)}, {self._index(spec, numbers)}")
        return _each(numbers, "\n".join(lines))

    def _tasks(self, move: Move) -> Iterator[str]:
        assert move.tasks
        require_known(move.tasks.written(), _KEYS, "tasks.")
        if move.tasks.run.kind != "builtin":
            raise CannotSketch("its tasks run code of their own, which --minimise may do without")
        numbers = list(range(move.tasks.count))
        lines, options = self._options(move.tasks, numbers)
        # Ray reads these two only where a remote function is made.
        fixed = {key: options.pop(key) for key in ("num_gpus", "max_calls") if key in options}
        yield "task = " + call("ray.remote", **fixed, max_retries=0) + "(lambda _: time.sleep(0.05))"
        function = call("task.options", **options) if options else "task"
        # Tasks with the same arguments would be run one after another on a single placement.
        lines.append(f'tasks[f"task {{len(tasks)}}"] = {function}.remote(ray.put(len(tasks)))')
        yield _each(numbers, "\n".join(lines))

    def _options(self, spec: WorkSpec, numbers: list[int]) -> tuple[list[str], dict[str, Any]]:
        """The statements that they need first, and Ray's options."""
        options = amounts(settled(spec, self._timeline.groups).options())
        if spec.group is None:
            return [], options
        self._found.imports.append("from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy")
        index = [] if spec.bundle_index is None else [Code(self._index(spec, numbers))]
        aim = call("strategy = PlacementGroupSchedulingStrategy", Code(f"groups[{python(spec.group)}]"), *index)
        return [aim], {**options, "scheduling_strategy": Code("strategy")}

    def _index(self, spec: WorkSpec, numbers: list[int]) -> str:
        if spec.bundle_index != EACH or len(numbers) == 1:
            return str(spec.index_of(numbers[0], self._timeline.groups))
        bundles = len(self._timeline.groups[spec.group or ""].bundles)
        return "i" if max(numbers) < bundles else f"i % {bundles}"

    def _arguments(self, spec: WorkSpec) -> list[Any]:
        """As in a run, a required parameter always gets the config, and an optional one only if it holds something."""
        if spec.run.kind == "builtin":
            return []
        signature = plain_function(spec.run).args
        named = len(signature.posonlyargs + signature.args)
        takes_config = named > 0 and (bool(spec.config) or named > len(signature.defaults))
        return [imported(spec.run, self._found), *[spec.config] * takes_config]

    def _key(self, name: str, numbers: list[int]) -> str:
        if len(numbers) == 1:
            return python(self._timeline.label(NumberedActor(name, numbers[0])))
        return f'f"{name}[{{i}}]"' if name.isidentifier() else f'{python(name)} + f"[{{i}}]"'

    @staticmethod
    def _by_name(actors: Sequence[NumberedActor]) -> list[tuple[str, list[int]]]:
        """In their order, on which placement depends."""
        runs: list[tuple[str, list[int]]] = []
        for name, number in actors:
            if not runs or runs[-1][0] != name:
                runs.append((name, []))
            runs[-1][1].append(number)
        return runs


def _each(numbers: list[int], body: str) -> str:
    if len(numbers) == 1:
        return body
    over = f"range({len(numbers)})" if numbers == list(range(len(numbers))) else python(numbers)
    return f"for i in {over}:\n{textwrap.indent(body, '    ')}"
