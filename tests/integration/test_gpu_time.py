"""The account of jobs with a known timeline, from inside. Each part must be within 10% or 1 s of the truth."""

import pytest

pytestmark = pytest.mark.ray

SCRIPT = "gpus: 2\nscript: {file: workloads/timeline.py, args: [actors_and_tasks]}\n"
SWEEP = """
gpus: 3
cpus: 2
tune:
  run: workloads/timeline.py:trial
  resources_per_trial: {cpu: 1, gpu: 1}
  config: {pause: {grid_search: [3, 12, 4, 3.5]}}
"""


def accounts(run):
    return {entry.holder: entry.times for entry in run.result.gpu_time}


def assert_near(times, truth):
    """The truth about `starting` is a lower bound, since Ray loads the work's code after it has assigned the worker."""
    assert times.starting > truth.get("starting", 0) - 0.5
    wanted = {"unknown": 0} | {part: truth[part] for part in ("busy", "idle") if part in truth}
    assert {part: getattr(times, part) for part in wanted} == pytest.approx(wanted, rel=0.1, abs=1)


def tasks_of(run):
    """The two tasks' accounts and their truths, the busier one last."""
    found = sorted((times for name, times in accounts(run).items() if name.startswith("step")), key=lambda it: it.busy)
    return zip(
        found, sorted((it for it in run.notes("truth") if not it["holder"]), key=lambda it: it["busy"]), strict=True
    )


def assert_named_are_near(run):
    """No code of the job's runs as Ray assigns a worker, so it can time only the sum of empty and starting exactly."""
    truths, found = {truth["holder"]: truth for truth in run.notes("truth")}, accounts(run)
    model, pool = found["Model[0]"], found["pool"]
    assert_near(model, truths["Model[0]"])
    before_work = truths["pool"]["empty"] + truths["Model[0]"]["starting"]
    assert pool.empty + model.starting == pytest.approx(before_work, rel=0.1, abs=1)
    assert pool.reserved == pool.empty > 3 - 0.5  # the script's two sleeps


@pytest.mark.parametrize(
    "quirk",
    [
        pytest.param("", marks=pytest.mark.compat, id="plain"),
        *(
            pytest.param(it, marks=pytest.mark.slow)
            for it in ("thread_ids", "slow_utilisation", "one_process_a_sample")
        ),
    ],
)
def test_actors_tasks_and_a_group(observe, quirk):
    run = observe(f"{SCRIPT}quirks: [{quirk}]\nexpect: {{max_idle: 1h, min_busy: 60%}}")
    assert_named_are_near(run)
    for times, truth in tasks_of(run):
        assert_near(times, truth)
    assert accounts(run)["Model[0]"].utilisation == pytest.approx(50, abs=20)
    assert [check.name for check in run.result.checks if check.verdict not in ("pass", "not_applicable")] == [
        "min_busy"
    ]
    assert ("Model[0]",) in [finding.holders for finding in run.findings("min_busy")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "quirk", ["host_pids", "mps: clients", "mps: server", "process_utilisation_unsupported", "no_process_samples"]
)
def test_without_rows_only_a_holder_with_a_card_to_itself_is_known(observe, quirk):
    run = observe(f"{SCRIPT}quirks: {{{quirk if ':' in quirk else quirk + ': true'}}}\nexpect: {{max_idle: 1h}}")
    assert_named_are_near(run)
    for times, truth in tasks_of(run):
        assert times.unknown > 2
        assert times.busy < truth["busy"] + 0.5
        assert times.idle < truth["idle"] + 0.5


@pytest.mark.slow
def test_under_mig_a_busy_worker_is_not_called_idle(observe):
    code = "from placement_checks.simulator import kernels\ndef work():\n    kernels.run(4)\n"
    scenario = """
        gpus: [{model: A100, mig: [10GiB]}]
        actors: {a: {run: user_code.py:work, num_gpus: 1}}
        expect: {max_idle: 1h, min_busy: 1%}
    """
    run = observe(scenario, code)
    (times,) = accounts(run).values()
    assert (times.busy, times.idle, times.unknown) == (0, pytest.approx(0, abs=0.5), pytest.approx(4, abs=1))
    run.assert_only("inconclusive", max_idle="utilisation_unknown", min_busy="utilisation_unknown")


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [False, True])
def test_a_sweep_that_its_cpus_limit(observe, reuse):
    run = observe(f"{SWEEP}  reuse_actors: {reuse}\n")
    truths = run.notes("truth")
    assert len(truths) == 4
    for truth in truths:
        times = accounts(run)[truth["holder"]]
        # A trial's own code cannot time the imports before it, and a reused actor's context is open from the start.
        assert_near(times, {"busy": truth["busy"]})
        assert times.idle == pytest.approx(truth["idle"], abs=1 + reuse * 2.5)
        assert times.idle + times.starting > truth["idle"] + truth["starting"] - 1
    account = run.result.account
    assert (account.limited_by, account.by_config[0].name) == ("CPU", "pause=12")
    assert account.waited_beside_idle > 10
