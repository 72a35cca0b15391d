"""The simulator and a real driver get the same questions and must give the same answers.

The real half needs one otherwise idle GPU that is not in MIG mode. A failure there means that the simulator, or
`placement_checks.gpu.masks`, is wrong about that driver. Measurements go to the JUnit report as properties.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from placement_checks.gpu import masks
from placement_checks.simulator.machine import Card, Machine

QUESTIONS = Path(__file__).with_name("driver_questions.py")
NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE = 3, 100, 101
RELEASE_SECONDS = 10

# With one card, a mask that names the first device still tells each rule from its alternatives.
NAME_THE_CARD = [
    *("0", "0,-1,0", "0,99,0", "00", " 0 , 1 ", "+0", "-0", "0gpu", "0 1", "0;1", "0-3", "0x1", "0.5", "0,", "0,,0"),
    *("0,+", "{uuid}", "{prefix}", "{upper}", "{uuid},0", "0,{uuid}", "{uuid}, {uuid}", "{uuid},GPU-nothing,{uuid}"),
]
NAME_NOTHING = [
    *("", " ", "-1", "99", "99,0", '"0"', "[0]", "cuda:0", ",0", "-", "NoDevFiles", "all"),
    *(" {uuid}", "{bare}", "GPU-"),
]
NAME_IT_TWICE = ["0,0", "0,00", "{uuid},{uuid}", "{uuid},{prefix}"]
MASKS = [
    (template, status)
    for status, templates in {0: NAME_THE_CARD, NO_DEVICE: NAME_NOTHING, INVALID_DEVICE: NAME_IT_TWICE}.items()
    for template in templates
]


class Driver:
    def __init__(self, environment):
        self.environment = environment
        self.card = "GPU-" + self.ask("visible", environment.get("CUDA_VISIBLE_DEVICES"))["uuids"][0]
        self.cuda_order = [f"GPU-{bare}" for bare in self.ask("visible", None)["uuids"]]

    def start(self, question, mask, prefix=()):
        environment = {**self.environment, "CUDA_VISIBLE_DEVICES": mask}
        return subprocess.Popen(
            [*prefix, sys.executable, QUESTIONS, question],
            env={name: value for name, value in environment.items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def ask(self, question, mask, prefix=()):
        with self.start(question, mask, prefix) as process:
            try:
                return json.loads(process.communicate(timeout=120)[0])
            finally:
                process.kill()


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.hardware)])
def driver(request, tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if name != "PYTORCH_NVML_BASED_CUDA_CHECK"}
    if request.param == "real":
        return Driver(environment)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    machine = Machine.create(tmp_path_factory.mktemp("machine"), [Card("Tesla T4", 15 * 2**30, 100 * 2**20)])
    return Driver(machine.environment(environment))


@pytest.mark.parametrize(("template", "status"), MASKS)
def test_masks(driver, template, status):
    uuid = driver.cuda_order[0]
    bare = uuid.removeprefix("GPU-")
    if template == "{bare}" and (digits := re.match(r"\d+", bare)) and int(digits[0]) < len(driver.cuda_order):
        pytest.skip("this card's bare UUID reads as an index")
    mask = template.format(uuid=uuid, prefix=uuid[:12], upper=uuid.upper(), bare=bare)
    answer = driver.ask("visible", mask)
    assert answer["status"] == status
    assert [f"GPU-{bare}" for bare in answer["uuids"]] == masks.resolve(mask, driver.cuda_order)


def test_nvml_ignores_the_mask_and_agrees_on_uuids(driver):
    assert sorted(driver.ask("nvml_uuids", "")) == sorted(driver.cuda_order)


def test_the_first_initialisation_fixes_the_mask(driver):
    assert driver.ask("mask_edited_after_init", driver.card) == 1


def test_a_failed_initialisation_can_be_tried_again(driver):
    assert driver.ask("failed_init_retried", driver.card) == [NO_DEVICE, 0]


@pytest.mark.torch
def test_torch_keeps_a_failed_initialisation(driver):
    assert driver.ask("torch_after_an_empty_mask", driver.card) == [False, False]


def test_passive_readings(driver):
    assert driver.ask("passive_readings", driver.card) == {
        "at start": "not loaded",
        "loaded": NOT_INITIALIZED,
        "initialised": [False],
        "retained": [True],
        "forked": NOT_INITIALIZED,
        "cuInit in the fork": NOT_INITIALIZED,
        "released": [False],
    }


@pytest.mark.torch
def test_what_torch_calls_do_to_the_driver(driver):
    answer = driver.ask("torch_readings", driver.card)
    assert answer["readings"] == {
        "imported": [NOT_INITIALIZED, False],
        "device_count": [NOT_INITIALIZED, False],
        "is_available": [[False], False],
        "current_device": [[False], True],
        "questions": [[False], True],
        "tensor": [[True], True],
    }
    assert answer["reserved beyond the tensor"] == 0
    assert "Cannot re-initialize CUDA in forked subprocess" in answer["in a fork"]
    assert "CUDA error: invalid device ordinal" in answer["second ordinal"]


def test_a_context_made_on_a_side_thread_is_listed(driver, record_property):
    answer = driver.ask("hold_from_side_thread", driver.card)
    record_property("ids", answer)
    assert answer["new"] in ([answer["process"]], [answer["thread"]]), (
        "NVML lists ids of another PID namespace, which the simulator plays with Quirks(host_pids=True)"
    )


def test_a_context_made_in_a_pid_namespace_is_listed(driver, record_property):
    # CUDA failed to start where /proc was another namespace's.
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot create a PID namespace")
    answer = driver.ask("hold_from_side_thread", driver.card, unshare)
    # Which id it is depends on the kernel module, and the simulator has a quirk for each.
    record_property("ids", answer)
    assert len(answer["new"]) == 1


@pytest.mark.parametrize("ending", ["exit", "SIGKILL"])
def test_a_row_goes_with_its_process(driver, ending, record_property):
    with driver.start("hold_from_side_thread", driver.card) as holder:
        [listed] = json.loads(holder.stdout.readline())["new"]
        assert listed in driver.ask("rows", driver.card)["pids"]
        if ending == "SIGKILL":
            holder.kill()
    ended = time.monotonic()
    while listed in driver.ask("rows", driver.card)["pids"]:
        assert time.monotonic() - ended < RELEASE_SECONDS
    record_property("seconds until gone, at most", time.monotonic() - ended)


def test_a_process_query_is_quick_enough_to_poll(driver, record_property):
    seconds = min(driver.ask("rows", driver.card)["seconds"] for _ in range(3))
    record_property("seconds", seconds)
    assert seconds < 0.25
