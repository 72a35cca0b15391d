"""The table of Ray's private names: every function, attribute and message of Ray's that is not public API.

The other modules of this package reach Ray's private API only through this table, and `self_test` looks for each entry
before a run starts. When a release of Ray moves or renames something, change its entry here and nothing else: give the
new place first, and keep the old one under `formerly` for as long as older releases are supported. `lookup` explains
the kinds of entry.
"""

from placement_checks.ray_internals.lookup import Member, Message, Name

# Starting Ray.
INIT = Name("ray._private.worker:init")
NODE_ADDRESS_KEYWORD = Member(INIT, "_node_ip_address")
TEMP_FOLDER_KEYWORD = Member(INIT, "_temp_dir")
NODE = Name("ray._private.node:Node")
MAKE_NODE = Name("ray._private.node:Node.__init__")
END_NODE = Name("ray._private.node:Node.kill_all_processes")
NODE_PROCESSES = Member(MAKE_NODE, "all_processes")
NODE_PARAMETERS = Name("ray._private.parameter:RayParams")
START_API_SERVER = Name("ray._private.node:Node.start_api_server")
NODE_SESSION = Name("ray._private.node:Node.session_name")
NODE_GCS = Name("ray._private.node:Node.gcs_address")
_USAGE, _OLD_USAGE = "ray._common.usage.usage_lib", "ray._private.usage.usage_lib"
DESCRIBE_CLOUD = Name(f"{_USAGE}:get_cluster_config_to_report", formerly=(_OLD_USAGE,), needed=False)
CLOUD_DESCRIPTION = Name(f"{_USAGE}:ClusterConfigToReport", formerly=(_OLD_USAGE,), needed=False)
UPDATE_ENVIRONMENT = Name("ray._private.runtime_env.context:update_envs")
ACCELERATOR_TYPE = Name(
    "ray._private.accelerators.nvidia_gpu:NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type"
)
USE_AVAILABLE_TOKEN = Name(
    "ray._private.authentication.authentication_token_setup:maybe_enable_token_auth_if_token_available", needed=False
)

# Starting a private Ray faster. A Ray that lacks one of these starts in its own way.
START_AUTOSCALER = Name("ray._private.node:Node.start_monitor", needed=False)
START_NODE_DAEMONS = Name("ray._private.node:Node.start_ray_processes", needed=False)
NODE_GCS_CLIENT = Name("ray._private.node:Node.get_gcs_client", needed=False)
LIST_NODES = Name("ray._raylet:InnerGcsClient.get_all_node_info", needed=False)
START_RAYLET = Name("ray._private.node:Node.start_raylet", needed=False)
NODE_FOLDER = Name("ray._private.node:Node.get_session_dir_path", needed=False)
PYTHON_FOR_DAEMON = Name("ray._private.services:_build_python_executable_command_memory_profileable", needed=False)
ANNOUNCE_PORT = Name("ray._raylet:persist_port", needed=False)
AGENT_PORTS = tuple(
    Name(f"ray._raylet:{port}_PORT_NAME", needed=False)
    for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN")
)

# In every process that joins it.
CONNECT = Name("ray._private.worker:connect")
DISCONNECT = Name("ray._private.worker:disconnect")
CHECK_CONNECTED = Name("ray._private.worker:Worker.check_connected")
JOB_CONFIG_KEYWORD = Member(CONNECT, "job_config")
MODE_KEYWORD = Member(CONNECT, "mode")
DRIVER_MODE = Name("ray._private.worker:SCRIPT_MODE")
OWN_WORKER_ID = Name("ray._private.worker:Worker.worker_id")
WORKER_ID_KEYWORD = Member(CONNECT, "worker_id", or_else=(OWN_WORKER_ID,))

# In a worker.
WORKER = Name("ray._private.worker:global_worker")
CORE_WORKER = Member(CONNECT, "core_worker")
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
TASK_ERROR_KEYWORD = Member(TASK_ERROR, "proctitle")
REPLICA_CONSTRUCTOR = "initialize_and_get_metadata"
"""The method in which a Serve replica runs its deployment's constructor. Serve is an extra, so it is not looked for."""
REPLICA_CONTEXT = ("ray.serve.context", "_INTERNAL_REPLICA_CONTEXT")
"""Where a replica keeps what `serve.get_replica_context` returns. It is not looked for either."""
RAISE_EXIT = Name("ray._raylet:raise_sys_exit_with_custom_error_message")
EXIT_ACTOR = Name("ray.actor:exit_actor")

# These only name workers and lines in findings, so they are not looked for.
CORE_MODULES = ("ray._private.", "ray._common.")
"""How the modules begin in which Ray itself sets the mask."""
TRAIN_CONTEXTS = (
    ("ray.train.v2._internal.execution.context", "_train_context"),
    ("ray.train._internal.session", "_session"),
)
"""Where a train worker keeps its rank, in Ray Train's second version and in its first."""
TRAINING_ERROR = Name("ray.train.v2._internal.util:construct_user_exception_with_traceback", needed=False)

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
JOB_ROW = Message("ray.core.generated.gcs_pb2:JobTableData", "config entrypoint is_dead job_id")
USAGE_TABLE = Name("ray._raylet:GlobalStateAccessor.get_all_resource_usage")
USAGE_ROW = Message("ray.core.generated.gcs_pb2:ResourceUsageBatchData", "batch placement_group_load")
NODE_USAGE = Message(
    "ray.core.generated.gcs_pb2:ResourcesData",
    "is_draining node_id resource_load_by_shape resources_available resources_total",
)
DEMAND = Message(
    "ray.core.generated.gcs_pb2:ResourceDemand",
    "backlog_size num_infeasible_requests_queued num_ready_requests_queued shape",
)
TASK_TABLE = Name("ray._raylet:GlobalStateAccessor.get_task_events")
TASK_ROW = Message("ray.core.generated.gcs_pb2:TaskEvents", "job_id state_updates task_id task_info")
TASK_STATES = Message(
    "ray.core.generated.gcs_pb2:TaskStateUpdate", "node_id state_ts_ns|state_ts|running_ts worker_id worker_pid"
)
TASK_STATUS = Name("ray.core.generated.common_pb2:TaskStatus")
OWN_GCS_CLIENT = Member(CONNECT, "gcs_client")
CLUSTER_STATUS = Message("ray.core.generated.autoscaler_pb2:GetClusterStatusReply", "autoscaling_state")
ACTOR_ROW = Message(
    "ray.core.generated.gcs_pb2:ActorTableData",
    "actor_id address class_name death_cause end_time function_descriptor is_detached job_id name num_restarts"
    " owner_address pid placement_group_id required_resources resource_mapping serialized_runtime_env start_time state",
)
WORKER_ROW = Message(
    "ray.core.generated.gcs_pb2:WorkerTableData",
    "end_time_ms exit_detail exit_type is_alive pid start_time_ms worker_address worker_type",
)
GROUP_ROW = Message(
    "ray.core.generated.gcs_pb2:PlacementGroupTableData",
    "bundles creator_actor_id creator_job_id is_detached name placement_group_final_bundle_placement_timestamp_ms"
    " placement_group_id state stats strategy",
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
SEARCH_LIMITS = ("max_concurrent", "_max_concurrent")
"""Where a search keeps its limit. The second is that of searchers which apply it themselves, such as BOHB."""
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
_SERVICES, _REQUESTS = "ray.core.generated.gcs_service_pb2_grpc", "ray.core.generated.gcs_service_pb2"
USAGE_STUB = Name(f"{_SERVICES}:NodeResourceInfoGcsServiceStub", outside=True)
USAGE_REQUEST = Name(f"{_REQUESTS}:GetAllResourceUsageRequest", outside=True)
GROUPS_STUB = Name(f"{_SERVICES}:PlacementGroupInfoGcsServiceStub", outside=True)
GROUPS_REQUEST = Name(f"{_REQUESTS}:GetAllPlacementGroupRequest", outside=True)
JOBS_STUB = Name(f"{_SERVICES}:JobInfoGcsServiceStub", outside=True)
JOBS_REQUEST = Name(f"{_REQUESTS}:GetAllJobInfoRequest", outside=True)
TASKS_STUB = Name(f"{_SERVICES}:TaskInfoGcsServiceStub", outside=True)
TASKS_REQUEST = Name(f"{_REQUESTS}:GetTaskEventsRequest", outside=True)
WORKER_STATS = Message(
    "ray.core.generated.common_pb2:CoreWorkerStats",
    "actor_id job_id num_executed_tasks num_running_tasks pid used_resources worker_id worker_type",
    outside=True,
)
