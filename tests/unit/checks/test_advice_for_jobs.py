"""The set of requests for a whole job, and the time that is predicted for it."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_checks.evidence.model import Ask
from placement_checks.evidence.usage import Queued
from placement_checks.fitting.model import Demand, PlannedNode
from placement_checks.fitting.planner import plan
from placement_checks.units import GIB
from tests.unit.records import card, two_trials
from tests.unit.sweeps import Sweep, light_sweep


def outcome(sweep, **changes):
    """The shares, how many of the last kind run at once, and the predicted seconds."""
    result = sweep.advised(**changes)
    return [role.share for role in result.advice], result.advice[-1].at_once, result.job_advice.predicted


def why_not(sweep, **changes):
    result = sweep.advised(**changes)
    assert not result.job_advice.has_changes
    assert all(role.share in (None, role.reserved) and not role.setting for role in result.advice)
    return result.job_advice.message


def test_light_trials_share_their_cards():
    advice = light_sweep().advised().job_advice
    assert advice.message == (
        'Write "gpu": 0.25 in tune.with_resources for each trial of train (now 1; 500 MiB, 25% busy).'
        " Then 8 trials would run at once, not 2, and the 16 trials would take about 40 s, not 160 s."
    )
    [request] = advice.requests
    assert (request.bundles, request.at_once, request.ran_at_once) == (({"CPU": 1, "GPU": 0.25},), 8, 2)
    assert (advice.recorded, advice.predicted, advice.caveats) == (160, 40, ())


@pytest.mark.parametrize(("percent", "reason"), [(55, "too busy"), (100, "too busy"), (None, "is not known")])
def test_a_card_that_is_or_may_be_busy_is_not_shared(percent, reason):
    sweep = Sweep()
    sweep.turns(16, [(20, percent)])
    assert reason in why_not(sweep)


def test_the_busiest_config_decides():
    sweep = Sweep()
    sweep.turns(8, [(20, 10)], on=[0])
    sweep.turns(8, [(20, 45)], on=[1])
    assert outcome(sweep)[0] == [0.5]


def test_so_it_does_in_a_large_grid():
    sweep = Sweep(1)
    for number in range(1000):
        sweep.turns(1, [(20, 100 if number % 2 else 5)], start=1 + 20 * number)
    sweep.queued.append(Queued(start=1, end=19_981, short_of=("GPU",)))
    assert "too busy" in why_not(sweep)


def test_a_few_trials_of_unknown_utilisation_may_be_the_busiest():
    sweep = Sweep()
    sweep.turns(14, [(20, 10)])
    sweep.turns(2, [(20, None)], start=141)
    assert "is not known" in why_not(sweep)


def test_a_slow_start_does_not_make_a_busy_card_look_free():
    sweep = Sweep(1)
    for start in range(1, 81, 20):
        sweep.busy(sweep.trial(f"t{start}", [0], uses=[], start=start, end=start + 20), 0, start + 15, [(5, 100)])
    sweep.queued.append(Queued(start=1, end=61, short_of=("GPU",)))
    assert "too busy" in why_not(sweep)


def test_bursts_that_coincide_slow_each_other_down():
    sweep = Sweep(1)
    sweep.turns(4, [(5, 100), (15, 0)])
    assert outcome(sweep) == ([0.25], 4, 4 * 5 + 15)


def test_the_largest_share_that_gets_nearly_all_of_the_gain():
    sweep = Sweep(cpus=1000)
    sweep.turns(200, [(20, 0)])
    assert outcome(sweep)[0] == [0.125]


def test_no_smaller_share_than_gets_all_trials_running():
    sweep = Sweep()
    sweep.turns(4, [(20, 5)])
    assert outcome(sweep) == ([0.5], 4, 20)


def test_an_awkward_fraction_is_rounded_down():
    sweep = Sweep()
    sweep.turns(8, [(20, 50)], reserved=0.6)
    assert outcome(sweep) == ([0.5], 4, 40)


def test_memory_limits_the_share():
    sweep = Sweep()
    sweep.turns(12, [(20, 5)], mib=4000)
    assert outcome(sweep) == ([0.3333], 6, 40)
    assert '"gpu": 1/3' in sweep.advised().job_advice.message


def test_cpus_cap_the_gain_and_are_named():
    sweep = light_sweep(cpus=7)
    sweep.claim({"CPU": 3}, role="Logger")
    assert outcome(sweep) == ([0.5], 4, 80)
    assert "(limited by CPUs)" in sweep.advised().job_advice.message


def test_room_is_left_for_the_tasks_that_trials_run_outside_their_bundles():
    sweep = Sweep(cpus=8)
    for work in sweep.turns(16):
        sweep.child(work, kind="task", role="read", start=work.start, end=work.end)
    assert outcome(sweep) == ([0.5], 4, 80)


@pytest.mark.parametrize("uses_gpu", [True, False])
def test_nothing_is_advised_under_which_ray_would_fill_that_room_with_trials(uses_gpu):
    sweep = Sweep(cpus=12)  # at half a GPU or less, four trials would take every CPU, and wait for their tasks
    for work in sweep.turns(16, holder={"bundles": ({"CPU": 3, "GPU": 1},)}):
        sweep.child(work, kind="task", role="read", start=work.start, end=work.end)
    if not uses_gpu:
        sweep.contexts, sweep.traces = [], []
    why_not(sweep)


def test_nothing_is_gained_where_cpus_are_the_limit():
    assert "waits for its CPUs" in why_not(light_sweep(cpus=2))


def test_nor_where_something_unseen_held_the_cpus():
    sweep = light_sweep()
    sweep.queued = [replace(span, short_of=("CPU", "GPU")) for span in sweep.queued]
    why_not(sweep)


def test_cpus_that_are_not_known_are_said_to_be():
    assert light_sweep().advised(books=()).job_advice.caveats == ("That is if CPUs allow.",)


@pytest.mark.parametrize(("document", "has_books", "at_once"), [({}, True, 8), ({}, False, 8), ({"cpus": 4}, False, 4)])
def test_a_scenario_has_the_cpus_that_it_names_or_else_as_many_as_it_needs(document, has_books, at_once):
    sweep = light_sweep(cpus=4)
    evidence = sweep.evidence()
    scenario = replace(evidence.scenario, document={"tune": {}} | document)
    advice = sweep.advised(scenario=scenario, private_ray=True, books=evidence.books if has_books else ()).job_advice
    assert (advice.requests[0].at_once, advice.caveats) == (at_once, ())


def test_a_cluster_whose_nodes_all_drain_gets_no_advice():
    sweep = Sweep()
    sweep.trial("free", start=0, end=1, holder={"bundles": ({"CPU": 0},)})
    sweep.turns(4, on=[0])
    sweep.turns(4, on=[1], reserved=0.5, name="half")
    [books] = sweep.evidence().books
    why_not(sweep, books=(replace(books, nodes=(replace(books.nodes[0], is_draining=True),)),))


def test_max_concurrent_trials_caps_the_gain():
    sweep = Sweep()
    sweep.turns(16, holder={"max_concurrent": 4})
    assert outcome(sweep) == ([0.5], 4, 80)
    assert "(limited by max_concurrent_trials)" in sweep.advised().job_advice.message


def test_a_limit_that_was_not_told_is_read_from_the_queue():
    sweep = light_sweep()
    for state in ("holding", "holding", "queued", "queued"):
        sweep.claim({"CPU": 1, "GPU": 1}, kind="trial", state=state, age=9)
    [books] = sweep.evidence().books
    readings = replace(books, at=10, until=10, is_last=False), replace(books, claims=())
    assert outcome(sweep, books=readings) == ([0.5], 4, 80)


def test_trials_that_never_waited_gain_nothing():
    sweep = Sweep()
    sweep.turns(16, waits=False)
    assert "No work is known to have waited" in why_not(sweep)
    assert not two_trials().judged().job_advice.has_changes


def test_a_run_that_its_requests_do_not_explain_gets_no_advice():
    sweep = Sweep(4)
    sweep.turns(16, on=[0, 1])  # something else had a request in the queue
    why_not(sweep)


def test_the_pause_between_two_sweeps_stays():
    sweep = Sweep()
    sweep.turns(8)
    sweep.turns(8, start=111, name="tune_more")
    assert outcome(sweep) == ([0.25, 0.25], 8, 20 + 30 + 20)


def test_the_time_of_a_hand_over_stays():
    sweep = Sweep(1)
    for start in range(1, 97, 12):
        sweep.busy(sweep.trial(f"t{start}", [0], uses=[], start=start, end=start + 10), 0, start, [(10, 50)])
    sweep.queued.append(Queued(start=1, end=83, short_of=("GPU",)))
    assert outcome(sweep) == ([0.5], 2, 4 * 10 + 3 * 2)


@pytest.mark.parametrize(("cores", "seconds"), [(None, 20), (4, 20), (1, 4 * 3 + 17)])
def test_launches_that_outnumber_the_machines_cores_slow_each_other_down(cores, seconds):
    sweep = Sweep(1)
    for start in range(1, 81, 20):
        sweep.busy(sweep.trial(f"t{start}", [0], uses=[], start=start, end=start + 20), 0, start + 3, [(17, 10)])
    sweep.queued.append(Queued(start=1, end=61, short_of=("GPU",)))
    assert outcome(sweep, cores=cores, private_ray=True) == ([0.25], 4, seconds)


def test_an_idle_actor_of_the_job_makes_room():
    sweep = Sweep()
    sweep.stays("Scorer", 0, 5)
    sweep.turns(7, on=[1])
    assert outcome(sweep) == ([0.25, 0.25], 7, 20)


def test_a_busy_actor_of_the_job_keeps_its_card():
    sweep = Sweep()
    sweep.stays("Scorer", 0, 90)
    sweep.turns(8, on=[1])
    assert outcome(sweep) == ([1, 0.25], 4, 40)


@pytest.mark.parametrize("percent", [90, None])
def test_nothing_is_put_beside_an_actor_that_is_busier_than_its_share(percent):
    sweep = Sweep()
    sweep.stays("Scorer", 0, percent, reserved=0.5)
    sweep.turns(8, on=[1])
    assert "beside work" in why_not(sweep)


@pytest.mark.parametrize("names", [("Scorer-0", "Scorer-1"), ("Scorer", "Ranker")])
def test_nor_beside_two_that_keep_a_card_busy_together(names):
    sweep = Sweep()
    for name in names:
        sweep.stays(name, 0, 45, reserved=0.25)
    sweep.turns(16, [(20, 15)], on=[1])
    assert "beside work" in why_not(sweep)


def test_another_jobs_card_is_not_counted_on():
    sweep = Sweep()
    other = sweep.process("other", origin="other_job")
    sweep.busy(other, 0, 0, [(200, 100)])
    sweep.claim({"GPU": 1}, job="other", node="node", pid=sweep.processes[other].pid)
    sweep.turns(8, on=[1])
    assert outcome(sweep) == ([0.25], 4, 40)


@pytest.mark.parametrize(("mib", "percent", "share"), [(20, 0, 0.25), (11_000, 0, 0.5), (20, 50, 0.5), (20, None, 1)])
def test_a_stranger_takes_its_memory_and_its_time_off_the_card(mib, percent, share):
    sweep = Sweep()
    sweep.turns(16, mib=2000)
    sweep.busy(sweep.process("miner", origin="before"), 1, 0, [(200, percent)], mib)
    [role] = sweep.advised().advice
    assert (role.share, any("Other tenants hold part of GPU 1" in it for it in role.caveats)) == (share, share > 0.25)


def test_two_roles_are_advised_together():
    sweep = Sweep()
    for work in sweep.turns(8, reserved=0.6):
        helper = sweep.child(work, work.slots, uses=[], role="Helper", reserved=0.3, start=work.start, end=work.end)
        sweep.busy(helper, work.slots[0], work.start, [(20, 20)])
    bundles = ({"CPU": 1, "GPU": 0.6}, {"GPU": 0.3})
    sweep.holders = [replace(holder, bundles=bundles) for holder in sweep.holders]
    result = sweep.advised()
    assert outcome(sweep) == ([0.25, 0.25], 4, 40)
    assert result.job_advice.requests[0].bundles == ({"CPU": 1, "GPU": 0.25}, {"GPU": 0.25})
    assert result.advice[1].setting == '"GPU": 0.25 in bundle 1 and num_gpus=0.25'


@pytest.mark.parametrize("role", ["train worker", "learner", "Shard"])
def test_workers_that_may_be_ranks_keep_a_card_each(role):
    sweep = Sweep()
    for start in range(1, 81, 20):
        trial = sweep.trial(f"t{start}", start=start, end=start + 20, holder={})
        for index in (0, 1):
            rank = sweep.child(trial, [index], uses=[], role=role, start=start, end=start + 20)
            sweep.busy(rank, index, start, [(20, 10)])
    sweep.holders = [replace(holder, bundles=({"CPU": 1}, {"GPU": 1}, {"GPU": 1})) for holder in sweep.holders]
    sweep.queued.append(Queued(start=1, end=61, short_of=("GPU",)))
    assert "NCCL" in why_not(sweep)


@pytest.mark.parametrize(("percent", "share"), [(0, 1), (20, 0.5)])
def test_actors_that_idle_until_their_like_are_up_may_be_ranks(percent, share):
    sweep = Sweep()
    for index in (0, 1):
        rank = sweep.actor(f"Rank-{index}", [index], uses=[], end=60, holder={"status": "running"})
        sweep.busy(rank, index, 1, [(59, percent)])
        sweep.claim({"CPU": 1, "GPU": 1}, role="Rank", state="queued", age=50)
    assert outcome(sweep, outcome="ongoing")[0] == [share]


def test_a_card_in_exclusive_process_mode_is_not_divided():
    assert "exclusive-process" in why_not(light_sweep(cards=[card(0), card(1, exclusive_process=True)]))


def test_on_mixed_cards_the_share_holds_on_the_smallest():
    sweep = Sweep([card(0), card(1, memory=4 * GIB)])
    sweep.turns(16, mib=1500)
    assert outcome(sweep)[0] == [0.5]


def test_a_lender_keeps_its_card_and_its_borrower_asks_for_none():
    sweep = Sweep(1, borrows={"Rollout": "Rank"})
    sweep.actor("Rank", [0], uses=[])
    sweep.actor("Rollout", uses=[0])
    why_not(sweep)
    assert [role.share for role in sweep.advised().advice] == [1, 0]


def test_misplaced_work_is_not_multiplied():
    sweep = Sweep()
    sweep.use(sweep.turns(16)[0], 1)
    assert "a card that it was not given" in why_not(sweep)


def test_tasks_are_told_their_own_option():
    sweep = Sweep()
    sweep.turns(16, kind="task", name="embed")
    advice = sweep.advised().job_advice
    assert advice.message.startswith("Write num_gpus=0.25 for each task embed")
    assert advice.caveats == (
        "Not if they are NCCL ranks of one group, which need a card each.",
        "That is if the job asks for so many at a time.",
    )


def test_a_watched_algorithm_of_rllib_is_told_its_key_and_not_its_bundle():
    sweep = Sweep()
    sweep.turns(16, name="PPO", holder={"bundles": ({"CPU": 1, "GPU": 1}, {"CPU": 1}, {"CPU": 1})})
    assert sweep.advised().advice[0].setting == "num_gpus_per_learner=0.25"


def test_no_more_run_at_once_than_a_batch_has():
    sweep = Sweep(1)
    for start in (1, 71):
        sweep.turns(3, start=start, kind="task", name="embed")
    assert outcome(sweep) == ([0.3333], 3, 20 + 10 + 20)


def test_work_that_still_waits_gets_a_share_but_no_time():
    sweep = Sweep()
    sweep.turns(2, holder={"status": "running"})
    for _ in range(6):
        sweep.claim({"CPU": 1, "GPU": 1}, kind="group", state="queued", age=5)
    assert outcome(sweep, outcome="ongoing") == ([0.25], 8, None)


def test_trials_that_have_yet_to_do_anything_are_not_taken_to_be_light():
    sweep = Sweep()
    sweep.turns(2, [(5, 0)], holder={"status": "running"})
    sweep.claim({"CPU": 1, "GPU": 1}, kind="group", state="queued", age=5, count=6)
    assert "is not known" in why_not(sweep, outcome="ongoing")


def test_from_outside_a_trial_that_is_not_up_yet_counts_with_its_like():
    sweep = Sweep()
    sweep.turns(1, holder={"status": "running"})
    sweep.trial("trainable_baa57", [1], uses=[], start=20, end=21, holder={"status": "running"})
    [request] = sweep.advised(view="outside", shows=()).job_advice.requests
    assert (request.name, request.ran_at_once) == ("train", 2)


def test_a_gpu_that_is_never_used_is_given_up():
    sweep = Sweep()
    for start in range(1, 81, 20):
        for index in (0, 1):
            sweep.trial(f"t{start}{index}", [index], uses=[], start=start, end=start + 20)
    sweep.queued.append(Queued(start=1, end=61, short_of=("GPU",)))
    assert outcome(sweep) == ([0], 8, 20)
    assert "meant to use the GPU" in sweep.advised().job_advice.caveats[0]
    sweep.gap(3, 4)
    assert "unseen" in why_not(sweep)


def test_nor_is_it_if_another_process_used_the_card():
    sweep = Sweep(1)
    sweep.actor("Placeholder", [0], uses=[])
    sweep.actor("Engine", uses=[0])
    why_not(sweep)


@pytest.mark.parametrize(("percent", "share"), [(90, 1), (None, 1), (0, 0)])
def test_nor_if_a_server_outside_ray_worked_on_it_meanwhile(percent, share):
    sweep = Sweep(1)
    sweep.trial("client", [0], uses=[])
    sweep.busy(sweep.process("server", origin="before"), 0, 0, [(10, percent)])
    assert outcome(sweep)[0] == [share]


@pytest.mark.parametrize(("used", "share"), [([0], 1), ([0, 1], 2), ([2], 3), ([0, 3], 4)])
def test_a_trial_keeps_the_cards_up_to_the_last_that_it_uses(used, share):
    sweep = Sweep(4)
    sweep.trial("a", [0, 1, 2, 3], uses=used)
    assert outcome(sweep)[0] == [share]


def test_a_bundle_in_which_nothing_ran_is_emptied():
    sweep = Sweep()
    sweep.trial("a", [0], holder={"bundles": ({"CPU": 1, "GPU": 1}, {"CPU": 1, "GPU": 1})})
    result = sweep.advised()
    assert result.job_advice.requests[0].bundles == ({"CPU": 1, "GPU": 1}, {"CPU": 1})
    assert result.advice[1].setting == '"GPU": 0 in bundle 1'


def test_such_a_bundle_is_left_out_if_it_has_nothing_else():
    sweep = Sweep()
    sweep.trial("a", [0], holder={"bundles": ({"CPU": 1, "GPU": 1}, {"GPU": 1})})
    advice = sweep.advised().job_advice
    assert advice.requests[0].bundles == ({"CPU": 1, "GPU": 1},)
    assert advice.message == "Write the request without bundle 1 for each trial (now 1, never used)."


def test_an_empty_bundle_does_not_cost_the_learner_its_gpu():
    sweep = Sweep()
    asks = (Ask(key="num_gpus_per_learner", gpus=1),)
    sweep.trial("PPO_abcde_00000", [0], holder={"bundles": ({"CPU": 1, "GPU": 1},) * 2, "asks": asks})
    assert [role.setting for role in sweep.advised().advice] == [None, '"GPU": 0 in bundle 1']


def test_a_share_that_is_too_small_for_its_memory_is_raised_although_time_is_lost():
    sweep = Sweep(1)
    sweep.turns(4, on=[0] * 4, reserved=0.25, mib=5000)
    assert outcome(sweep) == ([0.5], 2, 40)
    assert "too little for its 5000 MiB" in sweep.advised().job_advice.message


def test_it_is_not_raised_if_the_job_would_then_hang():
    sweep = Sweep(1)
    for number in range(3):
        sweep.actor(f"model-{number}", [0], reserved=0.25, mib=5000)
    why_not(sweep)
    assert "would not fit" in sweep.advised().advice[0].caveats[0]


def test_of_very_many_kinds_only_some_are_raised_and_the_rest_are_warned():
    sweep = Sweep(8)
    for number in range(40):
        sweep.actor(f"model{number}", [number % 8], reserved=0.01)
    roles = sweep.advised().advice
    assert sum(role.share > role.reserved for role in roles) == 24
    assert roles[-1].caveats == ("It takes more memory than its share.",)


@pytest.mark.parametrize(("cards", "trials"), [(2, 3000), (128, 6000)])
def test_a_part_of_a_large_sweep_stands_for_all(cards, trials):
    sweep = Sweep(cards, cpus=10_000)
    sweep.turns(trials, [(20, 50)], first=None)
    shares, at_once, predicted = outcome(sweep)
    assert (shares, at_once) == ([0.5], 2 * cards)
    assert predicted == pytest.approx(20 * trials / (2 * cards), rel=0.1)


def test_a_long_trial_after_that_part_takes_as_long_as_it_did():
    sweep = Sweep(1)
    sweep.turns(900, [(2, 50)])
    sweep.turns(1, [(5000, 50)], start=1801)
    assert outcome(sweep) == ([0.5], 2, 900 + 5000)


def test_no_time_is_given_for_a_kind_of_which_that_part_has_none():
    sweep = Sweep(1)
    sweep.turns(900, [(2, 50)])
    sweep.turns(50, [(100, 100)], start=1801, name="final")
    assert outcome(sweep) == ([0.5, 1], 1, None)


@settings(max_examples=60, deadline=None)
@given(
    cards=st.integers(1, 4),
    cpus=st.integers(5, 40),
    trials=st.integers(1, 30),
    percent=st.integers(0, 20).map(lambda step: 5 * step),
    mib=st.integers(300, 15_000),
)
def test_the_advice_fits_and_its_time_is_that_of_its_rounds(cards, cpus, trials, percent, mib):
    sweep = Sweep(cards, cpus)
    sweep.turns(trials, [(20, percent)], mib=mib)
    result = sweep.advised()
    [role], advice = result.advice, result.job_advice
    on_a_card = int(1.0001 / role.share)
    assert role.at_once == advice.requests[0].at_once == min(cards * on_a_card, cpus, trials)
    assert advice.has_changes == (role.share < 1)
    if advice.has_changes:
        assert on_a_card * percent <= 100
        assert on_a_card * mib * 1.2 <= 16 * 1024
        assert advice.predicted == pytest.approx(20 * math.ceil(trials / role.at_once), abs=0.1)
        assert advice.predicted <= 0.87 * advice.recorded


_KINDS = st.fixed_dictionaries(
    {
        "count": st.integers(1, 9),
        "steps": st.lists(
            st.tuples(st.integers(1, 9), st.sampled_from([0, 10, 40, 100, None])), min_size=1, max_size=3
        ),
        "start": st.sampled_from([1, 5, 300]),
        "mib": st.sampled_from([300, 3000, 7000]),
        "reserved": st.sampled_from([0.5, 0.6, 1]),
    }
)


@settings(max_examples=100, deadline=None)
@given(kinds=st.lists(_KINDS, min_size=1, max_size=3), cpus=st.integers(4, 12), percent=st.sampled_from([0, 30, 90]))
def test_the_requests_of_kinds_that_run_together_fit_together(kinds, cpus, percent):
    sweep = Sweep(len(kinds) + 1, cpus)
    for index, kind in enumerate(kinds):
        sweep.turns(on=[index], name=f"train{index}", **kind)
    sweep.stays("Scorer", len(kinds), percent)
    result = sweep.advised()
    advice = result.job_advice
    for role in result.advice:
        if role.share < role.reserved:
            assert role.share >= role.utilisation / 100 - 0.01
            assert role.share * role.card >= role.peak * 1.2
    if advice.has_changes:
        assert advice.predicted < advice.recorded
        together = [request for kind, request in zip(kinds, advice.requests, strict=False) if kind["start"] == 1]
        demands = [Demand(it.name, it.bundles, it.at_once) for it in (*together, advice.requests[-1])]
        assert not plan(demands, [PlannedNode(len(kinds) + 1, {"CPU": cpus})], all_at_once=True).obstacles
