import pytest

from placement_checks.scenario import ScenarioError, from_mapping

POOL = "gpus: 4\nplacement_groups: {pool: {bundles: [{GPU: 1}, {gpu: 1, CPU: 0}]}}\n"
ACTORS = "actors: {rank: {num_gpus: 0.4, count: 2, group: pool, bundle: each}, solo: {num_gpus: 1}}\n"


def moves(scenario):
    timeline = scenario.timeline
    return [(move.verb, *move.groups, *map(timeline.label, move.actors)) for move in timeline.moves]


def test_groups_and_aims_survive_their_document(load_one):
    scenario = load_one(
        "gpus: 2\nplacement_groups: {pool: {bundles: [{gpu: 1/2}, {GPU: 1}], strategy: strict-pack}}\n"
        "actors: {a: {group: pool, bundle: 1}, b: {group: pool, bundle: Each}, c: {scheduling_strategy: spread}}\n"
        "steps: [{kill: a, wait: no}, {sleep: 0.5s}, {tasks: {num_gpus: 0.5, group: pool, bundle: 0, max_calls: 0}}]"
    )
    document = scenario.as_document()
    assert document["placement_groups"] == {"pool": {"bundles": [{"GPU": 0.5}, {"GPU": 1}], "strategy": "STRICT_PACK"}}
    assert [it.get("bundle") for it in document["actors"].values()] == [1, "each", None]
    assert [it.options() for it in scenario.actors.values()] == [{}, {}, {"scheduling_strategy": "SPREAD"}]
    assert from_mapping(document, folder=scenario.folder, name="s") == scenario


def test_what_no_step_brings_is_there_from_the_beginning(load_one):
    assert moves(load_one(POOL + ACTORS)) == [("create", "pool"), ("start", "rank[0]", "rank[1]", "solo")]


def test_steps_apply_to_those_of_a_name_that_they_can(load_one):
    steps = "steps: [{kill: 'rank[1]'}, {start: [rank, solo]}, {remove: pool}, {create: pool}, {start: 'rank[0]'}]"
    assert moves(load_one(POOL + ACTORS + steps)) == [
        ("create", "pool"),
        ("start", "rank[1]"),
        ("kill", "rank[1]"),
        ("start", "rank[0]", "rank[1]", "solo"),
        ("remove", "pool", "rank[0]", "rank[1]"),
        ("create", "pool"),
        ("start", "rank[0]"),
    ]


def test_each_goes_round_the_bundles(load_one):
    scenario = load_one(POOL + ACTORS)
    assert [scenario.actors["rank"].index_of(number, scenario.placement_groups) for number in range(3)] == [0, 1, 0]


def test_the_code_of_tasks_is_known_to_reports_and_waivers(load_one):
    steps = "steps: [{tasks: {run: 'user.py:train'}}, {tasks: {run: hold_context}}]\n"
    scenario = load_one(POOL + ACTORS + steps + "expect: {released: {except: [hold_context]}}")
    assert scenario.targets["steps", 0, "tasks", "run"].name == "train"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POOL + "actors: {a: {group: poll}}", "3:21: actors.a.group: there is no placement group 'poll'; did you mean"),
        ("gpus: 1\nactors: {a: {group: pool}}", "define it under 'placement_groups'"),
        (POOL + "actors: {a: {group: pool, bundle: 2}}", "the last bundle of 'pool' has the index 1, got 2"),
        (POOL + "actors: {a: {group: pool, bundle: all}}", "expected the index of a bundle or 'each'"),
        (POOL + "actors: {a: {group: pool, bundle: -1}}", "must be at least 0"),
        (POOL + "actors: {a: {bundle: 0}}", "a bundle needs the name of its placement group"),
        (POOL + "actors: {a: {placement_group: pool}}", "did you mean 'group'?"),
        (POOL + "actors: {a: {group: pool, scheduling_strategy: SPREAD}}", "give either 'group' or"),
        (POOL + "actors: {a: {scheduling_strategy: PACK}}", "expected DEFAULT or SPREAD"),
        (POOL + "tune: {run: hold_gpu}", "'placement_groups' goes with 'actors'"),
        ("gpus: 1\nactors: {a: {}}\nplacement_groups: {p: {bundles: [{GPU: 0}]}}", "reserves nothing"),
        ("gpus: 1\nactors: {a: {}}\nplacement_groups: {p: {bundles: []}}", "from 1 to 1,000 bundles"),
        ("gpus: 1\nactors: {a: {}}\nplacement_groups: {p: {bundles: {GPU: 1}}}", "expected a list of bundles"),
        (POOL + ACTORS + "steps: [{kill: solo}, {kill: solo}]", "4:30: steps[1].kill: 'solo' is not running"),
        (POOL + ACTORS + "steps: [{start: solo}, {start: solo}]", "'solo' is running already"),
        (POOL + ACTORS + "steps: [{kill: sole}]", "did you mean 'solo'?"),
        (POOL + ACTORS + "steps: [{kill: 'rank[2]'}]", "the last is 'rank[1]'"),
        (POOL + ACTORS + "steps: [{kill: pool}]", "'pool' is a placement group"),
        (POOL + ACTORS + "steps: [{remove: pool}, {start: rank}]", "the placement group 'pool' does not exist"),
        (POOL + ACTORS + "steps: [{remove: pool}, {remove: pool}]", "'pool' does not exist at this step"),
        (POOL + ACTORS + "steps: [{remove: pool}, {tasks: {group: pool}}]", "'pool' does not exist at this step"),
        (POOL + ACTORS + "steps: [{create: pool}]", "a step creates 'pool', so a later one must start 'rank'"),
        (POOL + ACTORS + "steps: [{kill: solo, start: solo}]", "a step does one thing"),
        (POOL + ACTORS + "steps: [{wait: true}]", "a step needs one of create, start"),
        (POOL + ACTORS + "steps: [{restart: solo, wait: false}]", "'restart' takes no 'wait'"),
        (POOL + ACTORS + "steps: [{tasks: {run: PPO}}]", "run it under `tune`"),
        ("gpus: 1\nactors: {a: {max_restarts: 1}}\nsteps: [{restart: a}, {restart: a}]", "max_restarts of 1"),
        ("gpus: 1\nactors: {a: {num_gpus: 1, pin: {index: 0}}}\nsteps: [{kill: a}]", "cannot stand beside 'steps'"),
    ],
)
def test_what_cannot_happen_is_refused(load_one, text, cause):
    with pytest.raises(ScenarioError) as refusal:
        load_one(text)
    assert cause in str(refusal.value)
