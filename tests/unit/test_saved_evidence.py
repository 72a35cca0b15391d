import json

import pytest

import placement_checks as pc
from placement_checks.evidence import files
from tests.unit.records import Run
from tests.unit.saved import SAVED


def holds(saved_again, saved):
    """Later releases may add keys, and may lose none."""
    if isinstance(saved, dict):
        return all(key in saved_again and holds(saved_again[key], value) for key, value in saved.items())
    if isinstance(saved, list):
        return len(saved) == len(saved_again) and all(map(holds, saved_again, saved))
    return saved == saved_again


@pytest.mark.parametrize(
    ("name", "failed"), [("version-1-pass", []), ("version-1-collision", ["distinct_devices", "uses_assigned_device"])]
)
def test_version_1_opens_whole_and_keeps_its_verdict(tmp_path, name, failed):
    evidence = pc.load_evidence(SAVED / f"{name}.json")
    result = pc.judge(evidence)
    assert result.verdict == ("fail" if failed else "pass")
    assert [check.name for check in result.checks if check.verdict == "fail"] == failed
    files.save(evidence, tmp_path / "again.json")
    again, saved = (json.loads(path.read_text()) for path in (tmp_path / "again.json", SAVED / f"{name}.json"))
    assert (saved.pop("version"), again["version"]) == (1, 3)
    assert holds(again, saved)


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_located(tmp_path, number):
    text = json.dumps(json.loads((SAVED / "version-1-pass.json").read_text()))
    (tmp_path / "e.json").write_text(text.replace('"GPU": 1.0', f'"GPU": {number}', 1))
    with pytest.raises(pc.UsageError, match=r"damaged: .*holders\[0\]\.bundles\[0\]"):
        pc.load_evidence(tmp_path / "e.json")


def test_a_newer_format_is_refused(tmp_path):
    files.save(Run().evidence(), path := tmp_path / "e.json")
    path.write_text(path.read_text().replace('"version":3', '"version":4'))
    with pytest.raises(pc.UsageError, match=r"format 4.*upgrade"):
        pc.load_evidence(path)


@pytest.mark.parametrize(("change", "words"), [({"gaps": None}, "gaps"), ({"processes": []}, "does not describe")])
def test_a_record_with_a_part_taken_out_is_refused(tmp_path, change, words):
    document = json.loads((SAVED / "version-1-pass.json").read_text()) | change
    (tmp_path / "e.json").write_text(json.dumps({key: value for key, value in document.items() if value is not None}))
    with pytest.raises(pc.UsageError, match=words):
        pc.load_evidence(tmp_path / "e.json")


@pytest.fixture
def long_record():
    """With more trials than fit on one line of the file."""
    run = Run(cards=1)
    for number in range(450):
        run.trial(f"trial-{number}", [0], start=number, end=number + 1)
    run.holder("broken", status="failed", error="no such file:\n]")
    run.gap()
    return run.evidence()


def test_a_file_name_that_is_not_unicode_survives(tmp_path):
    run = Run()
    run.holder("broken", status="failed", error="no such file: caf\udce9")
    files.save(run.evidence(), path := tmp_path / "e.json")
    assert pc.load_evidence(path) == run.evidence()


@pytest.mark.parametrize(("old", "new"), [('},{"id"', '},\n{"id"'), ("\n]", "]"), ("\n]", "\n ]"), ("\n", "\r\n")])
def test_line_breaks_may_be_moved(tmp_path, long_record, old, new):
    files.save(long_record, path := tmp_path / "e.json")
    path.write_text(path.read_text().replace(old, new))
    assert pc.load_evidence(path) == long_record


@pytest.mark.parametrize("copies", [0, 2])
def test_a_record_with_any_line_lost_or_doubled_is_refused(tmp_path, long_record, copies):
    files.save(long_record, path := tmp_path / "e.json")
    lines = path.read_text().splitlines(keepends=True)
    for number, line in enumerate(lines):
        path.write_text("".join([*lines[:number], line * copies, *lines[number + 1 :]]))
        with pytest.raises(pc.UsageError):
            pc.load_evidence(path)


@pytest.mark.parametrize("indent", ["as saved", None, 0, 2])
def test_a_long_record_opens_whole_in_any_layout(tmp_path, long_record, indent):
    files.save(long_record, path := tmp_path / "e.json")
    if indent != "as saved":
        path.write_text(json.dumps(json.loads(path.read_text()), indent=indent, separators=(",", ":")))
    assert pc.load_evidence(path) == long_record


def test_damage_in_a_long_record_is_located(tmp_path, long_record):
    files.save(long_record, path := tmp_path / "e.json")
    path.write_text(path.read_text().replace('"name":"trial-321"', '"name":321'))
    with pytest.raises(pc.UsageError, match=r"damaged: .*holders\[321\]\.name"):
        pc.load_evidence(path)


def test_a_record_that_is_cut_at_any_line_is_refused(tmp_path, long_record):
    files.save(long_record, path := tmp_path / "e.json")
    lines = path.read_text().splitlines(keepends=True)
    for kept in range(len(lines)):
        path.write_text("".join(lines[:kept]))
        with pytest.raises(pc.UsageError, match="cut short"):
            pc.load_evidence(path)


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("version-2-idle-group", ["reserved_gpus_used"]),
        ("version-2-outside", ["distinct_devices", "uses_assigned_device"]),
    ],
)
def test_version_2_opens_whole_and_keeps_its_verdict(tmp_path, name, failed):
    evidence = pc.load_evidence(SAVED / f"{name}.json")
    assert [check.name for check in pc.judge(evidence).checks if check.verdict == "fail"] == failed
    files.save(evidence, tmp_path / "again.json")
    again, saved = (json.loads(path.read_text()) for path in (tmp_path / "again.json", SAVED / f"{name}.json"))
    assert (saved.pop("version"), again["version"]) == (2, 3)
    assert holds(again, saved)


def test_a_record_that_does_not_say_what_it_can_show_is_refused(tmp_path):
    files.save(Run().evidence(), path := tmp_path / "e.json")
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "shows"}))
    with pytest.raises(pc.UsageError, match="shows is missing"):
        pc.load_evidence(path)


def test_version_3_opens_whole_and_keeps_its_verdict(tmp_path):
    evidence = pc.load_evidence(SAVED / "version-3-pass.json")
    assert (evidence.first_format, pc.judge(evidence).verdict) == (3, "pass")
    files.save(evidence, tmp_path / "again.json")
    assert holds(*(json.loads(path.read_text()) for path in (tmp_path / "again.json", SAVED / "version-3-pass.json")))
