"""The metrics of `inspect --follow`, on literal looks."""

import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from placement_checks import metrics
from placement_checks.cli import main
from placement_checks.evidence.books import Books, Claim, NodeRoom
from placement_checks.inspection import pace
from placement_checks.metrics import figures
from tests.unit.inspection.busy_cluster import BusyCluster, Sweep, followed_for

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def parsed(text):
    """The values by name, and then by the labels' values in the order of the labels' names."""
    values = {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            key = tuple(labels[label] for label in sorted(labels))
            assert key not in values.setdefault(name.removeprefix("placement_checks_"), {})
            values[name.removeprefix("placement_checks_")][key] = value
    return values


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs the command. Gives its result, and what the file said before each look."""
    monkeypatch.setattr(pace, "leisurely", lambda _: 0)
    file = tmp_path / "metrics" / "gpus.prom"
    file.parent.mkdir()

    def follow(seconds, script, *options, gpus=2, cluster=BusyCluster):
        texts = []

        def noting(cluster):
            texts.extend([file.read_text()] if file.exists() else [])
            script(cluster)

        arguments = ["inspect", "--follow", f"--out={tmp_path}", f"--metrics-file={file}", *options]
        with followed_for(seconds, cluster(noting, gpus)):
            return CliRunner().invoke(main, arguments), texts

    follow.file = file
    return follow


def one_busy_and_one_idle(cluster):
    cluster.node.actor(100, 0)
    cluster.node.actor(101, 1, share=0.5)
    cluster.levels[100] = 70


class WithWait(BusyCluster):
    def look(self, **_):
        node = NodeRoom(node=self.node.node.id, free={"GPU": 0.5}, total={"GPU": 2})
        claim = Claim(id="a", kind="actor", role="Big", job="01", state="queued", age=30, bundles=({"GPU": 9},))
        return replace(super().look(), books=Books(nodes=(node,), claims=(claim,)))


def test_the_figures_of_a_cluster(follow):
    _, texts = follow(44, one_busy_and_one_idle, "--expect=max_idle=20s")
    now = parsed(texts[-1])
    parts = {part: seconds for (part,), seconds in now["reserved_gpu_seconds_total"].items()}
    assert parts == pytest.approx({"empty": 0, "starting": 0, "busy": 37, "idle": 18.5, "unknown": 0}, abs=1.5)
    assert now["kind_gpu_seconds_total"]["actors Model", "busy", "01"] == pytest.approx(parts["busy"])
    assert now["holder_idle_seconds"] == {("1", "Model[1]", "head", "01"): pytest.approx(40, abs=2)}
    by_card = [
        list(now[f"gpu_{name}"].values()) for name in ("reserved_ratio", "utilisation_ratio", "memory_used_bytes")
    ]
    assert by_card == [[1, 0.5], [0.4, 0.4], [500 * 2**20] * 2]
    for name in ("check_failing", "check_failures_total"):
        assert {check: value for (check,), value in now[name].items() if value} == {"max_idle": 1}
    assert [now[name][()] for name in ("following", "simulated", "observation_gaps")] == [1, 0, 0]


def test_waits_are_given_by_reason(follow):
    now = parsed(follow(10, one_busy_and_one_idle, cluster=WithWait)[1][-1])
    assert (now["waiting_requests"], now["longest_wait_seconds"]) == ({("too_many_gpus",): 1}, {("too_many_gpus",): 30})


def test_the_file_claims_nothing_of_the_present_before_the_first_look_and_after_the_end(follow):
    _, texts = follow(20, one_busy_and_one_idle)
    assert parsed(texts[0]) == {"following": {(): 1}, "last_look_timestamp_seconds": {(): 0}}
    left = parsed(follow.file.read_text())
    assert (left["following"], "reserved_gpu_seconds_total" in left) == ({(): 0}, True)
    assert not [name for name in left if name.startswith(("gpu_", "holder_", "check_failing", "observation"))]
    assert (follow.file.stat().st_mode & 0o777, list(follow.file.parent.iterdir())) == (0o644, [follow.file])


def test_a_cluster_that_cannot_be_read_looks_neither_fresh_nor_healthy(follow):
    def script(cluster):
        one_busy_and_one_idle(cluster)
        if cluster.now > 20:
            cluster.node.changes = {"error": "NVML did not answer", "survey": None}

    _, texts = follow(170, script)
    blind, stale = parsed(texts[10]), parsed(texts[-1])
    assert (blind["observation_gaps"], "gpu_reserved_ratio" in blind) == ({(): 1}, False)
    assert stale["last_look_timestamp_seconds"][()] == pytest.approx(blind["last_look_timestamp_seconds"][()], abs=0.5)
    assert "check_failing" not in stale


def test_counters_never_go_down(follow):
    series = [parsed(text) for text in follow(200, Sweep(), gpus=4)[1][1:]]
    for name in ("reserved_gpu_seconds_total", "kind_gpu_seconds_total"):
        for key in series[-1][name]:
            values = [now.get(name, {}).get(key, 0) for now in series]
            assert values == sorted(values)
    assert sum(series[-1]["reserved_gpu_seconds_total"].values()) == pytest.approx(4 * 193, abs=12)


def test_series_are_bounded_and_go_with_their_holders(follow, monkeypatch):
    monkeypatch.setattr(figures, "_KEPT_FOR", 10)

    def script(cluster):
        for pid in range(100, 170) if not cluster.now else ():
            cluster.node.actor(pid, 0, share=0.01, job=f"{pid}")
        for pid in list(cluster.node.workers) if cluster.now > 22 else ():
            cluster.end(pid)

    texts = follow(52, script)[1]
    crowded, empty = parsed(texts[6]), parsed(texts[-1])
    assert len(crowded["holder_idle_seconds"]) == figures.MOST_HOLDERS + 1
    assert crowded["holder_idle_seconds"]["", "(other)", "", "(other)"] == pytest.approx(20, abs=2)
    assert len(crowded["kind_gpu_seconds_total"]) == 5 * (figures.MOST_KINDS + 1)
    totals = [sum(crowded[name].values()) for name in ("kind_gpu_seconds_total", "reserved_gpu_seconds_total")]
    assert totals[0] == pytest.approx(totals[1])
    assert ("holder_idle_seconds" in empty, {key[0] for key in empty["kind_gpu_seconds_total"]}) == (False, {"(other)"})


@needs_promtool
def test_users_text_stays_text_and_loses_its_secrets(follow, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", secret := "made-up-5f4dcc3b5aa765d6")

    def script(cluster):
        one_busy_and_one_idle(cluster)
        cluster.node.describe_actor(101, name=f'a"}} 1\nb\\ \udc80 {secret}' + "x" * 500, class_name=f"C{secret}")

    ran, texts = follow(20, script, "--expect=max_idle=5s", cluster=WithWait)
    [(_, holder, *_)] = parsed(texts[-1])["holder_idle_seconds"]
    assert (holder[:8], len(holder)) == ('a"} 1 b\\', 100)
    assert "5f4dcc" not in "".join([*texts, ran.stderr, ran.stdout.partition("FAIL inspect")[0]])
    checked = subprocess.run(["promtool", "check", "metrics"], input=texts[-1], text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_later_failure_to_write_is_told_once_and_ends_nothing(follow):
    def script(cluster):
        one_busy_and_one_idle(cluster)
        if 10 < cluster.now < 30:
            shutil.rmtree(follow.file.parent, ignore_errors=True)
        else:
            follow.file.parent.mkdir(exist_ok=True)

    ran, _ = follow(40, script)
    assert (ran.exit_code, ran.stderr.count("metrics cannot be written there: No such file")) == (0, 1)
    assert parsed(follow.file.read_text())["reserved_gpu_seconds_total"]["busy",] > 30


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@pytest.mark.parametrize(("options", "host"), [([], "127.0.0.1"), (["--metrics-address=127.0.0.2"], "127.0.0.2")])
def test_the_port_is_on_loopback_and_is_closed_at_the_end(follow, options, host):
    port, seen = free_port(), []

    def listening():
        return [
            it.laddr.ip for it in psutil.Process().net_connections() if it.status == "LISTEN" and it.laddr.port == port
        ]

    def script(cluster):
        one_busy_and_one_idle(cluster)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{host}:{port}/metrics"
        ) as answer:
            seen.append((listening(), parsed(answer.read().decode())))

    _, texts = follow(8, script, f"--metrics-port={port}", *options)
    assert (seen[-1], listening()) == (([host], parsed(texts[-1])), [])
    assert seen[-1][1]["last_look_timestamp_seconds"][()] == pytest.approx(time.time(), abs=60)


def test_bad_options_are_refused_before_any_look(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        complaints = {
            f"--follow --metrics-port={taken.getsockname()[1]}": "already in use; give another --metrics-port",
            f"--follow --metrics-file={tmp_path}/missing/a.prom": "cannot be written there: No such file",
            f"--follow --metrics-file={tmp_path}/notes": "exists, and is not a file of these metrics",
            f"--follow --metrics-file={tmp_path}": "exists, and is not a file of these metrics",
            "--follow --metrics-port=9 --metrics-address=a..b": "give another --metrics-address",
            "--follow --metrics-port=0": "not in the range",
            "--follow --metrics-address=127.0.0.1": "--metrics-address needs --metrics-port",
            "--for=1m --metrics-port=9400": "--metrics-port needs --follow",
            "--metrics-file=a.prom": "--metrics-file needs --follow",
        }
        with followed_for(0, BusyCluster(lambda _: pytest.fail("it looked"))):
            for options, complaint in complaints.items():
                ran = CliRunner().invoke(main, ["inspect", *options.split()])
                assert (ran.exit_code, complaint in ran.stderr) == (2, True), ran.stderr
    assert (tmp_path / "notes").read_text() == "mine"


@needs_promtool
def test_each_alert_fires_and_keeps_quiet_when_it_should():
    cases = Path(__file__).with_name("alert_cases.yml")
    tested = subprocess.run(["promtool", "test", "rules", cases], text=True, capture_output=True)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    for line in Path(metrics.__file__).with_name("alerts.yml").read_text().splitlines():
        if "- alert: " in line:
            assert f'alertname="{line.split()[-1]}"' in cases.read_text()
