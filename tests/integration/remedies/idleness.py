"""The proofs of the remedies for GPUs that are reserved and not busy."""

from tests.integration.remedies.table import Proof, actors, script, work

KERNELS = "from placement_checks.simulator import kernels"
LIMIT = "expect: {max_idle: 8s}\n"
SHARE = "expect: {min_busy: 10%}"


def job(body):
    return f"""
        {KERNELS}
        @ray.remote(num_cpus=0)
        def prepare():
            time.sleep(10)
        @ray.remote(num_cpus=0, num_gpus=1)
        class Model:
            def train(self):
                kernels.run(1)
            def prepare(self):
                time.sleep(10)
        ray.init()
        {body}
    """


def on_gpu(*calls, group=""):
    options = f".options(scheduling_strategy=InGroup({group}))" if group else ""
    steps = "; ".join(f"ray.get(model.{call}.remote())" for call in calls)
    return f"model = Model{options}.remote(); {steps}; ray.kill(model)"


QUICK_TASK = f"""
    {KERNELS}
    @ray.remote(num_gpus=1, max_calls=2)
    def step(seconds):
        kernels.run(seconds)
    ray.init()
    ray.get(step.remote(3))
    ray.get(step.remote(0.1))
"""
OFF_GPU = "ray.get(prepare.remote())"
GROUP = (
    "from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as InGroup;"
    ' group = ray.util.placement_group([{"GPU": 1}])'
)
IN_GROUP = on_gpu("train", group="group")
# fmt: off
PROOFS = [
    Proof("idle_on_gpu", "between two steps", script() + LIMIT, "into a task without a GPU",
          {on_gpu("train", "prepare", "train"): f"{on_gpu('train')}; {OFF_GPU}; {on_gpu('train')}"},
          job(on_gpu("train", "prepare", "train"))),
    Proof("slow_to_start", "preparing data", script() + LIMIT, "before the GPU is reserved",
          {on_gpu("prepare", "train"): f"{OFF_GPU}; {on_gpu('train')}"}, job(on_gpu("prepare", "train"))),
    Proof("group_left_empty", "kept after its work", script() + LIMIT, "remove_placement_group",
          {f"{IN_GROUP}; {OFF_GPU}": f"{IN_GROUP}; ray.util.remove_placement_group(group); {OFF_GPU}"},
          job(f"{GROUP}; {IN_GROUP}; {OFF_GPU}")),
    Proof("too_short_to_measure", "a quick task", script() + SHARE, "more to do",
          {"step.remote(0.1)": "step.remote(2)"}, QUICK_TASK),
    Proof("utilisation_unknown", "two halves under MPS",
          actors(1, "num_gpus: 0.5, count: 2", "quirks: {mps: clients}", SHARE), "without MIG or MPS",
          {"quirks: {mps: clients}": ""}, work("kernels.run(4, 40)", before=KERNELS)),
]
# fmt: on
NOT_PRODUCED = {"seen_in_part": "Only a look from outside, or a run that goes on, gives it."}
