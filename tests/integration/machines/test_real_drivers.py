"""Each way in which a real driver departs from the ideal, played by the simulator under real Ray."""

import os
import subprocess
import sys

import pytest

from placement_checks.evidence import files
from placement_checks.simulator.machine import Card
from placement_checks.units import GIB, MIB

pytestmark = pytest.mark.ray

GOOD = """
gpus: 2
actors:
  worker: {num_gpus: 1, count: 2, run: light_work.py:open_context}
expect:
  distinct_devices: true
"""
# Ray's ids stay right, and no mask is narrowed: only use can show this collision.
COLLIDING = GOOD + 'env: {RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES: "1"}\n'


def verdicts(judged):
    return {check.name: check.verdict for check in judged.result.checks}


def remedies(judged):
    return " ".join(finding.remedy for check in judged.result.checks for finding in check.findings)


@pytest.mark.parametrize(
    "quirks",
    [
        {"thread_ids": True},
        {"zero_rows": True},
        {"duplicate_rows": True, "compute_also_graphics": True},
        {"mps": "clients"},
        {"growing_list": 3, "no_v3_queries": True},
    ],
    ids="+".join,
)
def test_a_good_run_passes_on_nvmls_word(run_yaml, install_machine, quirks):
    install_machine(**quirks)
    judged = run_yaml(GOOD + "  max_memory: 301MiB\n", gpus="real")
    assert judged.result.verdict == "pass", judged.result.message
    evidence = files.load(judged.evidence)
    workers = {work.process: work.assigned for work in evidence.assignments if work.reserved}
    seen = [(each.process, (each.device,), each.source) for each in evidence.contexts if each.process in workers]
    assert sorted(seen) == sorted((process, assigned, "nvml") for process, assigned in workers.items())


@pytest.mark.parametrize("quirks", [{"host_pids": True}, {"mps": "server"}], ids="+".join)
def test_where_pids_do_not_match_libcuda_decides_and_the_result_says_so(run_yaml, install_machine, quirks):
    install_machine(**quirks)
    judged = run_yaml(GOOD, gpus="real")
    assert judged.result.verdict == "pass", judged.result.message
    assert "libcuda" in " ".join(judged.result.notes)


def test_libcuda_also_shows_a_collision_behind_host_pids(run_yaml, install_machine):
    install_machine(host_pids=True)
    assert verdicts(run_yaml(COLLIDING, gpus="real"))["distinct_devices"] == "fail"


def test_host_pids_without_libcuda_are_inconclusive(run_yaml, install_machine):
    install_machine(host_pids=True, opaque_libcuda=True)
    judged = run_yaml(GOOD, gpus="real")
    assert (judged.result.verdict, judged.result.exit_status) == ("inconclusive", 3)
    assert "--pid=host" in remedies(judged)


def test_a_good_run_with_nvml_unreadable_and_no_other_evidence_is_inconclusive(run_yaml, install_machine):
    install_machine(process_query_unsupported=True, opaque_libcuda=True)
    judged = run_yaml(GOOD, gpus="real")
    assert judged.result.verdict == verdicts(judged)["distinct_devices"] == "inconclusive"
    assert files.load(judged.evidence).contexts == ()


def test_empty_rows_without_libcuda_are_inconclusive(run_yaml, install_machine):
    install_machine(zero_rows=True, opaque_libcuda=True)
    assert run_yaml(GOOD, gpus="real").result.verdict == "inconclusive"


def test_without_memory_figures_placement_is_proven_and_memory_is_not(run_yaml, install_machine):
    install_machine(no_memory_figure=True)
    got = verdicts(run_yaml(GOOD + "  memory_within_share: true\n", gpus="real"))
    assert (got["distinct_devices"], got["memory_within_share"]) == ("pass", "inconclusive")


@pytest.mark.parametrize("is_old", [False, True], ids=["from 570", "before 570"])
def test_mig_instances_of_one_card_are_distinct_devices(run_yaml, install_machine, is_old):
    split = Card("NVIDIA A100-SXM4-40GB", 40 * GIB, 200 * MIB, mig=(20 * GIB, 20 * GIB))
    install_machine([split], one_mig_instance=is_old)
    judged = run_yaml(GOOD, gpus="real")
    assert judged.result.verdict == "pass", judged.result.message
    assert len({row.uuid for row in judged.result.placements if row.uuid.startswith("MIG-")}) == 2


@pytest.mark.parametrize(("quirk", "words"), [("no_permission", "may not query"), ("lost", "fallen off the bus")])
def test_a_card_that_cannot_be_opened_is_never_green(run_yaml, install_machine, quirk, words):
    install_machine(**{quirk: (1,)})
    result = run_yaml(GOOD, gpus="auto").result
    assert (result.verdict, result.exit_status) == ("error", 4)
    assert words in result.message


@pytest.mark.parametrize("mode", ["auto", "real"])
def test_a_mismatch_of_driver_and_library_is_an_error(run_yaml, install_machine, mode):
    install_machine(driver_mismatch=True)
    result = run_yaml(GOOD, gpus=mode).result
    assert (result.verdict, result.exit_status) == ("error", 4)
    assert "differ in version" in result.message


def test_a_display_and_an_earlier_tenant_are_reported_and_not_blamed(run_yaml, install_machine, tmp_path):
    install_machine(graphics_pids=(os.getpid(),))
    code = "import light_work; light_work.open_context(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as tenant:
        tenant.stdout.readline()
        result = run_yaml(GOOD, gpus="real").result
        assert tenant.poll() is None
        tenant.communicate(b"\n")
    assert result.verdict == "pass", result.message
    assert str(tenant.pid) in " ".join(result.notes)
    assert str(os.getpid()) in " ".join(result.notes)


def test_a_job_that_a_cgroup_gives_two_of_four_cards_passes(run_yaml, install_machine):
    install_machine([Card.like("T4")] * 4, no_permission=(1, 2))
    judged = run_yaml(GOOD, gpus="real")
    assert judged.result.verdict == "pass", judged.result.message
    assert [device.index for device in files.load(judged.evidence).devices] == [0, 3]


def test_the_second_fraction_of_an_exclusive_card_fails(run_yaml, install_machine):
    install_machine(exclusive_process=(1,))
    halves = "gpus: 1\nactors:\n  half: {num_gpus: 0.5, count: 2, run: hold_gpu, pin: {index: 1}}"
    evidence = files.load(run_yaml(halves, gpus="real").evidence)
    assert [(it.exclusive_process, it.offered) for it in evidence.devices] == [(False, False), (True, True)]
    [error] = [holder.error for holder in evidence.holders if holder.error]
    assert "busy or unavailable" in error


def test_code_that_the_simulator_cannot_serve_is_not_blamed(run_yaml):
    judged = run_yaml("gpus: 1\nactors:\n  native: {num_gpus: 1, run: light_work.py:look_natively}", gpus="simulated")
    assert judged.result.verdict == verdicts(judged)["reserved_gpus_used"] == "inconclusive"
    [gap] = files.load(judged.evidence).gaps
    assert (gap.kind, "looked for a GPU" in gap.reason) == ("unmodelled", True)
