import json

import pytest

from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets import MASKED

SECRET = "s3cr3tvalue0123456789abc"


def without_secrets(document, **options):
    return Redactor.of(document, {}).document(document, **options)


def secret_values(document):
    return tuple(Redactor.of(document, {}).values)


def scrub(text, values=()):
    return Redactor(values).text(text)


@pytest.mark.parametrize(
    "document",
    [
        {"env": {"HF_TOKEN": SECRET}},
        {"env": {"ANYTHING": SECRET}},
        {"env": {"RAY_AUTH_TOKEN": SECRET}},
        {"runtime_env": {"env_vars": {"WANDB_KEY": SECRET}}},
        {"runtime_env": {"pip": [f"https://me:{SECRET}@example.invalid/x.whl"]}},
        {"runtime_env": {"working_dir": f"https://example.invalid/x.zip?a=1&token={SECRET}"}},
        {"tune": {"config": {"accessToken": SECRET, "note": f"uses {SECRET}"}}},
        {"tune": {"config": {"api-key": {"grid_search": [SECRET, "other"]}}}},
        {"tune": {"config": {"credentials": {"user": SECRET}}}},
        {"tune": {"config": {"table": {"$pairs": [[0, 1], ["password", SECRET]]}}}},
        {"tune": {"config": {"header": f"Bearer {SECRET}"}}},
        {"tune": {"config": {"hub": f"hf_{SECRET}"}}},
        {"script": {"args": ["--token", SECRET]}},
        {"script": {"args": [f"--auth={SECRET}"]}},
    ],
)
def test_a_secret_leaves_the_document_and_every_text(document):
    assert SECRET not in json.dumps(without_secrets(document, keep_switches=True))
    assert SECRET not in scrub(f"ValueError: {document} was refused", secret_values(document))


def test_what_a_reproduction_needs_stays():
    document = {
        "env": {"CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": "4", "RAY_AUTH_MODE": "token"},
        "tune": {"config": {"env": "CartPole-v1", "max_token": 512, "pad_token": "<pad>", "sort_key": "loss"}},
        "script": {"args": ["--lr", "0.1"]},
    }
    assert without_secrets(document, keep_switches=True) == document
    assert secret_values(document) == ()


def test_evidence_has_only_variables_that_bear_on_placement():
    document = {"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "OMP_NUM_THREADS": "4", "MODE": "training"}}
    assert without_secrets(document)["env"] == {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "OMP_NUM_THREADS": MASKED,
        "MODE": MASKED,
    }
    assert secret_values(document) == (), "ordinary words must stay in logs"


def test_a_masked_grid_keeps_its_trials():
    assert without_secrets({"token": {"grid_search": ["a", "b"]}}) == {"token": {"grid_search": [MASKED, MASKED]}}


def test_a_password_may_be_a_number():
    assert without_secrets({"password": 12345678}) == {"password": MASKED}
    assert secret_values({"password": 12345678}) == ("12345678",)


@pytest.mark.parametrize(
    ("value", "text", "scrubbed"),
    [
        ('it\'s "a"\\b', json.dumps('it\'s "a"\\b'), f'"{MASKED}"'),
        ('it\'s "a"\\b', repr('it\'s "a"\\b'), f"'{MASKED}'"),
        ("p@ss w/rd!", "x=p%40ss%20w%2Frd%21", f"x={MASKED}"),
        ("p@ss w/rd!", "train_0_x=p_ss_w_rd_2025", f"train_0_x={MASKED}_2025"),
        (SECRET, f"train_0_x={SECRET[:18]}_2025", f"train_0_x={MASKED}_2025"),
        ("first line\nsecond line", "(pid=1) first line\n(pid=1) second line", f"(pid=1) {MASKED}\n(pid=1) {MASKED}"),
        ("rain", "training in the rain", f"training in the {MASKED}"),
    ],
)
def test_other_spellings_are_scrubbed(value, text, scrubbed):
    assert scrub(text, [value]) == scrubbed
