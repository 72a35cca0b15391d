"""All use of Ray's private API, whose names stand in `names`. Importing this package does not import Ray."""

from placement_checks.ray_internals.asking import (
    Facts,
    actor_id,
    before_cancel,
    before_kill,
    clear_notices,
    declared_resources,
    notices,
    on_group,
    on_submission,
    plain_class,
    post_notice,
    readiness,
)
from placement_checks.ray_internals.joining import before_disconnect, on_call, on_connection, own_job
from placement_checks.ray_internals.names import self_test
from placement_checks.ray_internals.starting import (
    accelerator_type,
    before_init,
    keep_startup_code_in_workers,
    local_arguments,
    skip_api_server,
    start_raylet,
)
from placement_checks.ray_internals.trials import on_trial_change, take_progress
from placement_checks.ray_internals.working import (
    gpu_slots,
    on_assignment,
    on_call_end,
    on_error,
    on_exit,
    on_pickled,
    on_reuse,
    on_task_end,
)

__all__ = [
    "Facts",
    "accelerator_type",
    "actor_id",
    "before_cancel",
    "before_disconnect",
    "before_init",
    "before_kill",
    "clear_notices",
    "declared_resources",
    "gpu_slots",
    "keep_startup_code_in_workers",
    "local_arguments",
    "notices",
    "on_assignment",
    "on_call",
    "on_call_end",
    "on_connection",
    "on_error",
    "on_exit",
    "on_group",
    "on_pickled",
    "on_reuse",
    "on_submission",
    "on_task_end",
    "on_trial_change",
    "own_job",
    "plain_class",
    "post_notice",
    "readiness",
    "self_test",
    "skip_api_server",
    "start_raylet",
    "take_progress",
]
