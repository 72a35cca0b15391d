"""Secrets that only a run's own processes know: how they are learned, and kept out of the log. All are made up."""

import argparse
import collections
import dataclasses
import functools
import os
import stat
import subprocess
import sys
import types

import pytest

from placement_checks import startup
from placement_checks.evidence import secrets
from placement_checks.evidence.model import Holder
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets import MASKED
from placement_checks.observe.journal.confided import Confided
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.probe.secret_probe import SecretProbe
from placement_checks.observe.probe.settings import settings_in
from placement_checks.run.masking import log_pipe
from placement_checks.run.masking.run_secrets import RunSecrets
from tests.unit.live.rehearsal import Rehearsal
from tests.waiting import wait_for

SECRET = "MADEUP1111aaaa2222"


@pytest.fixture
def job(tmp_path):
    return Rehearsal(tmp_path, "tune").job


def known(job):
    run_secrets = RunSecrets(job)
    run_secrets.catch_up()
    return run_secrets.redactor.values


@dataclasses.dataclass(slots=True)
class Database:
    password: str
    host: str = "db.example.invalid"


class Hostile:
    @property
    def api_key(self):
        raise AssertionError("a property was called")

    def __getattr__(self, name):
        raise AssertionError(f"{name} was asked for")


def circular():
    config = {"api_key": SECRET}
    config["again"] = [config, config]
    return config


@pytest.mark.parametrize(
    "config",
    [
        {"train_loop_config": {"logger": {"api_key": SECRET}}},
        {"auth": ("me", SECRET)},
        {"credentials": {"type": "service_account", "id": [SECRET]}},
        {"wandb": {"key": {"grid_search": [SECRET]}}},
        {"key": types.SimpleNamespace(categories=[SECRET])},
        {"token_for_upload": SECRET},
        {"keys": {SECRET}},
        {"secret": SECRET.encode()},
        {"db": Database(SECRET)},
        {"db": collections.namedtuple("Login", "user password")("admin", SECRET)},
        {"db": f"postgres://app:{SECRET}@db.invalid"},
        {"args": argparse.Namespace(hf_token=SECRET)},
        {"command": ["upload", "--token", SECRET, "model-a1b2c3d4e5f6"]},
        {"make": functools.partial(print, api_key=SECRET)},
        {"data": [[str(number) * 4 for number in range(2000)]] * 50, "other": Hostile(), "z": {"api_key": SECRET}},
        circular(),
    ],
)
def test_a_secret_is_learned_from_a_config(job, config):
    SecretProbe(str(job.folder)).given_config(config)
    assert known(job) == {SECRET}


ORDINARY = {
    "max_tokens": 1_000_000,
    "tokenizer": "meta-llama/Llama-3.1-8B",
    "key": "loss",
    "sort_key": ["val/episode_return_mean", "accuracy"],
    "obs_key": "_obs",
    "token_pooling": "mean",
    "token_budget": 20_000_000,
    "token_weights": [0.25, 0.75],
    "image_token": "<image>",
    "stop_tokens": ["<|endoftext|>", "\n\nHuman:"],
    "use_auth_token": True,
    "secret_lr": 1.25e-05,
    "run": "a1b2c3d4e5f6a1b2",
}


def test_ordinary_hyperparameters_are_neither_learned_nor_masked(job):
    SecretProbe(str(job.folder)).given_config(ORDINARY)
    assert known(job) == set()
    config = tuple(f"{name}={value}" for name, value in ORDINARY.items())
    holder = Holder(id="t", name="t", kind="trial", group="trials", status="pending", config=config)
    assert Redactor().within(holder) == holder


@pytest.mark.parametrize("pair", ["auth=('app', 'x y')", "credentials/user=admin", "db/password=12345678"])
def test_a_hyperparameter_with_a_secret_name_is_masked_whole(pair):
    holder = Holder(id="t", name="t", kind="trial", group="trials", status="pending", config=(pair, "lr=1"))
    assert Redactor().within(holder).config == (f"{pair.partition('=')[0]}={MASKED}", "lr=1")


def test_a_huge_config_is_looked_at_only_in_part():
    assert len(list(settings_in({"data": [["some text"] * 1000 for _ in range(1000)]}))) < 20_000


@pytest.mark.parametrize(
    "name",
    ["SECRET", "DB_PASS", "CREDENTIALS", "TOKENS", "AUTH", "COOKIE", "DSN", "DB_PWD", "KEY", "SIG", "PAT", "WEBHOOK"],
)
def test_the_probe_passes_on_every_variable_that_the_harness_takes_for_a_secret(job, name):
    assert secrets.in_shell({name: SECRET}) == {SECRET}
    SecretProbe(str(job.folder)).given_variables({name: SECRET})
    assert known(job) == {SECRET}


def probed(folder, code, *arguments, **variables):
    environment = {"PYTHONPATH": startup.SITE_FOLDER, startup.PROBE_VARIABLE: str(folder), **variables}
    return subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "statement",
    [
        "os.environ['WANDB_API_KEY'] = value",
        "os.environ.update(DATABASE_URL=f'postgres://app:{value}@db.invalid'); del os.environ['DATABASE_URL']",
        "os.environb[b'HF_TOKEN'] = value.encode()",
        "os.putenv('HF_TOKEN', value)",
        "subprocess.run(['/bin/true'], env={'HF_TOKEN': value})",
        "os.wait() if os.posix_spawn('/bin/true', ['true'], {b'HF_TOKEN': value}) else None",
        "os.execle('/bin/true', 'true', {'HF_TOKEN': value})",
        "subprocess.run(f'HF_TOKEN={value} {sys.executable} -c pass', shell=True)",
        "subprocess.run([sys.executable, '-c', 'pass', '--api-key', value])",
    ],
)
def test_a_secret_is_learned_from_what_a_process_sets(job, statement):
    ran = probed(job.folder, f"import os, subprocess, sys\nvalue = {SECRET[::-1]!r}[::-1]\n{statement}")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert SECRET in known(job)
    assert SECRET not in (job.folder / startup.JOURNAL_FILE).read_text()
    assert stat.S_IMODE((job.folder / "confided.jsonl").stat().st_mode) == 0o600


def test_a_word_that_a_process_only_inherits_is_no_secret(job):
    probed(
        job.folder,
        "import os; os.environ['OWN_PASSWORD'] = os.environ['WORD']",
        PG_PASSWORD="postgres",
        WORD="swordfish",
    )
    assert known(job) == {"swordfish"}


def test_a_working_folder_on_another_host_is_no_secret(job):
    SecretProbe(str(job.folder)).given_variables({"PWD": "/elsewhere/project"})
    assert known(job) == set()


def test_the_probe_is_silent_once_the_folder_is_gone(tmp_path):
    (folder := tmp_path / "run").mkdir()
    Journal(folder).create()
    code = f"import os, shutil; shutil.rmtree({str(folder)!r}); os.environ['HF_TOKEN'] = 'a1' * 9; print('done')"
    ran = probed(folder, code)
    assert (ran.stdout, ran.stderr, folder.exists()) == ("done\n", "", False)


@pytest.mark.parametrize(
    "call", ["os.putenv('A_KEY', 1)", "os.putenv('A=KEY', 'long')", "subprocess.run('x', env={'A_KEY': 1})"]
)
def test_a_bad_variable_raises_what_it_always_does(job, call):
    code = f"import os, subprocess\ntry: {call}\nexcept Exception as error: print(repr(error))"
    assert probed(job.folder, code).stdout == probed("", code).stdout != ""
    assert '"fault"' not in (job.folder / startup.JOURNAL_FILE).read_text()


def test_what_is_learned_before_the_folder_exists_is_written_later(tmp_path):
    probe = SecretProbe(str(tmp_path / "node"))
    probe.given_variables({"HF_TOKEN": SECRET})
    (tmp_path / "node").mkdir()
    probe.write()
    assert Confided(tmp_path / "node").read_new() == [(["HF_TOKEN"], SECRET, False)]


def test_a_line_that_was_cut_short_hides_no_other(job):
    (job.folder / "confided.jsonl").write_text('[["token"], "cut sh')
    SecretProbe(str(job.folder)).given_config({"token": SECRET})
    assert known(job) == {SECRET}


def test_the_log_is_its_owners_alone_and_loses_a_secret_that_is_learned_late(job):
    log = job.out / "ray.log"
    umask = os.umask(0)
    try:
        with log_pipe.opened(job) as descriptor:
            os.write(descriptor, f"early {SECRET} end\n".encode())
            wait_for(lambda: log.exists() and log.read_text())
            SecretProbe(str(job.folder)).given_config({"api_key": SECRET})
            wait_for(lambda: "MADEUP" not in log.read_text())  # while the run goes on, and is silent
            os.write(descriptor, f"late {SECRET}\nlast MADEUPtoo\n".encode())
            wait_for(lambda: "last" in log.read_text())
            SecretProbe(str(job.folder)).given_config({"password": "MADEUPtoo"})
    finally:
        os.umask(umask)
    assert log.read_text() == "early <masked>********** end\nlate <masked>\nlast <masked>*\n"
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_traceback_in_the_log_loses_the_secrets_of_its_file(job):
    (file := job.folder / "t.py").write_text(f'API_KEYS = [\n    fail("{SECRET}"),\n]\n')
    with log_pipe.opened(job) as descriptor:
        os.write(descriptor, f'  File "{file}", line 2, in <module>\n    fail("{SECRET}"),\n'.encode())
    assert (job.out / "ray.log").read_text().endswith('fail("<masked>"),\n')


@pytest.mark.parametrize("others", [0, 500])
@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"| ...{SECRET[-15:]}') |", "| ...<masked>') |"),
        (f"| ...{SECRET[-5:]}', 'example') |", "| ...<masked>', 'example') |"),
        (f"('{SECRET[:7]}...{SECRET[-6:]}',)", "('<masked>...<masked>',)"),
        (f"t_0_k={SECRET[:9]}_2031-01-02_03-04-05", "t_0_k=<masked>_2031-01-02_03-04-05"),
        (f"refused {SECRET[:10]}", "refused <masked>"),
        (f"is {SECRET}.", "is <masked>."),
        ("MADEUP data, step 2222", "MADEUP data, step 2222"),
    ],
)
def test_what_is_left_of_a_secret_beside_a_cut_is_masked(text, masked, others):
    assert Redactor([SECRET, *(f"other-{number}-secret" for number in range(others))]).text(text) == masked


def test_plain_data_is_masked_at_any_depth():
    data = {
        "faults": [{"message": f"refused {SECRET}", "count": 2}],
        "pair": ("a", SECRET),
        SECRET: None,
        "token": "abc",
    }
    assert Redactor([SECRET]).within(data) == {
        "faults": [{"message": "refused <masked>", "count": 2}],
        "pair": ("a", MASKED),
        MASKED: None,
        "token": MASKED,
    }
