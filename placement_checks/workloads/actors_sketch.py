"""Writes the sketch of an `actors:` workload: the plain Ray code that stands for it in a bug report's script.

The code follows the moves of the scenario's timeline, and keeps the dictionaries `workers`, `groups` and `tasks` by
name. Every actor is a `Worker`, whose `report` answers the question. Where the run waited, the code calls `settle()`.
"""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from placement_checks.scenario.sections.actors import WorkSpec
from placement_checks.scenario.sections.groups import EACH
from placement_checks.scenario.sections.steps import Move, NumberedActor, StepTimeline
from placement_checks.workloads.actors_request import with_cpus_settled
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
_CONSTRUCTOR = "    def __init__(self, function, *arguments):\n        self.result = function(*arguments)\n\n"
_CALLS = "calls = {name: worker.report.remote() for name, worker in workers.items()}"
_WAIT = f"""\
ready, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout={PATIENCE})
ray.get(ready)
seen.update({{name: call in ready for name, call in calls.items() if seen.get(name, True)}})"""
_LOOK = "seen = {name: ray.get(worker.report.remote()) for name, worker in workers.items()}"
_ENDINGS = {"kill", "restart", "remove"}


def sketch(timeline: StepTimeline, question: Question, look: str) -> Sketch:
    """Returns the sketch, as `Workload.sketch` describes it. Raises `CannotSketch`."""
    if question is Question.RESERVED:
        raise CannotSketch("Ray's public API does not say what it reserved for an actor")
    return _Writer(timeline, question).sketch(look or "return True")


class _Writer:
    """The writer of one sketch, on which `sketch` is called once. Most of its methods return pieces of source."""

    def __init__(self, timeline: StepTimeline, question: Question) -> None:
        self._timeline, self._question = timeline, question
        self._verbs = {move.verb for move in timeline.moves}
        self._draft = Sketch(keys=("actors", "placement_groups", "steps"))
        self._up: set[NumberedActor] = set()
        """The actors that are up after the moves that have been written so far."""
        self._restarted = timeline.restarted

    def sketch(self, look: str) -> Sketch:
        draft, timeline = self._draft, self._timeline
        for name, spec in timeline.actors.items():
            require_known(spec.written(), _KEYS, f"actors.{name}.")
        statements: list[str] = []
        for move in timeline.moves:
            if move.verb == "restart" and statements[-1:] != ["settle()"]:
                statements.append("settle()")
            statements += self._statements_of(move)
            if move.wait:
                statements.append("settle()")
        # The last wait is written out in place, unless an earlier one needs a function anyway.
        if statements[-1] == "settle()":
            statements.pop()
        is_waiting = self._question is Question.STARTED
        settle = self._wait() if is_waiting else self._look()
        if self._verbs & _ENDINGS:
            settle = f"time.sleep(2)  # for Ray to free what has ended\n{settle}"
        draft.definitions.append(self._worker(look))
        if "settle()" in statements:
            draft.definitions.append("def settle():\n" + textwrap.indent(settle.replace("seen = ", "return "), "    "))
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
        draft.statements = [f"{', '.join(names)} = {', '.join(['{}'] * len(names))}", *statements]
        draft.looked_at = {timeline.label(actor) for actor in self._up}
        return draft

    def _worker(self, look: str) -> str:
        """Returns the class `Worker`. If the actors run the user's functions, its constructor calls them."""
        specs = self._timeline.actors.values()
        has_code = any(spec.run.kind != "builtin" for spec in specs)
        if has_code and (self._question is Question.STARTED or any(spec.run.kind == "builtin" for spec in specs)):
            raise CannotSketch("some of its actors run code of their own, which --minimise may do without")
        constructor = _CONSTRUCTOR if has_code else ""
        return f"@ray.remote\nclass Worker:\n{constructor}    def report(self):\n{textwrap.indent(look, ' ' * 8)}"

    def _look(self) -> str:
        """Returns code that waits for all groups and tasks, and puts each worker's report into `seen`."""
        others = []
        if self._timeline.groups:
            others.append("[group.ready() for group in groups.values()]")
        if "tasks" in self._verbs:
            others.append("list(tasks.values())")
        return f"ray.get({' + '.join(others)})\n{_LOOK}" if others else _LOOK

    def _wait(self) -> str:
        """Returns code that waits a while for all workers, groups and tasks, and notes in `seen` which were ready."""
        others = []
        if self._timeline.groups:
            others.append("{name: group.ready() for name, group in groups.items()}")
        if "tasks" in self._verbs:
            others.append("tasks")
        return f"{_CALLS}\ncalls.update({' | '.join(others)})\n{_WAIT}" if others else f"{_CALLS}\n{_WAIT}"

    def _statements_of(self, move: Move) -> Iterator[str]:
        match move.verb:
            case "create":
                yield from map(self._create, move.groups)
            case "start":
                self._up.update(move.actors)
                yield from (self._start(name, numbers) for name, numbers in _by_name(move.actors))
            case "kill" | "remove":
                self._up.difference_update(move.actors)
                yield from (f"ray.util.remove_placement_group(groups.pop({python(name)}))" for name in move.groups)
                ending = "ray.kill(workers.pop({}))" if move.verb == "kill" else "workers.pop({})"
                for name, numbers in _by_name(move.actors):
                    yield _for_each(numbers, ending.format(self._key(name, numbers)))
            case "restart":
                for name, numbers in _by_name(move.actors):
                    yield _for_each(numbers, f"ray.kill(workers[{self._key(name, numbers)}], no_restart=False)")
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
        if others and all(bundle == first for bundle in others):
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
        return _for_each(numbers, "\n".join(lines))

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
        yield _for_each(numbers, "\n".join(lines))

    def _options(self, spec: WorkSpec, numbers: list[int]) -> tuple[list[str], dict[str, Any]]:
        """Returns the statements that must come before this work is started, and Ray's options for it."""
        options = amounts(with_cpus_settled(spec, self._timeline.groups).options())
        if spec.group is None:
            return [], options
        self._draft.imports.append("from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy")
        index = [] if spec.bundle_index is None else [Code(self._index(spec, numbers))]
        aim = call("strategy = PlacementGroupSchedulingStrategy", Code(f"groups[{python(spec.group)}]"), *index)
        return [aim], {**options, "scheduling_strategy": Code("strategy")}

    def _index(self, spec: WorkSpec, numbers: list[int]) -> str:
        """Returns an expression for the index of the bundle, which may use the loop's `i`."""
        if spec.bundle_index != EACH or len(numbers) == 1:
            return str(spec.index_of(numbers[0], self._timeline.groups))
        bundles = len(self._timeline.groups[spec.group or ""].bundles)
        return "i" if max(numbers) < bundles else f"i % {bundles}"

    def _arguments(self, spec: WorkSpec) -> list[Any]:
        """Returns the arguments of `Worker`: the user's function, and the config if a run would hand it that."""
        if spec.run.kind == "builtin":
            return []
        signature = plain_function(spec.run).args
        named = len(signature.posonlyargs + signature.args)
        takes_config = named > 0 and (bool(spec.config) or named > len(signature.defaults))
        function = imported(spec.run, self._draft)
        return [function, spec.config] if takes_config else [function]

    def _key(self, name: str, numbers: list[int]) -> str:
        """Returns an expression for the actor's key in `workers`, which may use the loop's `i`."""
        if len(numbers) == 1:
            return python(self._timeline.label(NumberedActor(name, numbers[0])))
        return f'f"{name}[{{i}}]"' if name.isidentifier() else f'{python(name)} + f"[{{i}}]"'


def _by_name(actors: Sequence[NumberedActor]) -> Iterator[tuple[str, list[int]]]:
    """Yields each run of actors of one name, with their numbers. The order is kept, since placement depends on it."""
    for name, alike in itertools.groupby(actors, key=lambda actor: actor.name):
        yield name, [actor.number for actor in alike]


def _for_each(numbers: list[int], body: str) -> str:
    """Puts the body into a loop in which `i` takes these numbers, unless there is only one."""
    if len(numbers) == 1:
        return body
    over = f"range({len(numbers)})" if numbers == list(range(len(numbers))) else python(numbers)
    return f"for i in {over}:\n{textwrap.indent(body, '    ')}"
