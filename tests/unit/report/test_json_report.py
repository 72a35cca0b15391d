import json
from pathlib import Path

from placement_checks.report.json_report import as_json
from tests.unit.records import overwritten_mask, two_trials


def test_a_failure_as_scripts_read_it():
    report = as_json(overwritten_mask().judged(), Path("out/evidence.json"))
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert (report["scenario"], report["verdict"], report["gpus"]) == ("example.yaml", "fail", "simulated")
    assert (report["evidence"], report["reproduced"]) == ("out/evidence.json", None)
    (check,) = (check for check in report["checks"] if check["name"] == "distinct_devices")
    (finding,) = check["findings"]
    assert (check["verdict"], finding["cause"], finding["holders"]) == ("fail", "mask_overwritten", ["a", "b"])
    assert [row["pid"] for row in finding["rows"]] == [100, 101]


def test_a_pass_lists_where_each_trial_ran():
    report = as_json(two_trials().judged(), None)
    assert report["evidence"] is None
    assert [(row["holder"], row["uuid"]) for row in report["placements"]] == [
        ("a", "GPU-0000-aaaa"),
        ("b", "GPU-0001-aaaa"),
    ]
