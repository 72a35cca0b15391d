"""A real Prometheus on loopback scrapes a real `inspect --follow`, with the alert rules that we ship."""

import contextlib
import json
import shutil
import signal
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from placement_checks import metrics
from tests.integration.inspection import cluster as clusters
from tests.unit.metrics.test_metrics import free_port, parsed
from tests.waiting import wait_for

pytestmark = [
    pytest.mark.ray,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus"),
]


@contextlib.contextmanager
def prometheus(folder, target):
    """Yields the function that gives the labels of each series that a query finds."""
    address, opener = f"127.0.0.1:{free_port()}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(Path(metrics.__file__).with_name("alerts.yml"))],
        "scrape_configs": [{"job_name": "gpus", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))

    def query(expression):
        try:
            with opener.open(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}") as answer:
                return [series["metric"] for series in json.load(answer)["data"]["result"]]
        except OSError:  # it is still starting
            return []

    options = f"--config.file={folder}/prometheus.yml --storage.tsdb.path={folder}/data --web.listen-address={address}"
    with subprocess.Popen(["prometheus", *options.split()]) as server:
        try:
            yield query
        finally:
            server.kill()


def test_a_collision_fires_an_alert(tmp_path):
    port, file = free_port(), tmp_path / "gpus.prom"
    with clusters.running() as cluster, prometheus(tmp_path, f"127.0.0.1:{port}") as query:
        following = cluster.start(tmp_path, "--follow", f"--metrics-port={port}", f"--metrics-file={file}")
        try:
            wait_for(lambda: len(query("placement_checks_gpu_reserved_ratio == 0")) == 2)
            wait_for(lambda: not query("ALERTS"))  # one is pending until the first look
            assert query("placement_checks_simulated == 1")
            with cluster.job("colliding", tmp_path, workers=2):
                wait_for(lambda: query('ALERTS{alertname="PlacementCheckFailing", check="distinct_devices"}'))
                assert query('ALERTS{alertstate="firing"}')
                wait_for(lambda: query('placement_checks_holder_idle_seconds{holder=~"train_.*"}'))
                assert len(query("placement_checks_gpu_reserved_ratio == 1")) == 2
                checked = subprocess.run(["promtool", "check", "metrics"], input=file.read_bytes(), capture_output=True)
                assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
            wait_for(lambda: not query("placement_checks_holder_idle_seconds"))
            following.send_signal(signal.SIGINT)
            _, said = following.communicate(timeout=60)
        finally:
            following.kill()
        assert (following.returncode, said.count("FAIL distinct_devices")) == (1, 1)
        assert parsed(file.read_text())["following"] == {(): 0}
        wait_for(lambda: query('ALERTS{alertname="PlacementChecksNotLooking"}'))  # it is pending for two minutes
        assert not query('ALERTS{alertname="PlacementCheckFailing"}')
