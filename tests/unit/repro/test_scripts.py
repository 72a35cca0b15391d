"""What a repro.py holds and decides, against `judge` on literal records. No Ray starts."""

import ast
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from placement_checks.evidence.model import Ask, Obstacle, Outcome
from placement_checks.repro import folder, replay, script
from placement_checks.repro.faults import FailedCheck, fault_of
from placement_checks.workloads import workload_of
from placement_checks.workloads.sketch import Question
from tests.unit.records import Run, card, overwritten_mask, reading, two_trials
from tests.unit.repro.conftest import TUNE

OWN_CODE = {**TUNE, "run": "train.py:train"}


def double_booked():
    run = Run()
    run.trial("a", [0])
    run.trial("b", [0])
    return run


def idle():
    run = Run()
    run.trial("a", [0], uses=[])
    return run


def ignored_key(booked=0):
    run = Run()
    ask = Ask(key="num_gpus", gpus=1, fate="ignored", instead="num_gpus_per_learner")
    run.trial("a", range(booked), holder={"asks": (ask,)})
    return run


@pytest.fixture(autouse=True)
def train(tmp_path):
    (file := tmp_path / "train.py").write_text("import torch\n\ndef train(config): ...\n")
    return file


@pytest.fixture
def decides(case):
    """Gives the status of the script for one failed run, as a function of what it sees in another."""

    def build(run, check, **document):
        failed = case(run, **document)
        fault = fault_of(FailedCheck(failed.scenario, failed.evidence, run.check(check), {"torch"}))
        code = compile(fault.verdict, "verdict", "exec")

        def status(seen, **tables):
            exec(code, names := {"seen": seen, **tables, "print": lambda *_: None})
            return 1 if names["fault"] else 0 if names["sure"] else 3

        return status

    return build


def run_of(workers):
    run = Run(cards=3)
    for number, (share, assigned, used) in enumerate(workers):
        run.trial(f"t{number}", [assigned], reserved=share, uses=used)
    return run


def crowds():
    """Lists of workers, each as its share, its card, and the cards that it used."""
    draw = random.Random(0)
    for _ in range(80):
        shares = draw.choices([1, 1, 0.6, 0.5, 0.25], k=draw.randint(1, 3))
        cards = draw.choices(range(3), k=len(shares))
        yield [
            (it, own, draw.choice([[own], [own], [], [draw.randrange(3)]]))
            for it, own in zip(shares, cards, strict=True)
        ]


def test_each_short_verdict_agrees_with_judge(decides):
    assigned = decides(double_booked(), "within_capacity")
    used = decides(overwritten_mask(), "distinct_devices")
    stray = decides(overwritten_mask(), "uses_assigned_device")
    unused = decides(idle(), "reserved_gpus_used", tune=OWN_CODE)

    for workers in crowds():
        verdicts = {check.name: check.verdict for check in run_of(workers).judged().checks}
        numbered = dict(enumerate(workers))
        for check, status in {
            "within_capacity": assigned({n: (share, [own]) for n, (share, own, _) in numbered.items()}),
            "uses_assigned_device": stray({n: ([own], on) for n, (_, own, on) in numbered.items()}),
            "reserved_gpus_used": unused({n: (1, len(on)) for n, (_, _, on) in numbered.items()}),
        }.items():
            assert (status == 1) == (verdicts[check] == "fail")
            assert status != 0 or verdicts[check] == "pass"
        # It sees only use, so it is held against the workers that were assigned what they used.
        status = used({n: (share, on) for n, (share, _, on) in numbered.items()})
        as_used = run_of([(share, on[0], on) for share, _, on in workers if on])
        assert (status == 1) == bool(as_used.judged().failed)
        assert status != 0 or all(on for _, _, on in workers)


def in_bundles(sizes, workers):
    """Each worker is the index of its bundle, and its card."""
    run = Run(cards=3)
    run.group("pool", *sizes)
    for number, (bundle, own) in enumerate(workers):
        run.actor(f"a{number}", [own], reserved=0.1, group="pool", bundle=bundle)
    return run


def test_the_verdict_on_bundles_agrees_with_judge(decides):
    status = decides(in_bundles([1, 1], [(0, 0), (1, 0)]), "bundles_honoured")
    draw, verdicts = random.Random(0), []
    for _ in range(60):
        sizes = draw.choices([0.4, 0.5, 0.6, 1, 2], k=2)
        workers = [(draw.randrange(2), draw.randrange(3)) for _ in range(draw.randint(1, 3))]
        got = status(
            {number: (0.1, [own]) for number, (_, own) in enumerate(workers)},
            aims={number: ("pool", bundle) for number, (bundle, _) in enumerate(workers)},
            groups={"pool": SimpleNamespace(bundle_specs=[{"GPU": size} for size in sizes])},
        )
        verdicts.append((got, in_bundles(sizes, workers).verdict("bundles_honoured")))
    assert set(verdicts) == {(0, "pass"), (1, "fail")}


def test_no_short_verdict_is_zero_on_missing_evidence(decides):
    assigned = decides(double_booked(), "within_capacity")
    used = decides(overwritten_mask(), "distinct_devices")
    stray = decides(overwritten_mask(), "uses_assigned_device")
    reserved = decides(ignored_key(), "request_honoured", tune={"run": "PPO"})
    unused = decides(idle(), "reserved_gpus_used", tune=OWN_CODE)

    assert [each({}) for each in (assigned, used, stray, reserved, unused)] == [3] * 5
    assert [used({"a": (1, [0]), "b": other}) for other in [(1, [1]), (1, []), (2, [1]), (1, [0])]] == [0, 3, 3, 1]
    assert used({"a": (1, [0])}) == 3
    assert [stray({"a": each}) for each in [([1], [1]), ([0], [0]), ([1], []), ([1], [0])]] == [0, 3, 3, 1]
    assert [reserved({"a": gpus}) for gpus in (1, 0)] == [0, 1]


def libraries(out):
    code = (out / "repro.py").read_text()
    assert len(code.splitlines()) <= script.MOST_LINES
    assert "ray._" not in code
    tree = ast.parse(code)
    imported = {it.name for node in ast.walk(tree) if isinstance(node, ast.Import) for it in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    return {name.partition(".")[0] for name in imported} - sys.stdlib_module_names


@pytest.mark.parametrize(
    ("run", "document", "check", "needed"),
    [
        (double_booked(), {}, None, set()),
        (overwritten_mask(), {}, None, {"torch"}),
        (overwritten_mask(), {"tune": OWN_CODE}, None, {"pynvml", "train"}),
        (overwritten_mask(), {}, "uses_assigned_device", {"pynvml", "torch"}),
        (idle(), {"tune": OWN_CODE}, None, {"torch", "train"}),
        (ignored_key(), {"tune": {"run": "PPO", "config": {f"key{n}": n for n in range(20)}}}, None, set()),
    ],
)
def test_a_script_imports_only_what_its_fault_needs(case, out, run, document, check, needed):
    assert folder.write(case(run, **document), out, check) == []
    assert libraries(out) == {"ray", *needed}
    assert max(map(len, (out / "repro.py").read_text().splitlines())) <= 120


def two_actors(*, later=False):
    run = Run()
    run.actor("a", [0], end=20)
    run.actor("b", [0])
    if later:
        run.actor("c", [1], start=10, end=20)
    return run


WHOLE = {"a": {"num_gpus": 1}, "b": {"num_gpus": 1}}


def test_a_history_is_written_in_its_order(case, out):
    actors = {"in'side": {"num_gpus": 0.5, "count": 3, "group": "pool", "bundle": "each"}, **WHOLE}
    steps = [
        {"kill": "in'side[1]", "wait": False},
        {"tasks": {"num_gpus": 0.25, "max_calls": 0}},
        {"remove": "pool"},
        {"start": ["a", "b"]},
    ]
    groups = {"pool": {"bundles": [{"GPU": 1}, {"GPU": 1}], "strategy": "SPREAD"}}
    recorded = case(two_actors(), actors=actors, placement_groups=groups, steps=steps)
    sketch = workload_of(recorded.scenario).sketch(Question.LOOK_TOGETHER, "return 0", recorded.evidence)
    assert "\n".join(sketch.statements).splitlines()[1:] == [
        'groups["pool"] = ray.util.placement_group([{"GPU": 1}] * 2, strategy="SPREAD")',
        "settle()",
        "for i in range(3):",
        '    strategy = PlacementGroupSchedulingStrategy(groups["pool"], i % 2)',
        """    workers["in'side" + f"[{i}]"] = Worker.options(num_gpus=0.5, num_cpus=0, scheduling_strategy=strategy)"""
        ".remote()",
        "settle()",
        """ray.kill(workers.pop("in'side[1]"))""",
        "task = ray.remote(num_gpus=0.25, max_calls=0, max_retries=0)(lambda _: time.sleep(0.05))",
        'tasks[f"task {len(tasks)}"] = task.remote(ray.put(len(tasks)))',
        "settle()",
        'ray.util.remove_placement_group(groups.pop("pool"))',
        "for i in [0, 2]:",
        """    workers.pop("in'side" + f"[{i}]")""",
        "settle()",
        'workers["a"] = Worker.options(num_gpus=1).remote()',
        'workers["b"] = Worker.options(num_gpus=1).remote()',
        "seen = settle()",
    ]
    assert sketch.looked_at == {"a", "b"}


def test_actors_on_several_nodes_need_nothing_but_ray(case, out):
    assert folder.write(case(two_actors(), actors=WHOLE, nodes=[{"gpus": 1}, {"gpus": 1, "cpus": 3}]), out) == []
    assert libraries(out) == {"ray"}
    assert "dict(num_cpus=3, num_gpus=1)" in (out / "repro.py").read_text()


def test_a_request_that_was_refused_is_put_to_ray_for_a_limited_time(case, out):
    refusal = Outcome(kind="refused", obstacles=(Obstacle(label="trials", kind="too_many_gpus", message="Too many."),))
    tune = {"run": "hold_gpu", "resources_per_trial": {"cpu": 4, "gpu": 3}}
    assert folder.write(case(Run(), refusal, tune=tune), out) == []
    assert libraries(out) == {"ray"}
    for part in ("num_cpus=6, num_gpus=2", '{"cpu": 4, "gpu": 3}', "time_budget_s=45"):
        assert part in (out / "repro.py").read_text()


def only_a_mask():
    run = Run()
    run.trial("a", [0])
    run.read(run.trial("b", [1]), reading(5, [0]))
    return run


def in_a_child():
    run = Run()
    run.trial("a", [0])
    run.subprocess(run.trial("b", [1]), uses=[0])
    return run


def on_two_nodes():
    run = double_booked()
    run.trial("c", [1], node="other")
    return run


def mixed_cards():
    run = overwritten_mask()
    run.devices = [card(0, cuda_index=1), card(1, cuda_index=0)]
    return run


@pytest.mark.parametrize(
    ("run", "document", "check", "reason"),
    [
        (two_trials(max_memory=2**20), {"expect": {"max_memory": "1MiB"}}, None, "judging max_memory"),
        (None, {"tune": {**TUNE, "reuse_actors": True}}, None, "the key tune.reuse_actors"),
        (None, {"tune": {**TUNE, "num_samples": 3}}, None, "take turns"),
        (None, {"tune": {**TUNE, "config": {f"key{n}": "x" * 90 for n in range(25)}}}, None, "lines of plain Ray"),
        (None, {"tune": {"run": "PPO", "num_samples": 2}}, None, "within RLlib"),
        (None, {"script": "train.py", "ray_gpus": 3, "cpus": 5}, None, "run as it is"),
        (None, {"nodes": [{"gpus": 1}, {"gpus": 1}]}, None, "cards of their own"),
        (None, {"env": {"MODE": "internal"}}, None, "leaves out something"),
        (two_actors(), {"actors": {**WHOLE, "b": {"num_gpus": 1, "pin": {"index": 0}}}}, None, "the key actors.b.pin"),
        (two_actors(), {"actors": WHOLE, "nodes": [{"gpus": 2, "host": "h"}] * 2}, None, "the key nodes.host"),
        (two_actors(), {"actors": WHOLE, "steps": [{"kill": "b"}]}, None, "over before the last step"),
        (two_actors(later=True), {"actors": {**WHOLE, "c": {}}}, None, "over before the last step"),
        (None, {"expect": {"distinct_devices": {"except": ["driver"]}}}, None, "what `expect` says"),
        (only_a_mask(), {}, None, "did not show two contexts"),
        (in_a_child(), {"tune": OWN_CODE}, None, "other processes"),
        (mixed_cards(), {}, "uses_assigned_device", "not NVML's indices"),
    ],
)
def test_what_plain_ray_cannot_show_is_left_to_judge_and_said(case, out, run, document, check, reason):
    recorded = case(run, **document)
    assert reason in folder.write(recorded, out, check)[0]
    assert reason in (out / "issue.md").read_text()
    assert "# scenario.placement.yaml\n" in (out / "issue.md").read_text()
    assert libraries(out) == {"placement_checks"}
    assert all(f"{key}:" in (out / "scenario.placement.yaml").read_text() for key in document.keys() - {"env"})


@pytest.mark.parametrize(
    "code",
    [
        "def train(config):\n    yield {}\n",
        "class train: ...\n",
        "import functools\n@functools.cache\ndef train(config): ...\n",
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\ndef train(config): ...\n",
    ],
)
def test_only_a_plain_function_is_called_by_a_script(case, out, train, code):
    train.write_text(code)
    folder.write(case(tune=OWN_CODE), out)
    assert libraries(out) == {"placement_checks"}


def test_one_node_cannot_rule_out_a_fault_of_several(case, out):
    folder.write(case(on_two_nodes(), tune={**TUNE, "num_samples": 3}), out)
    assert re.search(r'doubts=\["the run had several Ray nodes', (out / "repro.py").read_text())


def test_the_users_name_hides_none_of_the_scripts(case, out, train):
    train.write_text("def look(config): ...\n")
    folder.write(case(tune={**TUNE, "run": "train.py:look"}), out)
    assert re.search(
        r"from train import look as train_look\n.*  train_look\(config\)", (out / "repro.py").read_text(), re.S
    )


def test_no_variable_of_the_scenario_takes_ray_off_the_machine(case, out):
    folder.write(case(double_booked(), env={"RAY_USAGE_STATS_ENABLED": "1"}), out)
    (out / "ray.py").write_text(
        "import os, pathlib\n"
        "print(os.environ['RAY_USAGE_STATS_ENABLED'], os.environ['RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'])\n"
        "print(pathlib.Path.home().joinpath('ray_bootstrap_config.yaml').read_text(), flush=True)\n"
        "raise RuntimeError('no Ray here')\n"
    )
    done = subprocess.run([sys.executable, out / "repro.py"], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["0", "0", "{}"]
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "RuntimeError: no Ray here")


def crashed(error="OSError: no room"):
    run = two_trials()
    run.trial("c", [1], start=10, end=12, holder={"status": "failed", "error": error})
    return run


def unobserved():
    run = two_trials()
    run.gap()
    return run


@pytest.mark.parametrize(
    ("result", "doubts", "status"),
    [
        (overwritten_mask().judged(), [], 1),
        (overwritten_mask().judged("interrupted"), ["a value was masked"], 1),
        (two_trials().judged(), [], 0),
        (two_trials().judged(), ["a value was masked"], 3),
        (two_trials().judged("interrupted"), [], 3),
        (two_trials(distinct_devices=False).judged(), [], 3),
        (idle().judged(), [], 3),
        (crashed().judged(), [], 3),
        (unobserved().judged(), [], 3),
    ],
)
def test_a_replay_calls_the_fault_gone_only_where_its_check_passes(result, doubts, status):
    assert replay.status_of(result, "distinct_devices", doubts)[0] == status


def test_a_replay_does_not_take_another_error_for_the_recorded_one(case, out):
    folder.write(case(crashed()), out)
    assert '"completed", signs=["workload_error", "OSError"]' in (out / "repro.py").read_text()
    for run, status in [(crashed(), 1), (crashed("ImportError: no module"), 3), (two_trials(), 0)]:
        assert replay.status_of(run.judged(), "completed", signs=["workload_error", "OSError"])[0] == status
