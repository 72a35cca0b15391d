"""The causes that a finding can name, each with its remedy. The ids are stable: scripts match on them.

A cause that one check alone can give may stand beside that check, through `define`. `remedies` fits these words to a
run's setting, and each remedy is proven by a row of the table in `tests/integration/remedies`.
"""

from typing import Any, NamedTuple


class Cause(NamedTuple):
    """What happened, what to do about it, and the traits by which other code tells causes apart."""

    text: str = ""
    remedy: str = ""
    is_stall: bool = False
    """Ray leaves work waiting although there is room for it, so the run would never end by itself."""
    is_unfinished: bool = False
    """It says only that the run ended before the work did."""
    is_catch_all: bool = False
    """Any error of the workload can have it, so only the finding's message tells one such error from another."""
    is_script_exit: bool = False
    """The script itself failed. The finding's details say where its output is."""
    is_plain_disuse: bool = False
    """A worker could see the GPU that it was assigned, and left it idle."""
    defies_short_script: bool = False
    """A few lines of plain Ray cannot show it, even where they can show other failures of the same check."""
    recurs_with_stand_ins: bool = False
    """It lies in what was asked of Ray, so empty actors that ask for the same bring it about again."""
    has_headline: bool = True
    """The first sentence of its text is worth searching for, and so belongs in the title of a bug report."""

    @property
    def headline(self) -> str:
        """The words that it adds to the title of a bug report, which may be none."""
        return self.text.split(". ")[0].rstrip(".") if self.has_headline else ""


HIDE_GPUS = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1"
PIN = "Pin it to a card with placement_checks.pin(...), or with an actor's `pin:` key."
ONE_CALL = "Give tasks that touch CUDA max_calls=1, in @ray.remote and not in .options(), so that their worker exits."

CAUSES = {
    # What was asked for
    "ignored_key": Cause(
        "This RLlib API stack ignores the key, without a warning.",
        "Use the key that it reads: num_gpus_per_learner on the new stack, num_gpus on the old. num_gpus_per_env_runner"
        " needs num_env_runners above 0.",
    ),
    "renamed_key": Cause("RLlib has renamed the key and rejects the old name.", "Use the new name."),
    "unknown_key": Cause("RLlib does not know the key, and accepts unknown keys silently.", "Correct its spelling."),
    "request_changed": Cause(
        "Something between the scenario and Ray replaced the request.",
        "Look for tune.with_resources, default_resource_request or a scheduler that changes resources.",
    ),
    # Scheduling
    "too_many_gpus": Cause(
        "The request needs more GPUs than the cluster, or one node, has.", "Ask for fewer GPUs, or offer more."
    ),
    "fractions_do_not_pack": Cause(
        "A fraction must fit on one card, and these do not, whatever their sum.",
        "Choose fractions that add up to at most 1 on each card, such as 0.5 or 0.25.",
    ),
    "fraction_above_one": Cause(
        "Above one GPU, Ray takes only whole numbers.",
        "Round the request, or split it into several bundles.",
        defies_short_script=True,
    ),
    "missing_accelerator_type": Cause(
        "No node has that accelerator type. Ray labels a node by its first card only.",
        "Ask for a type that a node has. To choose among the cards of a node, use placement_checks.pin(...).",
    ),
    "missing_resource": Cause(
        "The cluster has too little of a resource other than GPUs.", "Ask for less of it, or offer more."
    ),
    "never_placed": Cause(
        "Ray found no room for it before the run ended.",
        "Lower the request, or raise `timeout` or time_budget_s if it was only waiting for its turn.",
        is_unfinished=True,
        defies_short_script=True,
    ),
    "too_few_at_once": Cause(
        "Some resource ran out first, or trials ended before the others had started.",
        "`placement-checks validate` shows what limits concurrency. Trials must outlast each other's start-up.",
    ),
    "too_many_at_once": Cause(
        "The requests leave room for more trials than expected.",
        "Reserve more for each trial, or set max_concurrent_trials.",
    ),
    # Errors
    "ray_id_as_index": Cause(
        "Ray's GPU id is used as a torch index. Under the mask, a worker's own cards count from 0.",
        'Use "cuda" or "cuda:0", not the value of ray.get_gpu_ids().',
    ),
    "hard_coded_index": Cause(
        "The code names a CUDA index that its mask does not show. A worker's own cards count from 0.",
        'Use "cuda", and choose the card with placement_checks.pin(...) or an actor\'s `pin:` key.',
    ),
    "out_of_memory": Cause(
        "The card ran out of memory. A fraction of a GPU is counted by Ray, but is no limit.",
        "Reserve a larger share, so that fewer run at once. If they only fill the card with torch's cache, call"
        " placement_checks.cap_memory_to_share() in each.",
    ),
    "no_visible_gpu": Cause(
        "The code needs CUDA in a process that sees no GPU.",
        "Reserve a GPU for that worker and leave its mask alone, or keep its work on the CPU.",
    ),
    "tensors_on_two_devices": Cause(
        "An operation got tensors on two devices, as when the inputs were moved to the GPU and the model was not.",
        'Move the model and all its inputs to one device, with .to("cuda"), and keep what .to() returns for a tensor.',
    ),
    "ranks_share_card": Cause(
        "NCCL refuses two ranks on one card, and Ray packs fractions onto one card while that has room.",
        'Reserve a whole GPU for each rank. To let ranks share a card, use the "gloo" backend.',
    ),
    "exclusive_process_mode": Cause(
        "The card is in exclusive-process compute mode, which admits one process, whatever Ray's fractions say.",
        "Reserve whole GPUs, or have the mode set back with `nvidia-smi -c DEFAULT`, or run MPS.",
    ),
    "workload_error": Cause(
        "The workload raised an error, or its process died.",
        "Ray's logs, in the run's ray-logs or in /tmp/ray, have the traceback.",
        is_catch_all=True,
        defies_short_script=True,
    ),
    "mask_too_short": Cause(
        "runtime_env sets CUDA_VISIBLE_DEVICES to fewer GPUs than the node has. Before 2.60, Ray crashes a worker whose"
        " GPU lies beyond the end of that list; since then, it gives the worker the list's GPUs instead.",
        "Take the variable out of runtime_env. To limit Ray to some cards, set it before Ray starts.",
    ),
    "script_failed": Cause(
        "The script raised an error, or was killed.", "Its own output says why.", is_script_exit=True
    ),
    "timed_out": Cause(
        "The deadline passed before the run ended.", "Raise `timeout`, or stop the trials sooner.", is_unfinished=True
    ),
    # Placement
    "double_booked": Cause(
        "Ray's scheduler gave out one slot of one node beyond its capacity.",
        "That is a fault in Ray: report it with the evidence file.",
    ),
    "mask_in_runtime_env": Cause(
        "runtime_env sets CUDA_VISIBLE_DEVICES. Ray maps each worker's GPUs through that mask, whatever it reserved.",
        "Take the variable out of runtime_env. To limit Ray to some cards, set it before Ray starts.",
        recurs_with_stand_ins=True,
    ),
    "nodes_share_card": Cause(
        "Two Ray nodes on one host both count the card as theirs.",
        "Start each node under a CUDA_VISIBLE_DEVICES of its own.",
        defies_short_script=True,
    ),
    "masks_not_set": Cause(
        "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES tells Ray not to set masks, so every worker sees every card.",
        "Unset it, or have the code select the card that ray.get_gpu_ids() names.",
    ),
    "cuda_started_early": Cause(
        "CUDA started before Ray set the mask, so the mask had no effect. Even torch.cuda.is_available() starts it.",
        "Keep CUDA calls out of setup hooks and preloaded modules. If they only call is_available(), it also helps to"
        " set PYTORCH_NVML_BASED_CUDA_CHECK=1.",
    ),
    "mask_overwritten": Cause(
        "The code overwrote the CUDA_VISIBLE_DEVICES that Ray had set.",
        'Leave the variable alone and use "cuda". To choose a card, use placement_checks.pin(...).',
    ),
    "widened_mask": Cause(
        "The mask was widened to other workers' cards, as Ray Train does, so cuda:0 is no longer the worker's own.",
        'Use ray.train.torch.get_device(), not "cuda:0", and do not widen the mask yourself.',
    ),
    "reused_worker": Cause(
        "Ray reused a worker that had started CUDA for earlier work; a new mask does not move it.", ONE_CALL
    ),
    "device_order": Cause(
        "CUDA numbers the cards in another order than NVML and nvidia-smi, so one index names two cards.",
        "Set CUDA_DEVICE_ORDER=PCI_BUS_ID before Ray starts and nowhere else, or name cards by UUID.",
    ),
    "mask_not_known": Cause(
        "A worker's present CUDA_VISIBLE_DEVICES cannot be read from outside. Its code may have changed that, or"
        " started CUDA before Ray set it; and a worker that reserves no GPU sees them all.",
        "Give each worker that needs a GPU num_gpus, and leave the variable alone. To learn the cause, run the job"
        " under `placement-checks watch`.",
    ),
    "graphics_ignores_mask": Cause(
        "A renderer opened a graphics context. EGL picks its card without CUDA_VISIBLE_DEVICES, and often takes GPU 0.",
        "Reserve a GPU for that worker and name it to the renderer, as by MUJOCO_EGL_DEVICE_ID; or render on the CPU.",
        defies_short_script=True,
    ),
    "accelerator_type_picks_node": Cause(
        "accelerator_type picks a node, not a card: Ray labels a node by its first card and then gives out any.",
        PIN,
    ),
    "not_pinned": Cause(
        "Ray gives out any card with room; no option of its own picks one (accelerator_type picks a node).", PIN
    ),
    "no_such_device": Cause(
        "No card that the scenario was given fits the description.", "Correct `on_device`, or add the card to `gpus`."
    ),
    # Use
    "never_used": Cause(
        "The code never puts anything on the GPU that it reserved.",
        'Move the model and data to "cuda", or drop the reservation.',
        is_plain_disuse=True,
    ),
    "partly_used": Cause(
        "The code uses only some of the GPUs that it reserved.",
        "Spread the work over them all, or reserve fewer.",
        is_plain_disuse=True,
    ),
    "empty_bundle": Cause(
        "A bundle reserves a GPU, but no worker asked for it.",
        "Give the child actor or task num_gpus, or take the GPU out of the bundle.",
    ),
    "zero_gpu_worker_sees_all": Cause(
        "A worker that reserves no GPU can still see them, and its code takes one.",
        f"Since Ray 2.56, set {HIDE_GPUS} to hide them; before, that is the default. Or reserve a share for it.",
    ),
    "driver_uses_gpu": Cause(
        "The driver, or a process that it started, opened a context. Ray reserves nothing for the driver.",
        'Move that work into a task with num_gpus, and load checkpoints with map_location="cpu".',
    ),
    "entrypoint_gpu": Cause(
        "The job was submitted with resources for its entrypoint. Ray reserves those for its job supervisor, which"
        " is not observed.",
        "To have this use judged, move it into a task or actor with num_gpus.",
    ),
    "use_outside_work": Cause(
        "A process opened a context outside any task or actor, as a setup hook, a preloaded module or a thread that a"
        " task left behind can.",
        "Touch CUDA only in tasks and actors that reserve a GPU, and let a task wait for its threads.",
    ),
    "detached_child": Cause(
        "A child process was left running, and Ray has since counted its GPU as free.",
        "End child processes, and wait for them, before the trial or actor ends.",
        defies_short_script=True,
    ),
    "undecided": Cause(
        "The evidence does not decide the cause.",
        "Compare assigned, mask and device in the table, and look for code that touches CUDA or its variables early.",
        has_headline=False,
    ),
    # Missing evidence
    "no_subject": Cause(
        "The run held nothing for the check to judge.", "Change the scenario so that it does, or drop the check."
    ),
    "no_overlap": Cause(
        "Only holders that run at the same time can be shown to be on different devices.",
        "Offer enough GPUs and CPUs for two at once, and let each outlast the other's start-up.",
    ),
    "use_not_seen": Cause(
        "Assignments and masks say where work should run; only a context shows where it did.",
        "Have the workload put a tensor on its GPU.",
    ),
    "observation_gap": Cause(
        "Use could not be observed for a time.", "Run `placement-checks doctor`, mend what it finds, and run again."
    ),
    "observations_lost": Cause(
        "A process could not write down what it saw.",
        "See that the temporary folder has room and that the job does not run out of file descriptors, and run again.",
    ),
    "unobserved_process": Cause(
        "A GPU worker, or a process that it started, ran without the probe, and NVML could not speak for it.",
        "Start Python without -E, -I or -S and with the variables that it inherits, and not in a container of its own.",
    ),
    "unaccounted_worker": Cause(
        "A look from outside could not tie a worker that has, or may have, a GPU to its reservation and its contexts.",
        "Look again, or run the job under `placement-checks watch`, which sees every task.",
    ),
    "shared_row": Cause(
        "NVML lists one row for several processes, as behind an MPS server, and not all of them could be asked.",
        "Run without MPS. In a container, use --pid=host so that NVML's PIDs match.",
    ),
    "sudden_end": Cause(
        "A process that had started CUDA died before its last reading, so a context that it had just opened is lost.",
        "Find out what killed it, and run again.",
    ),
    "not_simulated": Cause(
        "The code looked for a GPU in a way that the simulator does not model, and so found none.",
        "Run it on real GPUs, with --gpus real.",
    ),
    "inherited_context": Cause(
        "The process already had its context from the trial or task before, and torch allocated nothing new in it.",
        "Check that this one puts its work on the GPU. To be sure, drop reuse_actors, or give tasks max_calls=1.",
    ),
    "contents_unknown": Cause(
        "torch opened a context, and nothing was seen in it. But the process fell silent early, or NVML gave no figure"
        " for its memory, so something may have been missed.",
        "Check that it puts its work on the GPU. In a container, use --pid=host so that NVML's PIDs match.",
    ),
    "doubtful_context": Cause(
        "NVML listed the process with 0 MiB, as some drivers do for cards that it never used.",
        "Run again with the workload holding its memory for longer, or on another driver.",
    ),
    "unattributed_process": Cause(
        "A GPU process could not be tied to a trial or actor, so it may be any one's.",
        "Keep other jobs off these cards. In a container, use --pid=host so that NVML's PIDs match.",
    ),
    "unresolved_assignment": Cause(
        "Ray gave the worker GPU ids that name no device.",
        "Let Ray count the GPUs itself, and check the CUDA_VISIBLE_DEVICES that it starts under.",
    ),
    "no_memory_figures": Cause(
        "The driver, or torch's allocator, gave no memory figure for the process.",
        "Run where nvidia-smi shows memory by process (in a container, with --pid=host), and hold it for longer.",
    ),
    "cannot_be_shown": Cause(
        "This way of observing cannot show what the check needs.",
        "Run the job under `placement-checks watch`, or drop the check.",
    ),
    "ended_too_soon": Cause("Observation ended before the answer was known.", "Run again, and let the run finish."),
}


DISPLACED = (
    "masks_not_set",
    "cuda_started_early",
    "mask_overwritten",
    "widened_mask",
    "reused_worker",
    "device_order",
    "graphics_ignores_mask",
    "mask_not_known",
)
"""Why a process is on a device that it was not assigned."""
OVERBOOKED = ("mask_in_runtime_env", "double_booked", "nodes_share_card")
"""Why Ray assigned one device to workers that do not fit on it together."""


def define(name: str, text: str, remedy: str, **traits: Any) -> str:
    """Adds a cause, and gives its id back."""
    CAUSES[name] = Cause(text, remedy, **traits)
    return name
