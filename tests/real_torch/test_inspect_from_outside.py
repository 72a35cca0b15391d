"""`inspect` on a cluster whose workers run a CUDA build of torch."""

import pytest

from placement_checks.evidence import files
from tests.integration.inspection import cluster as clusters

pytestmark = pytest.mark.ray


def test_a_fork_that_keeps_a_dead_actors_card_is_found_beside_a_sound_actor(tmp_path):
    with clusters.running(is_simulated=False) as cluster, cluster.job("torch_with_fork", tmp_path, workers=2):
        status, answer = cluster.inspect(tmp_path)
    [result] = answer["results"]
    assert (status, [check["name"] for check in result["checks"] if check["verdict"] == "fail"]) == (1, ["released"])
    states = sorted(occupant["state"] for card in answer["cards"] for occupant in card["occupants"])
    assert states == ["in use", "left by finished work"]
    [dead] = [process for process in files.load(tmp_path / result["evidence"]).processes if process.gone is not None]
    assert len(dead.kept_by) == 1
