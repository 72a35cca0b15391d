import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.evidence.model import Obstacle, Outcome
from placement_checks.report.html import index, page
from placement_checks.standing.suite import SuiteEntry, conclude
from tests.html_report import runs
from tests.html_report.browser import Browser
from tests.unit import saved
from tests.unit.records import Run, overwritten_mask, two_trials

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

OVERFLOWS = "document.documentElement.scrollWidth > document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(CHROMIUM, tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a record's page, which must load nothing else, break no policy and fit the window."""

    def show(evidence, waiting=(), **window):
        path = tmp_path / "report.html"
        result = judge(evidence)
        page.write(evidence, replace(result, waiting=result.waiting + tuple(waiting)), path)
        browser.open(path, **window)
        assert (browser.requests(), browser.complaints()) == ([path.as_uri()], [])
        assert not browser.evaluate(OVERFLOWS)
        return path

    return show


def test_a_collision(show, browser):
    evidence = overwritten_mask().evidence()
    show(evidence)
    [finding] = next(check for check in judge(evidence).checks if check.name == "distinct_devices").findings
    above_the_lanes = browser.text().partition("Devices over time")[0]
    for said in "FAIL", "simulated GPUs", finding.message, finding.cause_text, finding.remedy:
        assert said in above_the_lanes
    shared, _ = browser.boxes(".lane > svg")
    [clash], [stray] = browser.boxes(".lane .clash"), browser.boxes(".lane .stray")
    assert shared["top"] <= stray["top"] < stray["bottom"] <= shared["bottom"]
    assert clash["left"] <= stray["left"] < stray["right"] <= clash["right"]
    assert "collision" in browser.each(".flagged")[0]
    a, b = browser.each(".lane .used, .lane .stray", "getComputedStyle(it).fill")
    assert a != b
    assert browser.each(".lane .assigned", "getComputedStyle(it).fill") == [a, b]
    assert browser.each("tbody tr", "[...it.cells].slice(2, 6).map(cell => cell.innerText)") == [
        ["1", "GPU\xa01", "0", "GPU 0 ≠ assigned"],
        ["1", "GPU\xa00", "0", "GPU 0"],
    ]


def _gapped():
    run = two_trials()
    run.gap()
    return run.evidence()


_REFUSAL = Outcome(kind="refused", obstacles=(Obstacle(label="trial", kind="too_large", message="It needs 3 GPUs."),))
_KNOWN = ["distinct_devices"]


@pytest.mark.parametrize(
    ("evidence", "word", "said"),
    [
        (replace(two_trials().evidence(), gpus="real"), "pass", "real GPUs"),
        (_gapped(), "inconclusive", "? not observed"),
        (Run().evidence(_REFUSAL), "fail", "Nothing was launched"),
        (Run(0).evidence(Outcome(kind="broken", message="The raylet died.")), "error", "The raylet died."),
        (two_trials().evidence("interrupted"), "error", "The run did not finish"),
        (overwritten_mask().evidence(reproduces=_KNOWN), "reproduced", "Failed: distinct_devices"),
        (two_trials().evidence(reproduces=_KNOWN), "fail", "Not reproduced"),
    ],
    ids=["pass", "gap", "refused", "broken", "interrupted", "reproduced", "missed"],
)
def test_the_headline_is_the_verdict(show, browser, evidence, word, said):
    show(evidence)
    assert browser.each("h1 .badge") == [word, f"{evidence.gpus} GPUs"]
    assert browser.evaluate("document.title").startswith(word.upper())
    assert said in browser.text()


def _luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    return sum(weight * part**2.2 for weight, part in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_two_hosts_on_a_phone(show, browser, scheme):
    show(runs.everything(), width=360, scheme=scheme)
    assert browser.each(".lane h3", "it.innerText.split(' ')[1]") == ["host:0", "host:1", "other:0", "other:1"]
    for kind in "clash", "gap", "stranger", "tenant", "outside":
        assert browser.boxes(f".lane .{kind}")[0]["width"] > 20
    four_facts = browser.boxes("tbody tr:first-child td")[2:6]
    assert len({box["top"] for box in four_facts}) == 1
    assert four_facts[-1]["right"] <= 360
    assert "6500 MiB, over its 4096 MiB" in browser.text()
    ground = _luminance(browser.each("header", "getComputedStyle(it).backgroundColor")[0])
    assert (ground < 0.1) == (scheme == "dark")
    for ink in map(_luminance, set(browser.each("h1, .hint, .sayer, .differs", "getComputedStyle(it).color"))):
        assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) > 4.5


def test_a_brief_collision_comes_before_the_account_and_can_be_zoomed(show, browser):
    run = two_trials()
    run.use(run.assignments[1], 0, 4, 4.1)
    show(run.evidence())
    assert browser.each("main > section", "it.id")[:3] == ["findings", "timeline", "account"]
    browser.evaluate("document.querySelector('label[for=zoom16]').click()")
    assert browser.boxes(".lane .clash")[0]["width"] > 100


def test_two_thousand_trials(show, browser):
    path = show(runs.sweep(2000, strays_every=37))
    assert path.stat().st_size < 1_500_000
    [account], strips = browser.boxes("#account"), browser.boxes(".strip")
    for_gpu_time = account["height"] + sum(strip["height"] for strip in strips)
    assert for_gpu_time < 700
    assert browser.evaluate("document.body.scrollHeight") - for_gpu_time < 3500
    assert "1,900 others wasted" in browser.text()
    assert len(browser.each(".lane .assigned", "0")) == 2000
    assert len(browser.each(".lane .clash", "0")) == 20
    assert "34 more findings" in browser.text()
    assert all("collision" in heading for heading in browser.each(".lane h3"))  # every card had some
    before = browser.boxes(".lane .clash")[0]["width"]
    browser.evaluate("document.querySelector('label[for=zoom64]').click()")
    assert browser.boxes(".lane .clash")[0]["width"] > 30 * before
    assert "PPO_01999" in browser.each(".lane:last-child .label", "it.getBoundingClientRect().width && it.textContent")
    assert not browser.evaluate(OVERFLOWS)


def test_hostile_text_stays_text(show, browser):
    texts = dict.fromkeys(("name", "reason", "why", "remedy"), runs.HOSTILE)
    show(runs.hostile(), [runs.wait(held_by=(runs.HOSTILE,), **texts)], width=360)
    assert browser.each("img, script, [onerror]") == []
    assert browser.each("h1 bdi") == [runs.HOSTILE_AS_SHOWN]
    for place in "head title", "#findings", ".lane h3", ".bar title", ".label", "td", ".gauges", "footer":
        assert runs.HOSTILE_AS_SHOWN in " ".join(browser.each(place)), place
    for place in ".listing bdi", ".listing .hint", ".layer", "#queue h3", "#queue text", "#without-card", "#waits dd":
        assert runs.HOSTILE_AS_SHOWN in " ".join(browser.each(place)), place


def test_the_policy_would_stop_injected_markup(show, browser):
    path = show(two_trials().evidence())
    path.write_text(path.read_text().replace("<main>", "<main><script>document.title = 'ran'</script><img src=x.png>"))
    browser.open(path)
    assert browser.evaluate("document.title") != "ran"
    assert sum("Content Security Policy" in complaint for complaint in browser.complaints()) == 2


def test_the_index_leads_to_each_page(browser, tmp_path):
    folder = tmp_path / "javascript:a #1 é"
    folder.mkdir()
    (folder / "report.html").touch()
    failed = {"word": "fail", "status": 1, "gpus": "simulated", "evidence": str(folder / "evidence.json")}
    entries = [
        SuiteEntry(name="a", path="a.yaml", finding="It needs 8 GPUs.", word="skipped", status=3),
        SuiteEntry(name=runs.HOSTILE, path=runs.HOSTILE, finding=runs.HOSTILE, **failed),
    ]
    index.write(entries, conclude(entries), tmp_path)
    browser.open(tmp_path / "index.html", width=360)
    assert browser.each("h3 .badge") == ["fail", "simulated GPUs", "skipped", "no run"]
    assert browser.each("h3 a", "[it.textContent, it.href]") == [
        [runs.HOSTILE_AS_SHOWN, (folder / "report.html").as_uri()]
    ]
    assert "Not green: 1 scenario failed." in browser.text()
    assert (browser.complaints(), browser.evaluate(OVERFLOWS)) == ([], False)


def test_a_label_on_a_hatched_bar_has_a_solid_ground_and_the_driver_is_named(show, browser):
    run = two_trials()
    run.driver(uses=[1])
    show(run.evidence())
    assert browser.each(".bar:has(.hatch) text", "getComputedStyle(it).filter") == ['url("#plate")']
    assert browser.each("#plate feFlood", "getComputedStyle(it).floodColor") == ["rgb(255, 255, 255)"]
    assert browser.each("tbody tr", "it.cells[0].innerText")[0] == "the driver"


def _edges(box):
    return pytest.approx((box["left"], box["right"]), abs=2)


@pytest.mark.parametrize(("width", "scheme"), [(1100, "light"), (360, "dark")])
def test_the_account_has_the_largest_waste_first_and_five_parts_that_look_different(show, browser, width, scheme):
    show(runs.wasteful(), width=width, scheme=scheme)
    assert "84 s reserved (simulated)" in browser.text()
    assert browser.each(".parts b") == ["17 s busy", "10 s idle", "2.0 s starting", "28 s empty", "27 s unknown"]
    [whole], parts = browser.boxes(".total svg"), browser.boxes(".total rect")
    assert [84 * part["width"] / whole["width"] for part in parts] == pytest.approx([17, 10, 2, 28, 27], abs=0.4)
    assert len(set(browser.each(".total rect", "getComputedStyle(it).fill"))) == 5
    assert browser.each(".listing h3", "it.firstChild.data.trim()") == ["By holder", "By kind", "By config"]
    assert browser.each(".listing li", "[it.querySelector('bdi').innerText, it.children[1].innerText]")[:4] == [
        ["spare", "28 s of 28 s"],
        ["lazy", "10 s of 14 s"],
        ["blind", "at least 1.0 s of 28 s"],
        ["keen", "0.5 s of 14 s"],
    ]


def test_a_pause_its_finding_the_queue_and_the_wait_line_up(show, browser):
    show(runs.wasteful(max_idle=10), [runs.wait()])
    [idle] = browser.boxes(".bar .idle")
    for selector in ".lane .found", "#queue .queued", "#queue .waited":
        assert [(box["left"], box["right"]) for box in browser.boxes(selector)] == [_edges(idle)], selector
    assert browser.each(".bar:has(.idle) text") == ["idle 20 s", "! lazy"]
    assert browser.each("#without-card text") == ["! placement group spare: 1 GPU"]
    assert browser.each("#waits article", "it.innerText.split(/\\s+/).join(' ')") == [
        "held_by_actor The actor Model waited 20 s for 1 GPU. No GPU is free."
        " Held by lazy At the end No longer waiting Remedy End it."
    ]


def test_the_strips_are_in_the_holders_colours_and_under_their_bars(show, browser):
    show(runs.wasteful())
    colours = dict(
        browser.each(".bar .used", "[it.parentNode.lastElementChild.textContent, getComputedStyle(it).fill]")
    )
    used = browser.boxes(".lane .used")[0]
    for strip, stacked in (".utilisation", [0.5, 0.8]), (".memory", [0.25, 0.375]):
        assert browser.each(f"{strip} .layer") == ["keen", "lazy"]
        assert browser.each(f"{strip} .layer", "getComputedStyle(it).fill") == [colours["keen"], colours["lazy"]]
        room, (lower, upper) = browser.boxes(f"{strip} > svg")[0], browser.boxes(f"{strip} .layer")
        assert (lower["left"], lower["right"]) == _edges(used)
        assert lower["bottom"] == pytest.approx(room["bottom"], abs=1)
        reached = [(room["bottom"] - box["top"]) / room["height"] for box in (lower, upper)]
        assert reached == pytest.approx(stacked, abs=0.04)


def test_unknown_time_is_drawn_as_neither_idle_nor_busy(show, browser):
    show(runs.wasteful(), height=2000)
    for strip in ".utilisation", ".memory":
        known, unknown, *_ = browser.boxes(f"{strip} > svg")
        at = "document.elementFromPoint({left} + {width} / 2, {bottom} - 3).classList[0]"
        assert [browser.evaluate(at.format(**box)) for box in (known, unknown)] == ["layer", "unknown"]
    assert browser.each(".bar:has(.unknown) text") == ["unknown 27 s", "blind"]


def test_a_day_keeps_its_idle_hour_and_its_spike(show, browser):
    path = show(runs.flickering_day(cards=2))
    assert path.stat().st_size < 100_000
    [idle], bar = browser.boxes(".bar .idle"), browser.boxes(".lane .assigned")[0]
    assert [86_400 * (idle[edge] - bar["left"]) / bar["width"] for edge in ("left", "right")] == pytest.approx(
        runs.LULL, abs=200
    )
    spiky, calm = browser.boxes(".memory .layer")
    assert spiky["height"] / calm["height"] == pytest.approx(15 / 6, rel=0.1)
    assert "12 h" in browser.each(".axis text")
    assert "Each step covers 44 s" in browser.text()


def test_declared_borrowing_is_not_drawn_as_a_fault(show, browser):
    show(runs.borrowing(borrows={"Engine": "Rank"}))
    assert browser.each(".bar:has(.borrowed) text") == ["Engine-0"]
    assert browser.each(".stray, .hatch, .differs") == []
    assert "GPU 0 (borrowed)" in browser.text()
    show(runs.borrowing())
    assert (browser.each(".borrowed"), browser.each(".bar:has(.stray) text")) == ([], ["! Engine-0"])


def test_older_evidence_claims_neither_busy_nor_idle_time(show, browser):
    show(files.load(Path(saved.__file__).with_name("version-1-pass.json")))
    assert browser.each(".busy, #timeline .idle, .utilisation") == []
    assert browser.each(".total .unknown, .memory .layer") != []
    assert "cannot tell busy from idle" in browser.text()
    assert "a solid bar does not show that a card was busy" in browser.text()
