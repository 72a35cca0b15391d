import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import startup
from tests.processes import signal_each, with_variable

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]


@pytest.fixture
def watch(tmp_path):
    """A head from `ray start` outlives its script, so whatever the test leaves running is ended afterwards."""
    shutil.copytree(HERE / "scripts", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "machines" / "light_work.py", tmp_path)

    def watch(*arguments, options=("--json",), stdin=""):
        command = [
            *COMMAND,
            "watch",
            "--gpus",
            "simulated",
            "--timeout",
            "3m",
            *options,
            "--",
            sys.executable,
            *arguments,
        ]
        place = {"cwd": tmp_path, "env": {**os.environ, "TEST_FOLDER": str(tmp_path)}}
        return subprocess.run(command, **place, input=stdin, capture_output=True, text=True, timeout=400)

    yield watch
    signal_each(with_variable("TEST_FOLDER", str(tmp_path)), signal.SIGKILL)


def result_of(done):
    [result] = json.loads(done.stdout)["results"]
    return result


def causes(result):
    failed = (check for check in result["checks"] if check["verdict"] == "fail")
    return {check["name"]: {finding["cause"] for finding in check["findings"]} for check in failed}


KINDS = [
    pytest.param("plain.py", "actors", "distinct_devices", "mask_overwritten", marks=pytest.mark.compat, id="actors"),
    pytest.param("plain.py", "tasks", "distinct_devices", "mask_overwritten", id="tasks"),
    pytest.param("tuning.py", "tune.run", "distinct_devices", "mask_in_runtime_env", id="tune.run"),
    pytest.param("tuning.py", "Tuner", "distinct_devices", "mask_in_runtime_env", marks=pytest.mark.slow, id="Tuner"),
    pytest.param("ppo.py", "PPO", "request_honoured", "ignored_key", marks=pytest.mark.slow, id="RLlib"),
    pytest.param("training.py", "Train", "distinct_devices", "widened_mask", marks=pytest.mark.slow, id="Train"),
]


@pytest.mark.ray
@pytest.mark.parametrize("mode", ["fault", "mended"])
@pytest.mark.parametrize(("script", "kind", "check", "cause"), KINDS)
def test_a_planted_fault_is_flagged_and_its_mended_twin_passes(watch, script, kind, check, cause, mode):
    done = watch(script, kind, mode)
    result = result_of(done)
    if mode == "fault":
        assert (done.returncode, causes(result).get(check)) == (1, {cause}), result["message"]
        assert "completed" not in causes(result), done.stderr[-2000:]
    else:
        assert (done.returncode, result["verdict"]) == (0, "pass"), result["message"] + done.stderr[-2000:]
    if script == "tuning.py":
        assert done.stderr.count("callback saw hook: yes") == 2


@pytest.mark.ray
def test_a_trial_that_can_never_be_placed_ends_the_script_under_fail_fast(watch):
    done = watch("tuning.py", "Tuner", "too-large", options=("--json", "--fail-fast"))
    assert causes(result_of(done)) == {"scheduled": {"too_many_gpus"}}


@pytest.mark.ray
def test_a_trial_that_can_never_be_placed_is_told_of_and_the_others_run_on(watch, tmp_path):
    (tmp_path / "mixed.py").write_text(
        "import os, signal, light_work\n"
        "from ray import tune\n"
        "class Stop(tune.Callback):\n"
        "    def on_trial_complete(self, *_, **__):\n"
        "        print('one trial is done', flush=True)\n"
        "        os.kill(int(os.environ['WATCH']), signal.SIGTERM)\n"
        "import psutil; os.environ['WATCH'] = str(psutil.Process().parent().ppid())\n"
        "train = tune.with_resources(lambda _: light_work.open_context(), lambda config: {'gpu': config['gpus']})\n"
        "tune.run(train, config={'gpus': tune.grid_search([3, 1])}, callbacks=[Stop()], storage_path=os.getcwd())\n"
    )
    done = watch("mixed.py")
    assert done.stderr.index("placement-checks: FAIL scheduled") < done.stderr.index("one trial is done")
    assert causes(result_of(done)) == {"scheduled": {"too_many_gpus"}}


@pytest.mark.ray
def test_a_trial_that_can_never_be_placed_fails_although_a_stopper_withdraws_it(watch, tmp_path):
    (tmp_path / "stopped.py").write_text(
        "import os, light_work\n"
        "from ray import tune\n"
        "class AfterOneResult(tune.Stopper):\n"
        "    has_result = False\n"
        "    def __call__(self, *_): self.has_result = True\n"
        "    def stop_all(self): return self.has_result\n"
        "def train(_):\n"
        "    light_work.open_context()\n"
        "    tune.report({'loss': 1})\n"
        "train = tune.with_resources(train, lambda config: {'gpu': config['gpus']})\n"
        "tune.run(train, config={'gpus': tune.grid_search([3, 1])}, stop=AfterOneResult(), storage_path=os.getcwd())\n"
    )
    done = watch("stopped.py")
    assert (done.returncode, causes(result_of(done))) == (1, {"scheduled": {"too_many_gpus"}})


@pytest.mark.ray
def test_a_script_that_places_all_well_and_then_fails_is_no_pass(watch, tmp_path):
    with (tmp_path / "plain.py").open("a") as script:
        script.write("sys.exit(7)\n")
    assert causes(result_of(watch("plain.py", "tasks", "mended"))) == {"completed": {"script_failed"}}


def test_streams_and_arguments_pass_through_and_a_script_without_ray_is_told_so(watch, tmp_path):
    (tmp_path / "echo.py").write_text("import sys; print(sys.argv[1:], input()); print('noise', file=sys.stderr)")
    done = watch("echo.py", "--json", "a b", "", options=(), stdin="typed\n")
    assert done.stdout.startswith("['--json', 'a b', ''] typed\n")
    assert done.stderr == "noise\n"
    assert "The script never started Ray." in done.stdout
    assert done.returncode == 3


def test_a_command_that_does_not_exist_is_bad_usage(tmp_path):
    done = subprocess.run([*COMMAND, "watch", "--", "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "no such command: 'train.py'" in done.stderr


@pytest.mark.ray
def test_the_script_form_gives_the_scenarios_runtime_env_to_the_scripts_ray(watch, run_yaml):
    result = run_yaml("""
        gpus: 2
        script: {file: plain.py, args: [actors, mended]}
        runtime_env: {env_vars: {CUDA_VISIBLE_DEVICES: "1"}}
    """).result
    [check] = (check for check in result.checks if check.name == "distinct_devices")
    assert [finding.cause for finding in check.findings] == ["mask_in_runtime_env"]


def test_secrets_reach_the_script_and_no_file(run_yaml):
    judged = run_yaml(
        "gpus: 1\nenv: {API_KEY: hunter2hunter2}\nscript: user_code.py",
        "import os; print('key', os.environ['API_KEY'])",
    )
    assert (judged.evidence.parent / "ray.log").read_text() == "key <masked>\n"
    assert not [file for file in judged.evidence.parent.iterdir() if "hunter2" in file.read_text()]


@pytest.mark.ray
def test_the_one_of_many_like_tasks_whose_child_uses_a_gpu_is_found(watch, tmp_path):
    (tmp_path / "many.py").write_text(
        "import ray, subprocess, sys\n"
        "def tiny(number):\n"
        "    if number == 150:\n"
        "        subprocess.run([sys.executable, '-c', 'import light_work; light_work.open_context()'], check=True)\n"
        "task = ray.remote(runtime_env={'env_vars': {'RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO': '0'}})(tiny)\n"
        "ray.get([task.remote(number) for number in range(200)])\n"
    )
    result = result_of(watch("many.py"))
    assert causes(result) == {"no_unreserved_use": {"zero_gpu_worker_sees_all"}}
    assert [row["role"] for row in result["placements"] if row["device"]] == ["child of tiny"]
    assert len(json.loads((tmp_path / result["evidence"]).read_text())["assignments"]) < 20


@pytest.mark.ray
@pytest.mark.compat
def test_what_a_task_does_after_its_function_returns_is_still_its_own(watch, tmp_path):
    (tmp_path / "late.py").write_text(
        "import os, ray, light_work\n"
        "def move_and_use():\n"
        "    os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n"
        "    light_work.open_context()\n"
        "    return int, ()\n"
        "def generator():\n"
        "    yield from move_and_use()\n"
        "def pickled():\n"
        "    return type('Late', (), {'__reduce__': lambda _: move_and_use()})()\n"
        "ray.get(ray.remote(num_gpus=1, num_returns=2)(generator).remote())\n"
        "ray.get(ray.remote(max_calls=1)(pickled).remote())\n"
    )
    result = result_of(watch("late.py"))
    assert causes(result) == {"uses_assigned_device": {"mask_overwritten"}, "no_unreserved_use": {"mask_overwritten"}}
    assert [(row["role"], row["device"]) for row in result["placements"]] == [("generator", "1"), ("pickled", "1")]


@pytest.mark.ray
@pytest.mark.compat
def test_an_actor_that_is_killed_right_after_a_brief_use_is_seen(watch, tmp_path):
    (tmp_path / "killed.py").write_text(
        "import ray, threading, light_work\n"
        "class Brief:\n"
        "    def items(self):\n"
        "        light_work.open_context()\n"
        "        yield from range(2)\n"
        "    def stream(self):\n"
        "        yield light_work.open_context()\n"
        "        threading.Event().wait()\n"
        "for ask in [lambda it: it.items.options(num_returns=2).remote(), lambda it: next(it.stream.remote())] * 2:\n"
        "    actor = ray.remote(num_gpus=1)(Brief).remote()\n"
        "    ray.get(ask(actor))\n"
        "    ray.kill(actor)\n"
    )
    result = result_of(watch("killed.py"))
    assert [row["device"] is not None for row in result["placements"]] == [True] * 4
    assert causes(result) == {}


def test_a_script_has_the_import_path_that_it_has_unwatched(watch, tmp_path, monkeypatch):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "path.py").write_text("import sys; print(*sys.path, sep='\\n', file=sys.stderr)")
    monkeypatch.setenv("PYTHONPATH", "lib::/opt/code")
    unwatched = subprocess.run([sys.executable, "scripts/path.py"], cwd=tmp_path, capture_output=True, text=True)
    assert watch("scripts/path.py").stderr.replace(startup.SITE_FOLDER + "\n", "") == unwatched.stderr
    monkeypatch.delenv("PYTHONPATH")
    assert str(tmp_path) not in watch("scripts/path.py").stderr.splitlines()


@pytest.mark.parametrize(("cards", "mask"), [((), "1,0"), (("--cards", "1"), "1")], ids=["all", "fewer"])
def test_a_script_gets_the_callers_mask_as_it_was_typed_unless_it_gets_fewer_cards(tmp_path, cards, mask):
    machine = [*COMMAND, "simulate", "--cards", "2", "--", "env", "CUDA_VISIBLE_DEVICES=1,0"]
    command = [*machine, f"PLACEMENT_CHECKS_LOCKS={tmp_path}/locks", *COMMAND, "watch", *cards]
    done = subprocess.run([*command, "printenv", "CUDA_VISIBLE_DEVICES"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[0] == mask


@pytest.mark.ray
@pytest.mark.compat
def test_a_rehearsed_script_joins_the_head_that_it_started_which_stays_on_loopback(watch, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")  # which the product has to set for itself
    (short := Path(os.environ["RAY_TMPDIR"], "h")).mkdir()  # where `ray start` leaves its address for later scripts
    monkeypatch.setenv("RAY_TMPDIR", str(short))
    (tmp_path / "head.py").write_text(
        "import os, subprocess, sys, psutil, ray, light_work\n"
        "start = [os.path.join(os.path.dirname(sys.executable), 'ray'), 'start', '--head', '--port=0']\n"
        "subprocess.run([*start, '--num-cpus=1', '--resources={\"own\": 1}'], check=True)\n"
        "ray.init()\n"
        "assert 'own' in ray.cluster_resources()\n"
        "ray.get(ray.remote(num_gpus=1)(light_work.open_context).remote())\n"
        "run = psutil.Process().parent().children(recursive=True)\n"
        "pids = {each.pid for each in run}\n"
        "ports = [it.laddr for it in psutil.net_connections() if it.pid in pids and it.status == 'LISTEN']\n"
        "assert ports and all(it.ip.endswith(('127.0.0.1', '::1')) for it in ports), ports\n"
        "commands = [each.info['cmdline'] or [] for each in psutil.process_iter(['cmdline']) if each.pid in pids]\n"
        "assert commands and not any('dashboard.py' in ' '.join(command) for command in commands)\n"
    )
    done = watch("head.py")
    assert result_of(done)["verdict"] == "pass", done.stderr[-2000:]


@pytest.mark.ray
def test_a_script_below_the_project_runs_under_uv_run(watch, tmp_path):
    """Ray knows `uv run` by an ancestor's command line, so a shell of that name stands in for it."""
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text("[project]\nname = 'project'\nversion = '1'\n")
    (project / "run").write_text(f'shift\n{shlex.join(COMMAND)} "$@"\nexit $?\n')
    shutil.copytree(tmp_path, project / "cases", ignore=shutil.ignore_patterns("project"))
    (project / "cases" / "s.yaml").write_text("gpus: 2\nscript: {file: plain.py, args: [tasks, mended]}")
    command = ["uv", "run", "placement-checks", "run", "cases/s.yaml", "--gpus", "simulated"]
    done = subprocess.run(command, executable="bash", cwd=project, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
