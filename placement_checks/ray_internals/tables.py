"""Reads the GCS's tables of workers, actors, placement groups and jobs, from inside a process of the job.

The driver's probe polls them to learn what no worker can say for itself, such as that it was killed. Times in the rows
are seconds on the cluster's wall clock, or 0 where Ray has none yet.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from placement_checks.ray_internals import names
from placement_checks.ray_internals.claims import LIVING_STATES, UNREADY_STATES
from placement_checks.ray_internals.conventions import TASK_COUNT_KEYS, USAGE_NAMESPACE
from placement_checks.ray_internals.joining import work_id
from placement_checks.ray_internals.lookup import Name
from placement_checks.ray_internals.queues import QueuedDemand, Queues, demand_of, enum_name, node_of, parsed
from placement_checks.ray_internals.working import GPU_RESOURCE

_MOST_TASKS = 2000
"""The most tasks and calls whose events a driver reads. Each takes about 6 kB while they are read."""
_PATIENCE = 5.0
_REASONS: dict[str, Literal["killed", "orphaned"]] = {
    "RAY_KILL": "killed",
    "OUT_OF_SCOPE": "orphaned",
    "REF_DELETED": "orphaned",
    "OWNER_DIED": "orphaned",
}
_REASONS_IN_WORDS = {
    "killed by `ray.kill`": "RAY_KILL",
    "all references to the actor were removed": "OUT_OF_SCOPE",
    "its owner has died": "OWNER_DIED",
}
"""For a Ray that gives the reason for an actor's death only within its error message."""


class WorkerRow(NamedTuple):
    """A worker process of any job. `detail` is Ray's own sentence on why it ended."""

    id: str
    pid: int
    node: str
    start: float
    end: float
    ended_by_ray: bool
    detail: str


class ActorRow(NamedTuple):
    """An actor of this job. `cause` says why it died, and is None while it lives."""

    work: str
    name: str
    worker: str | None
    pid: int
    node: str
    group: str | None
    slots: list[tuple[int, float]]
    end: float
    cause: Literal["killed", "orphaned", "failed"] | None
    error: str
    has_started: bool
    awaits: QueuedDemand | None = None
    """What it asks for, as long as it is not up."""


class GroupRow(NamedTuple):
    """A placement group of this job. `placed` is the time at which its last bundle was placed."""

    id: str
    name: str
    bundles: list[dict[str, float]]
    placed: float
    is_removed: bool
    is_detached: bool


class Tables:
    """A reader of the tables that remembers what it has seen.

    The driver's probe makes one when its process has connected, and then calls the methods in turn until the job ends.
    `workers`, `actors` and `groups` each give the rows that have changed since their last call.
    """

    def __init__(self) -> None:
        ray = sys.modules["ray"]
        self._job = ray.JobID(bytes.fromhex(ray.get_runtime_context().get_job_id()))
        self._accessor = accessor_of(names.STATE.get())
        self._tasks_recorded = 0
        self._seen: dict[Name, dict[int, int]] = {}
        """For each table, the hash of each row's content by that of its bytes."""

    def workers(self) -> Iterator[WorkerRow]:
        for row in self._changed(names.WORKER_ROW, names.WORKER_TABLE):
            if enum_name(row, "worker_type") == "WORKER":
                yield WorkerRow(
                    id=row.worker_address.worker_id.hex(),
                    pid=row.pid,
                    node=node_of(row.worker_address),
                    start=row.start_time_ms / 1000,
                    end=0 if row.is_alive else (row.end_time_ms + 1) / 1000,
                    ended_by_ray=enum_name(row, "exit_type") == "INTENDED_SYSTEM_EXIT",
                    detail=row.exit_detail,
                )

    def actors(self) -> Iterator[ActorRow]:
        for row in self._changed(names.ACTOR_ROW, names.ACTOR_TABLE, self._job, None):
            is_dead, context = enum_name(row, "state") == "DEAD", row.death_cause.WhichOneof("context")
            gpus = (resource for resource in row.resource_mapping if GPU_RESOURCE.fullmatch(resource.name))
            reason = _reason(row.death_cause.actor_died_error_context)
            yield ActorRow(
                work=work_id(row.actor_id.hex()),
                name=row.class_name,
                worker=row.address.worker_id.hex() if row.pid else None,
                pid=row.pid,
                node=node_of(row.address),
                group=row.placement_group_id.hex() or None,
                slots=[(slot.index, slot.quantity) for resource in gpus for slot in resource.resource_ids],
                end=row.end_time / 1000,
                cause=_REASONS.get(reason, "failed") if is_dead else None,
                error=getattr(getattr(row.death_cause, context or "", None), "error_message", ""),
                has_started=bool(row.start_time),
                awaits=demand_of(row.required_resources) if enum_name(row, "state") in UNREADY_STATES else None,
            )

    def groups(self) -> Iterator[GroupRow]:
        for row in self._changed(names.GROUP_ROW, names.GROUP_TABLE):
            if row.creator_job_id == self._job.binary():
                yield GroupRow(
                    id=row.placement_group_id.hex(),
                    name=row.name,
                    bundles=[dict(bundle.unit_resources) for bundle in row.bundles],
                    placed=row.placement_group_final_bundle_placement_timestamp_ms / 1000,
                    is_removed=enum_name(row, "state") == "REMOVED",
                    is_detached=row.is_detached,
                )

    def nodes(self) -> list[dict[str, Any]]:
        """All nodes, dead or alive, as `ray.nodes()` gives them."""
        return list(names.NODE_TABLE.of(self._accessor)())

    def queues(self) -> Queues:
        """All that waits now, whether or not it has changed."""
        return parsed(names.USAGE_TABLE.of(self._accessor)(), self._job.binary())

    # The rest makes it a `claims.Source`, and is about all jobs.

    @property
    def gcs(self) -> Any:
        return names.OWN_GCS_CLIENT.of(names.WORKER.get())

    def usage(self) -> Any:
        return names.USAGE_ROW.get().FromString(names.USAGE_TABLE.of(self._accessor)())

    def node_labels(self) -> dict[str, dict[str, str]]:
        return {node["NodeID"]: node["Labels"] for node in self.nodes()}

    def actor_rows(self) -> Iterator[Any]:
        for state in LIVING_STATES:
            yield from self._rows(names.ACTOR_ROW, names.ACTOR_TABLE, None, state)

    def group_rows(self) -> Iterator[Any]:
        return self._rows(names.GROUP_ROW, names.GROUP_TABLE)

    def task_rows(self) -> Iterator[Any] | None:
        """A driver can ask only for all the events at once, and they are then in the memory of the user's process."""
        if self._tasks_recorded <= _MOST_TASKS:
            counts = (self.gcs.internal_kv_get(key, USAGE_NAMESPACE, _PATIENCE) for key in TASK_COUNT_KEYS)
            self._tasks_recorded = max(self._tasks_recorded, sum(int(count or 0) for count in counts))
        if self._tasks_recorded > _MOST_TASKS:
            return None
        rows = names.TASK_TABLE.of(self._accessor)()
        self._tasks_recorded = len(rows)  # in case this Ray keeps no such counts
        return map(names.TASK_ROW.get().FromString, rows)

    def job_rows(self) -> Iterator[Any]:
        return _job_rows(self._accessor)

    def _rows(self, row_class: Name, table: Name, *arguments: Any) -> Iterator[Any]:
        return map(row_class.get().FromString, table.of(self._accessor)(*arguments))

    def _changed(self, row_class: Name, table: Name, *arguments: Any) -> Iterator[Any]:
        """The rows of a table that are new or have changed. Bytes that were seen last time are not parsed again."""
        before = self._seen.get(table, {})
        contents, seen = set(before.values()), {}
        for row in table.of(self._accessor)(*arguments):
            content = before.get(hash(row))
            if content is None:
                # The bytes of an unchanged row can differ, as Ray writes its maps in any order.
                message = row_class.get().FromString(row)
                content = hash(message.SerializeToString(deterministic=True))
                if content not in contents:
                    yield message
            seen[hash(row)] = content
        self._seen[table] = seen


def has_first_job_ended(mark: str) -> bool:
    """Whether the driver is gone that was the first to have `mark` as a value in its job's `runtime_env`."""
    jobs = _job_rows(accessor_of(names.STATE.get()))
    marked = [job for job in jobs if json.dumps(mark) in job.config.runtime_env_info.serialized_runtime_env]
    # Ray numbers the jobs as they come, whereas their times are by several clocks.
    return bool(marked) and min(marked, key=lambda job: int.from_bytes(job.job_id, "little")).is_dead


def _job_rows(accessor: Any) -> Iterator[Any]:
    read = names.JOB_TABLE.of(accessor)
    try:
        # Or else the GCS would put a question to every driver.
        rows = read(skip_submission_job_info_field=True, skip_is_running_tasks_field=True)
    except TypeError:  # an older Ray
        rows = read()
    return map(names.JOB_ROW.get().FromString, rows)


def accessor_of(state: Any) -> Any:
    """What reads the tables for one of Ray's `GlobalState` objects."""
    if names.ACCESSOR.exists():
        return names.ACCESSOR.of(state)()
    names.CONNECT_ACCESSOR.of(state)()
    return names.CONNECTED_ACCESSOR.of(state)


def _reason(death: Any) -> str:
    if hasattr(death, "reason"):
        return enum_name(death, "reason")
    return next((reason for words, reason in _REASONS_IN_WORDS.items() if words in death.error_message), "")
