"""Generated scripts, each run as its own process on the simulated driver.

The evidence in repro_cases is what `placement-checks repro` wrote for each fault, so no test has to run it first.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import scenario

pytestmark = pytest.mark.ray

CASES = Path(__file__).with_name("repro_cases")
SLOW = pytest.mark.slow


def command(*arguments, cwd=None, timeout=300):
    program = [sys.executable, "-c", "from placement_checks.cli import main; main()", *map(str, arguments)]
    return subprocess.run(program, cwd=cwd, capture_output=True, text=True, timeout=timeout)


def report_of(source, folder, *options, timeout=300):
    done = command("repro", source, "--out", folder, "--gpus", "simulated", *options, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done


def verdict(folder):
    """The script's exit status, and the lines that give its reasons."""
    done = command("simulate", "--like", "scenario.placement.yaml", "--", sys.executable, "repro.py", cwd=folder)
    print(done.stdout, done.stderr)
    lines = [line for line in done.stdout.splitlines() if line.startswith(("FAULT", "UNDECIDED", "OK"))]
    return done.returncode, lines


def faults(folder):
    status, lines = verdict(folder)
    assert status == 1
    return {line.split()[1].rstrip(":") for line in lines}


def edit(file, old, new):
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("case", "checks", "remedy"),
    [
        (
            "mask-in-runtime-env",
            {"distinct_devices", "within_capacity"},
            ("repro.py", '"CUDA_VISIBLE_DEVICES": "0"', ""),
        ),
        pytest.param(
            "gpu-never-touched",
            {"reserved_gpus_used"},
            ("repro.py", "import train_on_cpu as", "import train as"),
            marks=SLOW,
        ),
        pytest.param(
            "cuda-starts-before-mask",
            {"distinct_devices", "uses_assigned_device"},
            ("repro.py", "\nENV = {}", '\nENV = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}'),
            marks=SLOW,
        ),
        pytest.param(
            "ray-leaves-mask-unset",
            {"distinct_devices", "uses_assigned_device"},
            ("repro.py", '"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"', ""),
            marks=SLOW,
        ),
        pytest.param(
            "ppo-num-gpus-ignored",
            {"request_honoured"},
            ("repro.py", '"num_gpus": 1', '"num_gpus_per_learner": 1'),
            marks=SLOW,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_script_fails_until_the_remedy_is_applied(case, checks, remedy, tmp_path, board):
    report_of(CASES / f"{case}.json", folder := tmp_path / "report")
    assert faults(folder) == checks

    edit(folder / remedy[0], *remedy[1:])
    assert verdict(folder) == (0, ["OK: the fault is gone"])


@SLOW
def test_trials_that_stay_off_their_gpus_prove_nothing(tmp_path, board):
    report_of(CASES / "ray-leaves-mask-unset.json", folder := tmp_path / "report")
    edit(folder / "repro.py", "import train as", "import train_on_cpu as")
    status, lines = verdict(folder)
    assert status == 3
    assert "UNDECIDED: no two workers were seen on GPUs at the same time" in lines


@SLOW
def test_actors(write_scenario, tmp_path):
    path = write_scenario(
        """
        gpus: [RTX 3090, T4]
        actors:
          "a`'b": {num_gpus: 0.5}
          big: {num_gpus: 0.5, run: "user_code.py:Big", config: {mib: 600}, method: load}
          greedy: {run: "user_code.py:greedy"}
        expect: {apart: ["a`'b", big], max_memory: 700MiB, on_device: {big: {model: T4}}}
        """,
        """
        import torch

        class Big:
            def __init__(self, config):
                self.size = config["mib"] * 2**20

            def load(self):
                self.buffer = torch.empty(self.size, dtype=torch.uint8, device="cuda")

        def greedy():
            return torch.zeros(8, device="cuda")
        """,
    )
    report_of(path, folder := tmp_path / "report")
    assert faults(folder) == {"no_unreserved_use", "apart", "max_memory", "on_device"}


@SLOW
def test_a_script_with_its_own_ray_init(write_scenario, tmp_path):
    path = write_scenario(
        "{gpus: 2, script: {file: user_code.py, args: [cuda]}}",
        """
        import sys

        import ray

        @ray.remote
        class Sampler:
            def sample(self, device):
                import torch

                self.weights = torch.zeros(8, device=device)

        ray.init(num_cpus=2)
        sampler = Sampler.remote()
        ray.get(sampler.sample.remote(sys.argv[1]))
        ray.shutdown()
        """,
    )
    report_of(path, folder := tmp_path / "report")
    assert faults(folder) == {"no_unreserved_use"}

    edit(folder / "repro.py", '"user_code.py", "cuda"', '"user_code.py", "cpu"')
    assert verdict(folder) == (0, ["OK: the fault is gone"])


@SLOW
def test_twelve_ppo_trials_shrink_to_two_built_in_ones_and_the_mask(tmp_path):
    folder = tmp_path / "report"
    done = report_of(CASES / "twelve-ppo-trials.yaml", folder, "--minimise", "--budget", "6", timeout=1500)
    print(done.stderr)
    assert "no other cut keeps the fault" in done.stderr

    [small] = scenario.load(folder / "scenario.placement.yaml")
    assert (small.tune.run.kind, small.tune.trial_count, small.tune.config) == ("builtin", 2, {})
    assert (small.env, small.runtime_env) == ({}, {"env_vars": {"CUDA_VISIBLE_DEVICES": "0"}})
    assert small.reproduces == ("distinct_devices", "within_capacity")
    assert faults(folder) == {"distinct_devices", "within_capacity"}


@SLOW
def test_a_request_that_never_fits_ends_at_the_timeout(write_scenario, tmp_path):
    path = write_scenario("{gpus: 2, tune: {run: hold_gpu, resources_per_trial: {gpu: 3}}}")
    report_of(path, folder := tmp_path / "report")
    edit(folder / "repro.py", "TIMEOUT = 60.0", "TIMEOUT = 30.0")
    assert faults(folder) == {"scheduled"}
