"""The `actors:` workload: plain Ray actors. All actors stay up until every one has finished starting."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import UsageError
from placement_checks.evidence.model import Ask
from placement_checks.helpers.pinning import pin
from placement_checks.observe import holder_events, probe
from placement_checks.observe.journal import Journal
from placement_checks.plan.model import Demand, Request
from placement_checks.scenario import ActorSpec, Scenario
from placement_checks.scenario.documents import Document, with_value, without
from placement_checks.scenario.resources import Bundle
from placement_checks.scenario.targets import BUILT_IN
from placement_checks.workloads import user_code
from placement_checks.workloads.cuts import Cut, drops, settings
from placement_checks.workloads.workload import Driver, Workload

_NEVER_CUT = ("run", "config", "method", "count", "num_gpus", "runtime_env")


class Actors(Workload):
    """Named groups of actors, which must all fit at once."""

    noun = "actor"
    _journal: Journal

    def __init__(self, scenario: Scenario) -> None:
        assert scenario.actors
        self._specs = scenario.actors
        self._bundles = {group: spec.bundle for group, spec in self._specs.items()}
        self._code: dict[str, Any] = {}
        self._handles: dict[str, Any] = {}
        self._group_of = {
            group if spec.count == 1 else f"{group}[{number}]": group
            for group, spec in self._specs.items()
            for number in range(spec.count)
        }
        self.holders = sum(spec.count for spec in self._specs.values())

    def request(self) -> Request:
        demands = [Demand(group, (self._bundles[group],), spec.count) for group, spec in self._specs.items()]
        return Request(demands, all_at_once=True)

    def launch(self, driver: Driver) -> None:
        from placement_checks.helpers.hold_gpu import open_contexts

        self._journal = driver.journal
        for group, spec in self._specs.items():
            self._code[group] = open_contexts if spec.run.kind == "builtin" else user_code.load(spec.run)
            self._bundles[group] = _bundle(spec, self._code[group])
        driver.plan(self.request())
        driver.start_ray()
        self._run()

    @staticmethod
    def cuts(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
        yield from _fewer_actors(document)
        yield from drops(document, settings(document, kept=_NEVER_CUT))

    def _run(self) -> None:
        import ray

        for holder, group in self._group_of.items():
            self._announce(holder, group)
        # All pins come first: they need the other cards' free shares while they search.
        specs = {holder: self._specs[group] for holder, group in self._group_of.items()}
        options = {holder: self._options(specs[holder]) for holder in sorted(specs, key=lambda it: _leeway(specs[it]))}
        up = self._survivors({holder: self._start(holder, options[holder]) for holder in self._group_of})
        if probe.current:
            probe.current.sample()  # while they are all up, whatever their own probes could see
        for holder in self._survivors({holder: ray_internals.readiness(self._handles[holder]) for holder in up}):
            holder_events.status_changed(self._journal, holder, "completed")
        for handle in self._handles.values():
            ray.kill(handle)

    def _announce(self, holder: str, group: str) -> None:
        spec, bundle = self._specs[group], self._bundles[group]
        holder_events.added(self._journal, holder, name=holder, kind="actor", group=group, bundles=[bundle])
        if spec.num_gpus is not None:
            holder_events.asked(self._journal, holder, [Ask(key="num_gpus", gpus=spec.num_gpus)])

    def _options(self, spec: ActorSpec) -> dict[str, Any]:
        if spec.pin is None:
            return spec.options()
        pinned = pin(**spec.pin.written(), num_gpus=spec.num_gpus or 1, resources=spec.bundle)
        # The bundle has the accelerator type among its resources already.
        return {**spec.options(), "accelerator_type": None, **pinned.options}

    def _start(self, holder: str, options: dict[str, Any]) -> Any:
        """Gives a reference that is ready when the actor has finished starting."""
        import ray

        from placement_checks.helpers.hold_gpu import Actor

        group = self._group_of[holder]
        spec, code = self._specs[group], self._code[group]
        plain = ray_internals.plain_class(code) if _is_actor_class(code) else code
        try:
            arguments = [spec.config] if _takes_config(plain, spec.config) else []
            if inspect.isclass(plain):
                handle = (code if _is_actor_class(code) else ray.remote(code)).options(**options).remote(*arguments)
                ready = getattr(handle, spec.method).remote() if spec.method else ray_internals.readiness(handle)
            else:
                handle = ray.remote(Actor).options(**options).remote()
                ready = handle.run.remote(code, *arguments)
        except (AttributeError, TypeError, ValueError) as error:
            raise UsageError(f"The actor {group} cannot be started: {error}") from error
        holder_events.given_actor(self._journal, holder, ray_internals.actor_id(handle))
        self._handles[holder] = handle
        return ready

    def _survivors(self, calls: dict[str, Any]) -> list[str]:
        """Waits for each holder's call, and writes down the failures as they come."""
        import ray

        waiting = {call: holder for holder, call in calls.items()}
        survivors = []
        while waiting:
            [call], _ = ray.wait(list(waiting))
            holder = waiting.pop(call)
            try:
                ray.get(call)
                survivors.append(holder)
            except ray.exceptions.RayError as error:
                holder_events.failed(self._journal, holder, error)
                holder_events.status_changed(self._journal, holder, "failed")
                ray.kill(self._handles[holder])
        return survivors


def _bundle(spec: ActorSpec, code: Any) -> Bundle:
    """As with `.options()`, what the scenario leaves out comes from the class's `@ray.remote(...)`."""
    declared = ray_internals.declared_resources(code) if _is_actor_class(code) and spec.pin is None else {}
    return spec.model_copy(update={name: it for name, it in declared.items() if getattr(spec, name) is None}).bundle


def _leeway(spec: ActorSpec) -> tuple[bool, float]:
    """A pin by model may take any of several cards, so it must not take one that a pin by UUID or index needs."""
    return spec.pin is None or "model" in spec.pin.written(), -(spec.num_gpus or 0)


def _is_actor_class(code: Any) -> bool:
    import ray

    return isinstance(code, ray.actor.ActorClass)


def _takes_config(code: Any, config: dict[str, Any]) -> bool:
    """A required parameter always gets it, and an optional one only if there is something in it."""
    parameters = list(inspect.signature(code).parameters.values())
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return bool(named) and (bool(config) or named[0].default is named[0].empty)


def _fewer_actors(document: Document) -> Iterator[Cut]:
    actors = document["actors"]
    for name, actor in actors.items():
        if len(actors) > 1:
            yield Cut(f"without the actor {name}", without(document, [("actors", name)]))
        count = actor.get("count", 1)
        for fewer in (each for each in (1, 2, count // 2, count - 1) if 0 < each < count):
            yield Cut(f"{fewer} of the actor {name}", with_value(document, ("actors", name, "count"), fewer))
        if actor.get("run", BUILT_IN) != BUILT_IN:
            own_code = [("actors", name, key) for key in ("run", "config", "method")]
            yield Cut(f"{BUILT_IN} as the actor {name}", without(document, own_code))
