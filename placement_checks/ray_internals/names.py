"""The table of Ray's private names. They are used through it, and `self_test` looks for each of them."""

import functools
import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from placement_checks.errors import HarnessError
from placement_checks.startup.import_hooks import when_imported

Wrap = Callable[[Any, str, Any], None]

_TABLE: list["Name"] = []
_lost_hook_listeners: list[Callable[[str], None]] = []


class Name:
    """Something that a module of Ray's defines, as `module:Class.attribute`.

    `formerly` lists the modules that had it in earlier releases. `or_else` is what serves on a Ray that lacks it.
    The self-test passes over what is not `needed`.

    A name settles in one module for the life of the process, and `get`, `hook` and the self-test all find it there. So
    the self-test cannot pass for a name that a hook has missed.
    """

    def __init__(
        self,
        place: str,
        *,
        formerly: tuple[str, ...] = (),
        or_else: tuple["Name", ...] = (),
        outside: bool = False,
        needed: bool = True,
    ) -> None:
        self.outside = outside
        """Whether only a look from outside needs it."""
        self.place = place
        self.module, _, path = place.partition(":")
        *self._owners, self.attribute = path.split(".")
        self._modules = (self.module, *formerly)
        self._substitutes = or_else
        self._is_needed = needed
        self.is_tunes = self.module.startswith(("ray.tune", "ray.air"))
        _TABLE[:] = [*(name for name in _TABLE if name not in or_else), *[self] * needed]

    def __str__(self) -> str:
        return self.place

    def get(self) -> Any:
        """Imports what it must. Raises `ImportError` or `AttributeError` if this Ray lacks it."""
        while len(self._modules) > 1:
            first = self._modules[0]
            try:  # noqa: SIM105 - contextlib is slow to import
                self._settle_in(_imported(first), first)
            except ImportError:
                pass
            if len(self._modules) > 1:  # it is not there, and a failed import is too slow to repeat for each task
                self._modules = self._modules[1:]
        return getattr(self._owner(_imported(self._modules[0])), self.attribute)

    def exists(self) -> bool:
        try:
            self._check_itself()
        except (ImportError, AttributeError):
            return False
        return True

    def of(self, instance: Any) -> Any:
        return getattr(instance, self.attribute)

    def hook(self, wrap: Wrap, callback: Callable[..., Any], *, otherwise: Callable[[], None] | None = None) -> None:
        """Wrap it with a function of `startup.wrapping`, once its module is imported.

        On a Ray that lacks it, what serves instead is wrapped in the same way, unless `otherwise` is there to do that
        in another. If nothing serves, `on_lost_hook` hears of it.
        """

        def fall_back() -> None:
            if otherwise:
                otherwise()
            elif self._substitutes:
                for substitute in self._substitutes:
                    substitute.hook(wrap, callback)
            elif self._is_needed:
                for listener in _lost_hook_listeners:
                    listener(_refusal(self, "so a hook has no target"))

        self._when_resolved(lambda owner: wrap(owner, self.attribute, callback), fall_back)

    def when_missing(self, callback: Callable[[], None]) -> None:
        """Call back as soon as it is certain that this Ray lacks it."""
        self._when_resolved(lambda _owner: None, callback)

    def _when_resolved(self, found: Callable[[Any], None], missing: Callable[[], None]) -> None:
        """Waits for Ray's own imports: one of ours in the middle of them could close a circle."""
        awaited = set(self._modules)

        def rule_out(module: str) -> None:
            if module in awaited:
                awaited.remove(module)
                if not awaited:
                    missing()

        def imported(name: str, module: ModuleType) -> None:
            if self._settle_in(module, name):
                found(self._owner(module))
            else:
                rule_out(name)

        def package_imported(_package: ModuleType) -> None:
            # A module that is gone will never be imported, so nothing else would tell of it.
            for module in sorted(awaited):
                if not _is_importable(module):
                    rule_out(module)

        for module in self._modules:
            when_imported(module, functools.partial(imported, module))
        when_imported("ray.tune" if self.is_tunes else "ray", package_imported)

    def _settle_in(self, module: ModuleType, name: str) -> bool:
        """Whether this module is its home: the first that was found to have it, whoever asked."""
        if name not in self._modules or not hasattr(self._owner(module), self.attribute):
            return False
        self._modules = (name,)
        return True

    def check(self) -> None:
        if not self._substitutes:
            self._check_itself()
        elif not self.exists():
            for substitute in self._substitutes:
                substitute.check()

    def _check_itself(self) -> None:
        self.get()

    def _owner(self, module: Any) -> Any:
        return functools.reduce(lambda owner, name: getattr(owner, name, None), self._owners, module)


class Member(Name):
    """An attribute that only instances have, or a keyword. It is looked for in a function that sets or takes it."""

    def __init__(self, function: str, member: str, *, or_else: tuple[Name, ...] = ()) -> None:
        self._function = Name(function)
        _TABLE.remove(self._function)
        super().__init__(f"{self._function.module}:{member}", or_else=or_else)

    def _check_itself(self) -> None:
        import inspect

        if self.attribute not in _words(inspect.unwrap(self._function.get()).__code__):
            raise AttributeError(f"{self._function} does not mention it")


class Message(Name):
    """A protobuf class, with the fields that are read from it. Of `new|old`, either will do."""

    def __init__(self, place: str, fields: str, *, outside: bool = False) -> None:
        super().__init__(place, outside=outside)
        self._fields = fields.split()

    def _check_itself(self) -> None:
        known = set(self.get().DESCRIPTOR.fields_by_name)
        if missing := [field for field in self._fields if known.isdisjoint(field.split("|"))]:
            raise AttributeError(f"it has no {', '.join(missing)}")


def _words(code: CodeType) -> list[object]:
    nested = [word for inner in code.co_consts if isinstance(inner, CodeType) for word in _words(inner)]
    return [*code.co_names, *code.co_varnames, *code.co_consts, *nested]


def self_test(*, tune: bool, outside: bool = False) -> None:
    """Raise `HarnessError` unless the installed Ray has every name that the probe, or a look from outside, needs.

    Tune's are slow to import.
    """
    for name in _TABLE:
        try:
            if name.outside == outside and (tune or not name.is_tunes):
                name.check()
        except (ImportError, AttributeError) as error:
            raise HarnessError(_refusal(name, error)) from error


def on_lost_hook(callback: Callable[[str], None]) -> None:
    """Report, in a sentence, each hook that finds nothing to wrap in the Ray that this process imports."""
    _lost_hook_listeners.append(callback)


def _refusal(name: Name, detail: object) -> str:
    version = getattr(sys.modules.get("ray"), "__version__", "?")
    return f"Ray {version} cannot be observed: it lacks {name} ({detail})"


def _imported(module: str) -> ModuleType:
    return sys.modules.get(module) or importlib.import_module(module)


def _is_importable(module: str) -> bool:
    """It is found by its files, so that none of the packages above it is imported."""
    if module in sys.modules:
        return True
    package, *parts = module.split(".")
    folders = getattr(sys.modules.get(package), "__path__", None)
    for part in parts:
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders or ()))
        if spec is None:
            return False
        folders = spec.submodule_search_locations
    return True


# Starting Ray.
INIT = Name("ray._private.worker:init")
NODE_ADDRESS_KEYWORD = Member("ray._private.worker:init", "_node_ip_address")
TEMP_FOLDER_KEYWORD = Member("ray._private.worker:init", "_temp_dir")
NODE = Name("ray._private.node:Node")
MAKE_NODE = Name("ray._private.node:Node.__init__")
END_NODE = Name("ray._private.node:Node.kill_all_processes")
NODE_PROCESSES = Member("ray._private.node:Node.__init__", "all_processes")
NODE_PARAMETERS = Name("ray._private.parameter:RayParams")
START_API_SERVER = Name("ray._private.node:Node.start_api_server")
NODE_SESSION = Name("ray._private.node:Node.session_name")
NODE_GCS = Name("ray._private.node:Node.gcs_address")
_USAGE = "ray._common.usage.usage_lib"
DESCRIBE_CLOUD = Name(
    f"{_USAGE}:get_cluster_config_to_report", formerly=("ray._private.usage.usage_lib",), needed=False
)
CLOUD_DESCRIPTION = Name(f"{_USAGE}:ClusterConfigToReport", formerly=("ray._private.usage.usage_lib",), needed=False)
UPDATE_ENVIRONMENT = Name("ray._private.runtime_env.context:update_envs")
ACCELERATOR_TYPE = Name(
    "ray._private.accelerators.nvidia_gpu:NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type"
)

# In every process that joins it.
CONNECT = Name("ray._private.worker:connect")
DISCONNECT = Name("ray._private.worker:disconnect")
CHECK_CONNECTED = Name("ray._private.worker:Worker.check_connected")
JOB_CONFIG_KEYWORD = Member("ray._private.worker:connect", "job_config")
MODE_KEYWORD = Member("ray._private.worker:connect", "mode")
DRIVER_MODE = Name("ray._private.worker:SCRIPT_MODE")
OWN_WORKER_ID = Name("ray._private.worker:Worker.worker_id")
WORKER_ID_KEYWORD = Member("ray._private.worker:connect", "worker_id", or_else=(OWN_WORKER_ID,))

# In a worker.
WORKER = Name("ray._private.worker:global_worker")
CORE_WORKER = Member("ray._private.worker:connect", "core_worker")
OWN_NODE = Member("ray._private.worker:Worker.__init__", "node")
RESOURCE_IDS = Name("ray._raylet:CoreWorker.resource_ids")
_FUNCTIONS = "ray._private.function_manager:FunctionActorManager"
FUNCTION_MANAGER = Member("ray._private.worker:Worker.__init__", "function_actor_manager")
FUNCTION_CACHE = Member(f"{_FUNCTIONS}.__init__", "execution_infos")
LOAD_FUNCTION = Name(f"{_FUNCTIONS}.get_execution_info")
LOAD_CLASS = Name(f"{_FUNCTIONS}.load_actor_class")
FUNCTION_NAME = Name(
    "ray._private.worker:Worker.current_task_function_name",
    or_else=(FUNCTION_MANAGER, FUNCTION_CACHE, LOAD_FUNCTION, LOAD_CLASS),
)
SET_MASK = Name("ray._private.utils:set_visible_accelerator_ids")
SET_THREADS = Name("ray._private.utils:set_omp_num_threads_if_unset")
RESET_MASK = Name("ray._private.utils:reset_visible_accelerator_env_vars", or_else=(SET_THREADS,))
CALL_END = Name("ray._private.worker:Worker.record_task_log_end")
SERIALIZE = Name("ray._private.serialization:SerializationContext.serialize")
TASK_ERROR = Name("ray.exceptions:RayTaskError.__init__")
TASK_ERROR_KEYWORD = Member("ray.exceptions:RayTaskError.__init__", "proctitle")
REPLICA_CONSTRUCTOR = "initialize_and_get_metadata"
"""The method in which a Serve replica runs its deployment's constructor. Serve is an extra, so it is not looked for."""
RAISE_EXIT = Name("ray._raylet:raise_sys_exit_with_custom_error_message")
EXIT_ACTOR = Name("ray.actor:exit_actor")

# These only name workers and lines in findings, so they are not looked for.
CORE_MODULES = ("ray._private.", "ray._common.")
"""How the modules begin in which Ray itself sets the mask."""
IDLE_TITLE = "ray::IDLE"
"""How the process title of a worker without a task begins."""
TRAIN_CONTEXTS = (
    ("ray.train.v2._internal.execution.context", "_train_context"),
    ("ray.train._internal.session", "_session"),
)
TRAINING_ERROR = ("ray.train.v2._internal.util", "construct_user_exception_with_traceback")

# Asking for work, and ending it.
SUBMIT_TASK = Name("ray.remote_function:RemoteFunction._remote")
CREATE_ACTOR = Name("ray.actor:ActorClass._remote")
ACTOR_ID = Name("ray.actor:ActorHandle._actor_id")
ACTOR_OPTIONS = Member("ray.actor:ActorClass._ray_from_modified_class", "_default_options")
ACTOR_METADATA = Member("ray.actor:ActorClass._ray_from_modified_class", "__ray_metadata__")
MODIFIED_CLASS = Member("ray.actor:_ActorClassMetadata.__init__", "modified_class")
PLAIN_CLASS = Member("ray.actor:ActorClass._ray_from_modified_class", "__ray_actor_class__")
TASK_NAME = Member("ray.remote_function:RemoteFunction.__init__", "_function_name")
RESOURCES = Name("ray._common.utils:resources_from_ray_options", formerly=("ray._private.utils",))
READY_METHOD = Member("ray.actor:_modify_class", "__ray_ready__")
CALL_METHOD = Member("ray.actor:_modify_class", "__ray_call__")
KILL = Name("ray._private.worker:kill")
CANCEL = Name("ray._private.worker:cancel")
MAKE_GROUP = Name("ray.util.placement_group:placement_group")
REMOVE_GROUP = Name("ray.util.placement_group:remove_placement_group")

# The cluster's tables.
STATE = Name("ray._private.state:state")
CONNECT_ACCESSOR = Name("ray._private.state:GlobalState._check_connected")
CONNECTED_ACCESSOR = Member("ray._private.state:GlobalState._really_init_global_state", "global_state_accessor")
ACCESSOR = Name(
    "ray._private.state:GlobalState._connect_and_get_accessor", or_else=(CONNECT_ACCESSOR, CONNECTED_ACCESSOR)
)
ACTOR_TABLE = Name("ray._raylet:GlobalStateAccessor.get_actor_table")
WORKER_TABLE = Name("ray._raylet:GlobalStateAccessor.get_worker_table")
NODE_TABLE = Name("ray._raylet:GlobalStateAccessor.get_node_table")
GROUP_TABLE = Name("ray._raylet:GlobalStateAccessor.get_placement_group_table")
JOB_TABLE = Name("ray._raylet:GlobalStateAccessor.get_job_table")
JOB_ROW = Message("ray.core.generated.gcs_pb2:JobTableData", "config is_dead job_id")
USAGE_TABLE = Name("ray._raylet:GlobalStateAccessor.get_all_resource_usage")
USAGE_ROW = Message("ray.core.generated.gcs_pb2:ResourceUsageBatchData", "batch placement_group_load")
NODE_USAGE = Message(
    "ray.core.generated.gcs_pb2:ResourcesData",
    "is_draining node_id resource_load_by_shape resources_available resources_total",
)
DEMAND = Message("ray.core.generated.gcs_pb2:ResourceDemand", "num_ready_requests_queued shape")
ACTOR_ROW = Message(
    "ray.core.generated.gcs_pb2:ActorTableData",
    "actor_id address class_name death_cause end_time function_descriptor pid placement_group_id"
    " resource_mapping start_time state",
)
WORKER_ROW = Message(
    "ray.core.generated.gcs_pb2:WorkerTableData",
    "end_time_ms exit_detail exit_type is_alive pid start_time_ms worker_address worker_type",
)
GROUP_ROW = Message(
    "ray.core.generated.gcs_pb2:PlacementGroupTableData",
    "bundles creator_job_id name placement_group_final_bundle_placement_timestamp_ms placement_group_id state",
)
ADDRESS = Message("ray.core.generated.common_pb2:Address", "node_id|raylet_id worker_id")
ACTOR_DEATH = Message("ray.core.generated.common_pb2:ActorDiedErrorContext", "error_message")

# The cluster's key-value store.
PUT_KEY = Name("ray.experimental.internal_kv:_internal_kv_put")
LIST_KEYS = Name("ray.experimental.internal_kv:_internal_kv_list")
DELETE_KEYS = Name("ray.experimental.internal_kv:_internal_kv_del")

# Tune.
_CONTROLLER = "ray.tune.execution.tune_controller:TuneController"
ADD_TRIAL = Name(f"{_CONTROLLER}.add_trial")
KEEP_ACTOR = Name(f"{_CONTROLLER}._maybe_cache_trial_actor")
PROCESS_RESULT = Name(f"{_CONTROLLER}._process_trial_result")
REMOVE_ACTOR = Name(f"{_CONTROLLER}._remove_actor")
ACTOR_BY_TRIAL = Member(f"{_CONTROLLER}.__init__", "_trial_to_actor")
TRIAL_ERROR = Name("ray.tune.experiment.trial:Trial.handle_error")
TRIAL_ACTOR = Name("ray.tune.experiment.trial:Trial.set_ray_actor")
TRIAL_STATUS = Name("ray.tune.experiment.trial:Trial.set_status")
RESET_TRAINABLE = Name("ray.tune.trainable.trainable:Trainable.reset")
FUNCTION_TRAINABLE = Name("ray.tune.trainable.function_trainable:FunctionTrainable")
TRIAL_STATE = Member("ray.tune.experiment.trial:Trial.__init__", "temporary_state")
TRIAL_RESET = Name("ray.tune.experiment.trial:Trial.reset")
REQUEST_GROUP = Name("ray.air.execution.resources.placement_group:PlacementGroupResourceManager.request_resources")
TRIAL_INFO_KEY = Name("ray.tune.result:TRIAL_INFO")

# Where secrets are handed to Ray. A trial's config is seen without these, only later.
MAKE_TUNER = Name("ray.tune.tuner:Tuner.__init__", needed=False)
MAKE_EXPERIMENT = Name("ray.tune.experiment.experiment:Experiment.__init__", needed=False)
MAKE_RUNTIME_ENV = Name("ray.runtime_env.runtime_env:RuntimeEnv.__init__", needed=False)

# Train, which is hooked only to be refused, on releases that will not change.
TRAINERS = (
    Name("ray.train.base_trainer:BaseTrainer.__init__", needed=False),
    Name("ray.train.v2.api.data_parallel_trainer:DataParallelTrainer.__init__", needed=False),
)

# From outside.
FIND_ADDRESS = Name("ray._private.services:get_ray_address_from_environment", outside=True)
GCS_CLIENT = Name("ray._raylet:GcsClient", outside=True)
GRPC_CHANNEL = Name("ray._private.grpc_utils:init_grpc_channel", formerly=("ray._private.utils",), outside=True)
RAYLET_STUB = Name("ray.core.generated.node_manager_pb2_grpc:NodeManagerServiceStub", outside=True)
STATS_REQUEST = Name("ray.core.generated.node_manager_pb2:GetNodeStatsRequest", outside=True)
DRIVER_TYPE = Name("ray.core.generated.common_pb2:DRIVER", outside=True)
RAYLETS_FLAG = Name("ray._private.services:_find_address_from_flag", outside=True)
NODES_STUB = Name("ray.core.generated.gcs_service_pb2_grpc:NodeInfoGcsServiceStub", outside=True)
NODES_REQUEST = Name("ray.core.generated.gcs_service_pb2:GetAllNodeInfoRequest", outside=True)
ACTORS_STUB = Name("ray.core.generated.gcs_service_pb2_grpc:ActorInfoGcsServiceStub", outside=True)
ACTORS_REQUEST = Message("ray.core.generated.gcs_service_pb2:GetAllActorInfoRequest", "filters", outside=True)
WORKER_STATS = Message(
    "ray.core.generated.common_pb2:CoreWorkerStats",
    "actor_id job_id num_executed_tasks num_running_tasks pid used_resources worker_id worker_type",
    outside=True,
)
