"""Takes looks at a running cluster, for `series.py`: it reads Ray's books, then the cards, then the books again.

Ray's books say which worker holds which GPU, and are read over the network. The cards and /proc can be read only on
their own node, by a surveyor (`surveyor.py`). A node in this process's container gets one directly. Any other gets it
as an actor without resources, which goes when this process does. A look is one snapshot of a running cluster, taken
from outside its workers.
"""

import dataclasses
import importlib.util
import io
import json
import logging
import os
import platform
import signal
import threading
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.evidence.books import Books
from placement_checks.inspection import surveyor
from placement_checks.observe.bookkeeper import Bookkeeper, with_actors
from placement_checks.observe.survey import NodeFacts, Survey
from placement_checks.ray_internals import books, queues
from placement_checks.run.cluster.surroundings import check_reachable

_Answer = TypeVar("_Answer")
_FIRST_PATIENCE, _PATIENCE = 60.0, 5.0  # without persistence mode, NVML is slow to start
_SURVEY_MODULES = (
    "errors",
    "ray_internals.conventions",
    *("startup", "startup.programs", "startup.wrapping"),
    "observe",
    *(f"observe.{name}" for name in ("ids", "meter", "metering", "procfs", "smoothing", "survey")),
    "gpu",
    *(f"gpu.{name}" for name in ("inventory", "libcuda", "loader", "masks", "nvml", "rows", "throwaway")),
)
"""All of this package that `observe/survey.py` imports."""
_HOW_TO_RUN = "Run it on a node of the cluster, in Ray's container and as the user that started Ray"


@dataclass
class NodeLook:
    """What one look showed of one node. `before` and `after` are its workers on either side of the `survey`."""

    node: books.NodeRecord
    machine: NodeFacts | None = None
    before: list[books.WorkerRecord] = field(default_factory=list)
    survey: Survey | None = None
    after: list[books.WorkerRecord] = field(default_factory=list)
    silent: int = 0
    """How many of its workers answered neither time."""
    error: str | None = None
    """Why the rest is missing."""


@dataclass(frozen=True)
class Look:
    """One look at the whole cluster. Its times are on the monotonic clock."""

    began: float
    surveyed: float
    """After the first reading of all the books, and before the second."""
    ended: float
    nodes: list[NodeLook]
    actors: dict[str, books.ActorRecord]
    """By id. An actor counts as up only if it was so throughout the look."""
    books: Books | None = None
    """Who holds each resource and who waits, just after the look. It is read only if that may have changed."""
    are_books_stale: bool = False
    """Whether it has changed since it was last read, and another reading could not be afforded yet."""
    is_news: bool = False
    """Whether those books are worth keeping once there are later ones."""
    placed: dict[str, float] = field(default_factory=dict)
    """The GPUs of each placed group, by its id."""
    smallest_bundles: dict[str, float] = field(default_factory=dict)
    """The same for its smallest bundle that has any."""
    short_of: tuple[str, ...] | None = None
    """As in the evidence's `Queued`; None if no request for GPUs waits."""


class InspectedCluster:
    """A connection to a running cluster. Call `look` any number of times, and then `close`.

    Making it and `look` raise `HarnessError`, with the cause and the fix, if the cluster cannot be looked at. Trouble
    with a single node is only that node's `error`, and the next look tries it again. With a `job`, only that job's
    waits are of interest.
    """

    def __init__(self, address: str | None, job: str | None = None) -> None:
        import ray

        self.address = _resolved(address)
        self._books = books.Connection(self.address)
        self.versions = self._books.versions()
        if self.versions["ray"] != ray.__version__:
            raise HarnessError(
                f"The cluster runs Ray {self.versions['ray']}, and this Python has Ray {ray.__version__}. Use"
                f" the Python that runs the cluster's Ray, or `pip install ray=={self.versions['ray']}` here."
            )
        ray_internals.self_test(tune=False, outside=True)
        self._bookkeeper = Bookkeeper(self._books, job)
        self._last_state: object = None
        """What the nodes had free of their GPUs, and what waited, at the last reading of the books."""
        self._surveyors: dict[str, Any] = {}
        self._machines: dict[str, NodeFacts] = {}
        self._threads = ThreadPoolExecutor(32)

    def close(self) -> None:
        for node in list(self._surveyors):
            self._dismiss(node)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def look(self, *, with_books: bool = False) -> Look:
        """Takes a look. `with_books` reads who holds each resource whatever that costs, as for a last look."""
        living = self._books.nodes()
        for gone in self._surveyors.keys() - {node.id for node in living}:
            self._dismiss(gone)
        self._send_surveyors(living)
        nodes = [NodeLook(node) for node in living]
        self._on_each(nodes, self._describe)
        earlier, began = self._books.actors(), time.monotonic()
        self._on_each(nodes, self._read_before)
        surveyed = time.monotonic()
        self._on_each(nodes, self._survey)
        self._on_each(nodes, self._read_after)
        ended = time.monotonic()
        actors = _up_throughout(earlier, self._books.actors())
        return self._with_books(Look(began, surveyed, ended, nodes, actors), at_any_cost=with_books)

    def _with_books(self, look: Look, *, at_any_cost: bool) -> Look:
        """Reads who holds what, if a wait calls for it, or if that has changed and a reading can be afforded."""
        usage = self._books.usage()
        unready = {
            row.actor_id.hex(): queues.demand_of(row.required_resources)
            for row in self._books.actor_rows()
            if row.state != row.ALIVE
        }
        queued = queues.lines_of(usage)
        bundles = queues.placed_gpus(usage)
        look = dataclasses.replace(
            look,
            placed={group: round(sum(sizes), 4) for group, sizes in bundles.items()},
            smallest_bundles={group: min(sizes) for group, sizes in bundles.items()},
            short_of=queues.shortage(usage, queued),
        )
        lines = with_actors(queued, unready)
        is_due = self._bookkeeper.follow(lines, look.ended)
        state = lines, {node.node_id: queues.gpu_figures(node) for node in usage.batch}
        has_changed = state != self._last_state
        if not (at_any_cost or is_due or (has_changed and self._bookkeeper.can_afford_reading(look.ended))):
            return dataclasses.replace(look, are_books_stale=has_changed)
        read = self._bookkeeper.read(look.ended)
        is_news = self._bookkeeper.is_news(read, look.ended)
        if self._bookkeeper.is_in_doubt and not at_any_cost:  # the next look reads them again
            return dataclasses.replace(look, are_books_stale=has_changed)
        self._last_state = state
        return dataclasses.replace(look, books=read, is_news=is_news)

    def _on_each(self, nodes: list[NodeLook], step: Callable[[NodeLook], None]) -> None:
        """Takes a step of the look on all nodes at once, but for those on which an earlier step has failed."""

        def attempt(look: NodeLook) -> None:
            try:
                step(look)
            except HarnessError as error:
                look.error = str(error)

        sound = [look for look in nodes if look.error is None]
        list(self._threads.map(attempt, sound) if len(sound) > 1 else map(attempt, sound))

    def _describe(self, look: NodeLook) -> None:
        if look.node.id not in self._machines:
            self._machines[look.node.id] = self._ask(look.node, None, NodeFacts, _FIRST_PATIENCE)
        look.machine = self._machines[look.node.id]

    def _read_before(self, look: NodeLook) -> None:
        look.before, look.silent = self._books.workers(look.node)

    def _survey(self, look: NodeLook) -> None:
        pids = [worker.pid for worker in look.before if worker.work or worker.is_driver]
        look.survey = self._ask(look.node, pids, Survey, _PATIENCE)

    def _read_after(self, look: NodeLook) -> None:
        look.after, silent = self._books.workers(look.node)
        look.silent = min(look.silent, silent)

    def _ask(self, node: books.NodeRecord, pids: list[int] | None, kind: type[_Answer], patience: float) -> _Answer:
        """The answer of the node's surveyor, as a `kind`. `pids` and `patience` are as for `Surveyor.ask`."""
        import ray

        asked = self._surveyors[node.id]
        try:
            if isinstance(asked, surveyor.Surveyor):
                line = asked.ask(pids, patience)
            else:
                line = ray.get(asked.ask.remote(pids, patience), timeout=patience + _PATIENCE)
            answer = json.loads(line)
        except ray.exceptions.RayError as error:
            answer = {"error": f"the actor that reads its cards was lost ({type(error).__name__})"}
        if "error" in answer:
            self._dismiss(node.id)  # the next look sends another
            raise HarnessError(answer["error"])
        return msgspec.convert(answer, kind, str_keys=True)

    def _send_surveyors(self, nodes: list[books.NodeRecord]) -> None:
        """Starts a surveyor on each node that has none."""
        elsewhere = []
        for node in nodes:
            if node.id in self._surveyors:
                continue
            if surveyor.find_raylet(node.id):
                self._surveyors[node.id] = surveyor.Surveyor(node.id)
            else:
                elsewhere.append(node)
        if not elsewhere:
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._join(nodes)
        ray.cloudpickle.register_pickle_by_value(surveyor)
        remote, code = ray.remote(num_cpus=0)(surveyor.Surveyor), _survey_code()
        for node in elsewhere:
            there = NodeAffinitySchedulingStrategy(node.id, soft=False)
            self._surveyors[node.id] = remote.options(scheduling_strategy=there).remote(node.id, code)

    def _join(self, nodes: list[books.NodeRecord]) -> None:
        """Makes this process a driver of the cluster, which it must be to start actors."""
        import ray

        if ray.is_initialized():
            return
        if not any(map(books.can_join, nodes)):
            raise HarnessError(
                f"/proc shows no raylet of the cluster that may be read, and none can be joined. {_HOW_TO_RUN}."
            )
        python = self.versions["python"]
        if python.split(".")[:2] != list(platform.python_version_tuple()[:2]):
            raise HarnessError(f"The cluster runs Python {python}, and this is {platform.python_version()}. Use that.")
        # Under `uv run`, Ray would upload the working folder.
        os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL="minor")
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address=self.address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise HarnessError(f"Ray cannot join {self.address}: {error}. {_HOW_TO_RUN}.") from None
        finally:
            # Ray's own handler exits at once, with what the looks have seen unsaved.
            if on_termination is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)

    def _dismiss(self, node: str) -> None:
        """Ends the node's surveyor. One that is an actor ends as its handle goes."""
        self._machines.pop(node, None)
        dismissed = self._surveyors.pop(node, None)
        if isinstance(dismissed, surveyor.Surveyor):
            dismissed.close()


def _up_throughout(
    earlier: dict[str, books.ActorRecord], later: dict[str, books.ActorRecord]
) -> dict[str, books.ActorRecord]:
    """The actors of two readings, of which only those that were up in both count as up."""
    actors = earlier | later
    for name, actor in actors.items():
        if not (name in earlier and name in later and earlier[name].is_up):
            actors[name] = dataclasses.replace(actor, is_up=False)
    return actors


def _resolved(address: str | None) -> str:
    """The address of the cluster, which has been seen to answer. By default it is the one on this machine."""
    if address in (None, "auto"):
        try:
            address = books.find_address()
        except ConnectionError:
            raise HarnessError(
                "No Ray cluster is running on this machine. Run this on one of its nodes, or give --address HOST:PORT."
            ) from None
        ray_internals.authenticate_as_if_found()
    check_reachable(str(address))
    return str(address)


def _survey_code() -> bytes:
    """A zip file from which a node without this package can import the survey."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("placement_checks/ray_internals/__init__.py", "")  # the real one imports all of its package
        for name in ("pynvml", "placement_checks", *(f"placement_checks.{module}" for module in _SURVEY_MODULES)):
            spec = importlib.util.find_spec(name)
            if spec and spec.origin:
                ending = "/__init__.py" if spec.submodule_search_locations else ".py"
                files.write(spec.origin, name.replace(".", "/") + ending)
    return archive.getvalue()
