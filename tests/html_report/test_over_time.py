"""What the timeline says of utilisation, memory, pauses and waits, before any HTML."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from placement_checks.attribution.spans import Span, peak
from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.report.html import bars, lanes, page, strips, waits
from placement_checks.report.html.axis import Axis
from placement_checks.report.html.columns import Columns
from placement_checks.units import GIB
from tests.html_report import runs
from tests.html_report.runs import trace
from tests.html_report.test_layout import chart
from tests.unit import saved
from tests.unit.records import Run, attempt, gpu


def heights(path):
    """How thick a path's area is in each column."""
    thickness, x, y = {}, 0, 0
    for command, first, second in re.findall(r"([MVh])(-?\d+) ?(\d*)", path):
        if command == "M":
            x, y = int(first), int(second)
        elif command == "V":
            y = int(first)
        else:  # rightwards along the top, and leftwards along the bottom
            left, x = x, x + int(first)
            for column in range(min(left, x), max(left, x)):
                thickness[column] = thickness.get(column, 0) + (y if x > left else -y)
    return thickness


def at(drawn, path, *times):
    return [heights(path).get(int((time - drawn.axis.start) / drawn.strips.columns.seconds), 0) for time in times]


def pauses(drawn):
    return {bar.label: bar.pauses for lane in drawn.lanes for track in lane.tracks for bar in track}


def random_steps(chance):
    starts = [chance.uniform(0, 90) for _ in range(chance.randrange(1, 30))]
    return [(start, start + chance.choice([0.001, 0.3, 10]), chance.randrange(1, 100)) for start in starts]


@pytest.mark.parametrize("seed", range(20))
def test_columns_have_the_true_mean_and_the_true_peak_of_their_time(seed):
    chance, axis = random.Random(seed), Axis([Span(0, 100)])
    columns, layers = Columns(axis, chance.randrange(1, 60)), [random_steps(chance), random_steps(chance)]
    steps = layers[0] + layers[1]
    for column, (mean, *fullest) in enumerate(zip(columns.means(steps), *columns.peaks(layers), strict=True)):
        left = axis.start + column * columns.seconds
        clipped = [(max(start, left), min(end, left + columns.seconds), figure) for start, end, figure in steps]
        inside = [step for step in clipped if step[0] < step[1]]
        area = sum((end - start) * figure for start, end, figure in inside)
        assert mean * columns.seconds == pytest.approx(area, abs=1e-6)
        assert sum(fullest) == peak(inside)


def test_a_reused_process_changes_colour_and_its_memory_counts_once():
    run = Run()
    work = run.work([0], uses=[])
    run.use(work, 0, 1, 9, memory=((1, 6 * GIB), (5, 8 * GIB)))
    run.holder("a", attempt(work, 1, 5)), run.holder("b", attempt(work, 5, 9))
    drawn = chart(replace(run.evidence(), utilisation=(trace(work, 0, 1, (8, 60)),)))
    card = drawn.strips.of_card[gpu(0)]
    assert [(it.who, *at(drawn, it.path, 3, 7)) for it in card.utilisation.layers] == [("a", 60, 0), ("b", 0, 60)]
    assert [(it.who, *at(drawn, it.path, 3, 7)) for it in card.memory.layers] == [("a", 38, 0), ("b", 0, 50)]
    assert sum(at(drawn, layer.path, 5)[0] for layer in card.memory.layers) == 50


def test_memory_that_was_seen_only_once_is_drawn():
    run = Run()
    run.use(run.trial("a", [0], uses=[]), 0, 4, 4, mib=8192)
    [layer] = chart(run.evidence()).strips.of_card[gpu(0)].memory.layers
    assert set(heights(layer.path).values()) == {50}


def test_the_cards_figure_stands_in_and_what_neither_gives_is_unknown():
    run = Run()
    run.trial("a", [0], reserved=0.5), run.trial("b", [0], reserved=0.5)
    drawn = chart(replace(run.evidence(), utilisation=(trace(None, 0, 2, (2, 70), (2, 0)),)))
    strip = drawn.strips.of_card[gpu(0)].utilisation
    assert strip.layers == []
    assert at(drawn, strip.whole_card, 3, 5, 7) == [70, 0, 0]
    assert at(drawn, strip.unknown, 1.5, 3, 5, 7) == [0, 0, 0, 100]


def test_a_time_in_which_nvml_was_not_read_has_no_figures():
    run = Run()
    work = run.trial("a", [0], mib=8192)
    run.gap(4, 6)
    drawn = chart(replace(run.evidence(), utilisation=(trace(work, 0, 2, (6, 50)),)))
    for strip in drawn.strips.of_card[gpu(0)][:2]:
        assert at(drawn, strip.layers[0].path, 3, 5, 7) == [50, 0, 50]
        assert at(drawn, strip.unknown, 3, 5, 7) == [0, 100, 0]


def test_from_outside_work_before_the_first_sight_of_its_context_is_drawn():
    run = Run()
    work = run.trial("a", [0], uses=[])
    run.use(work, 0, 5, 9)
    traces = (trace(work, 0, 3, (1, 40), (5, 0)),)
    drawn = chart(replace(run.evidence(), view="outside", shows=(), utilisation=traces))
    [layer] = drawn.strips.of_card[gpu(0)].utilisation.layers
    assert at(drawn, layer.path, 3.5, 6) == [40, 0]


def test_holders_that_are_too_many_for_the_columns_share_a_colour(monkeypatch):
    monkeypatch.setattr(strips, "_MOST_CELLS", 160)
    drawn = chart(runs.sweep(200)).strips
    assert drawn.columns.count == 20
    assert {layer.colour for strip in drawn.all for layer in strip.layers} == {""}


def test_when_pauses_must_go_the_longest_stay_and_so_does_unknown_use(monkeypatch):
    monkeypatch.setattr(bars, "_MOST_PAUSES", 1)
    run = Run(3)
    long, short = run.trial("long", [0]), run.trial("short", [1])
    run.trial("blind", [2], start=1, end=2)
    traces = trace(long, 0, 2, (1, 50), (5, 0)), trace(short, 1, 2, (1, 50), (2, 0), (3, 50))
    drawn = chart(replace(run.evidence(), utilisation=traces))
    assert pauses(drawn) == {"long": [(3, 9, "idle")], "short": [], "blind": [(1.125, 1.875, "unknown")]}
    assert drawn.unmarked == 2


def test_when_bars_must_go_those_that_wasted_most_stay(monkeypatch):
    monkeypatch.setattr(lanes, "MOST_BARS", 1)
    assert list(pauses(chart(runs.wasteful()))) == ["lazy"]


def test_use_after_ray_has_freed_the_card_is_not_solid():
    run = Run()
    run.exits(run.trial("a", [0]), 6)
    [[bar]] = chart(run.evidence()).lanes[0].tracks
    assert [shape for shape in bar.shapes if shape.kind != "assigned"] == [(2, 6, "used"), (6, 8, "outside")]


def test_an_empty_group_is_marked_only_by_a_finding():
    def marked(**expect):
        evidence = runs.wasteful(**expect)
        return re.findall(r"spare: 1 GPU\n.*\nfailed: (\w+)", page.render(evidence, judge(evidence)))

    assert (marked(), marked(max_idle=25), marked(min_busy=0.1)) == ([], ["max_idle"], ["min_busy"])


def test_waits_for_a_turn_are_one_entry_after_those_with_a_remedy():
    evidence = replace(runs.wasteful(), first_look=2)
    turns = [runs.wait(name, "turn", remedy="", why=f"Behind {name}.", held_by=(name,)) for name in "ab"]
    result = replace(judge(evidence), waiting=(*turns, runs.wait(waited=90_000)))
    stuck, turn = waits.waits_of(evidence, result)
    assert (turn.names, turn.held_by, turn.spans) == ("a and b", "a and b", [(6, 26)])
    assert stuck.spans == [(2, 26)]


@pytest.mark.parametrize("path", sorted(Path(saved.__file__).parent.glob("h200/*.json")), ids=lambda path: path.stem)
def test_older_evidence_gets_memory_and_no_utilisation(path):
    evidence = files.load(path)
    drawn = chart(evidence)
    assert not drawn.pauses
    assert not any(card.utilisation for card in drawn.strips.of_card.values())
    assert any(strip.layers for strip in drawn.strips.all) == any(context.memory for context in evidence.contexts)
