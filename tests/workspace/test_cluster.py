"""Extraction and sweeps on a real Ray cluster."""

import subprocess

import pytest
from cluster import two_nodes
from helpers import write_rows, write_sound
from serving import free_port, until

pytestmark = pytest.mark.integration


def test_a_cluster_gives_what_one_machine_does_and_outlives_a_node(new_study, tiny_encoder, tmp_path):
    local = new_study.copy(tmp_path / "local")
    local.set_arms("forest: {classifier: forest, layers: final, grid: {trees: [10]}}")
    write_sound(tmp_path / "long.wav", seconds=4)
    rows = [{"path": "long.wav", "speaker": "A", "start": n / 1000, "end": 2 + n / 1000} for n in range(1500)]
    embed = ["speechgrade", "embed", write_rows(tmp_path / "m.csv", rows), "--encoder", tiny_encoder, "--out"]
    with two_nodes(local.environment) as cluster:
        spread = local.copy(tmp_path / "spread").at(tmp_path / "spread", **cluster.settings)
        assert spread("dvc", "repro", "compare@study").stderr.count("Using the Ray cluster: 2 cores") == 2
        assert sorted(text.count("Loading encoder") for text in cluster.said())[-2:] == [1, 1]

        options = {"cwd": spread.root, "env": spread.environment, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*embed, "t.parquet"], **options) as run:
            until(lambda: "".join(cluster.said()).count("Loading encoder") == 4 or run.poll() is not None)
            cluster.kill_second()
            assert run.poll() is None
            assert "Embedded 1,500 recordings" in run.communicate()[1]

    local("dvc", "repro", "compare@study")
    local(*embed, "t.parquet")
    for pattern in ("t.parquet", "outputs/study/features/*", "outputs/study/arms/forest/*"):
        ours, theirs = ([path.read_bytes() for path in sorted(each.root.glob(pattern))] for each in (spread, local))
        assert ours == theirs != []

    away = local.at(local.root, RAY_ADDRESS=f"127.0.0.1:{free_port()}")
    assert "Embedded 0 recordings" in away(*embed, "t.parquet").stderr
    assert "Ray does not answer" in away(*embed, "t.parquet", "--layer", "1", status=1).stderr
