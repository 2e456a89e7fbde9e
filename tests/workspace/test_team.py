"""Team mode, on real servers: MLflow on PostgreSQL, Feast on Redis, Prefect, and an S3 remote."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest
import redis
from helpers import make_patients, read_rows
from serving import Server, Service, free_port, until

from speechgrade.core.privacy import QUIET

MISSING = [name for name in ("initdb", "postgres", "redis-server", "rclone") if not shutil.which(name)]
STAMP = 1  # The one key in Redis that is not a patient.
OVERTAKEN = """
import sys
from speechgrade.entry.cli import main
from speechgrade.platform.feast import Store

def overtaken(store, tables, write=Store.materialise):
    store.stamp = "another clone's"
    write(store, tables)

Store.materialise = overtaken
sys.exit(main(["stage", "register", "study"]))
"""
pytestmark = [pytest.mark.integration, pytest.mark.skipif(bool(MISSING), reason=f"not on the PATH: {MISSING}")]


@pytest.fixture
def team(terminal, tmp_path):
    ports = {name: free_port() for name in ("postgres", "redis", "s3", "mlflow", "prefect")}
    at = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_EC2_METADATA_DISABLED": "true"}
    settings = keys | {
        "AWS_ENDPOINT_URL": f"http://{at['s3']}",
        "MLFLOW_TRACKING_URI": f"http://{at['mlflow']}",
        "PREFECT_API_URL": f"http://{at['prefect']}/api",
        "FEAST_REDIS": at["redis"],
    }
    own = {"PREFECT_HOME": str(tmp_path / "prefect"), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    (tmp_path / "s3/team").mkdir(parents=True)
    with TemporaryDirectory() as database, ExitStack() as stack:

        def start(name, *command, **options):
            options = {"cwd": tmp_path, "env": terminal.environment | QUIET | own} | options
            return stack.enter_context(Server(tmp_path / f"{name}.log", ports[name], *command, **options))

        # PostgreSQL does not run as root.
        owner = {"user": "nobody", "cwd": database} if os.geteuid() == 0 else {}
        if owner:
            shutil.chown(database, "nobody")
        subprocess.run(["initdb", "-U", "team", "-A", "trust", "-E", "UTF8", "-N", database], check=True, **owner)
        start(
            "postgres", "postgres", "-D", database, "-h", "127.0.0.1", "-p", ports["postgres"], "-k", "", **owner
        ).ready()
        store = ["--backend-store-uri", f"postgresql+psycopg://team@{at['postgres']}/postgres", "--workers", 1]
        servers = [
            start("mlflow", "mlflow", "server", *store, "--port", ports["mlflow"]),
            start("prefect", "prefect", "server", "start", "--no-ui", "--port", ports["prefect"]),
            start("redis", "redis-server", "--bind", "127.0.0.1", "--port", ports["redis"], "--save", ""),
            start("s3", "rclone", "serve", "s3", "--addr", at["s3"], "--auth-key", "key,secret", "s3"),
        ]
        for server in servers:
            server.ready()
        yield SimpleNamespace(settings=settings, mlflow=servers[0], redis=servers[2])


def test_a_team_shares_its_registry_features_flows_and_data(team, new_study, clinic, tiny_encoder, tmp_path):
    first = new_study.copy(tmp_path / "first").at(tmp_path / "first", **team.settings)
    local = "type: sqlite\n  path: ../.speechgrade/feast/online.db"
    first.edit("features/feature_store.yaml", local, "type: redis\n  connection_string: ${FEAST_REDIS}")
    first("dvc", "remote", "add", "--default", "team", "s3://team/dvc")
    first("speechgrade", "run")
    first.commit()
    first("dvc", "push")
    assert not [*first.root.rglob("mlflow.db"), *first.root.rglob("online.db"), *first.root.rglob("prefect.db")]
    client, online = httpx.Client(trust_env=False), redis.Redis("127.0.0.1", team.redis.port)
    (flow,) = client.post(f"{team.settings['PREFECT_API_URL']}/flow_runs/filter").json()
    assert (flow["state_name"], online.dbsize()) == ("Completed", 36 + STAMP)

    def versions():
        found = client.get(f"{team.settings['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/model-versions/search").json()
        return sorted(each["version"] for each in found["model_versions"])

    # A colleague computes and registers nothing, and puts back what Redis has lost or had wrong.
    first("git", "clone", ".", tmp_path / "second")
    second = first.at(tmp_path / "second")
    second("dvc", "pull")
    for key in online.keys():  # noqa: SIM118
        online.hdel(key, *(field for field in online.hkeys(key) if not field.startswith(b"_ts")))
    assert "Stage 'embed@study' didn't change" in second("dvc", "repro").stdout
    online.flushall()
    second("dvc", "repro", "--single-item", "register@study")
    assert (versions(), online.dbsize()) == (["1"], 36 + STAMP)
    assert [each["label"] for each in first.at(tmp_path).predict(clinic / "new.csv")] == ["reduced", "poor", "normal"]

    # MLflow goes away while the run is logging to it.
    with Service(second) as service:

        def ask():
            return service.post("/grade/patient", json={"patient": "PLANTED004"})

        first.use_rows(clinic, read_rows(clinic / "manifest.csv") + make_patients(clinic, range(80, 89)))
        logged = team.mlflow.log.read_text().count("runs/log-batch")
        options = {"cwd": first.root, "env": first.environment, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["speechgrade", "run"], **options) as run:
            until(lambda: team.mlflow.log.read_text().count("runs/log-batch") > logged or run.poll() is not None, 300)
            team.mlflow.__exit__()
            said = run.communicate()[1]
        assert (run.returncode, "MLflow: " in said, "Traceback" in said) == (1, True, False), said
        until(lambda: service.get("/health").json()["status"] == "degraded")
        assert ask().json()["model"]["version"] == "1"
        report, looks = first.read("reports/study/metrics.json"), first.looks()
        team.mlflow.__enter__().ready()
        first("speechgrade", "run")
        assert (first.read("reports/study/metrics.json"), first.looks(), versions()) == (report, looks, ["1", "2"])
        until(lambda: ask().json()["model"]["version"] == "2")

        first("speechgrade", "forget", "PLANTED004", "--yes")
        assert (ask().status_code, online.dbsize()) == (404, 44 + STAMP)

        # The colleague is now behind, and can neither bring that patient back nor drop the new ones.
        assert "It is left as it is" in second("dvc", "repro", "--single-item", "register@study").stderr
        assert "git pull" in second("speechgrade", "forget", "PLANTED005", "--yes", status=1).stderr
        second.use_rows(clinic, read_rows(clinic / "manifest.csv")[6:])
        assert "git pull" in second("dvc", "repro", status=255).stderr
        assert (ask().status_code, online.dbsize()) == (404, 44 + STAMP)
        first("dvc", "repro")
        first.commit()
        first("dvc", "push")
        second("git", "stash", "--include-untracked")
        second("git", "pull")
        second("dvc", "pull", "--force")
        second("speechgrade", "forget", "PLANTED005", "--yes")
        assert online.dbsize() == 43 + STAMP

        # A clone that is overtaken as it writes leaves none of its rows.
        shutil.rmtree(second.root / ".speechgrade/feast/synced")
        assert "at the same time" in second(sys.executable, "-c", OVERTAKEN, status=1).stderr
        assert online.dbsize() == STAMP
        online.flushall()
        second("speechgrade", "stage", "register", "study")
        assert online.dbsize() == 43 + STAMP
        team.redis.__exit__()
        assert service.post("/grade/patient", json={"patient": "PLANTED006"}).status_code == 503

    embed = ["speechgrade", "embed", clinic / "new.csv", "--encoder", tiny_encoder, "--out"]
    first(*embed, "s3://team/new.parquet")
    assert len(pd.read_parquet(Path(tmp_path, "s3/team/new.parquet"))) == 6
    assert "cannot be reached" in first(*embed, "s3://absent/new.parquet", status=1).stderr
