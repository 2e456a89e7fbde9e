"""Monitoring, forgetting, and the schedules."""

import json
import shutil

import httpx
import pytest
import soundfile
from helpers import LABELS, make_patients, read_rows, write_rows
from scipy import signal
from serving import Running, free_port, until

from speechgrade.core.files import file_digest, files_under


def test_monitoring_flags_a_changed_microphone_and_a_fall_in_accuracy_and_nothing_else(
    copy, clinic, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(copy.root)

    def monitor(rows):
        status, output, errors = cli(
            "monitor", "--json", *(["--manifest", write_rows(tmp_path / "new.csv", rows)] if rows else [])
        )
        assert status == 0, errors
        return json.loads(output)[0]

    assert [monitor(None)[key] for key in ("patients", "drift", "accuracy", "flagged")] == [0, None, None, []]
    rows = [row | {"speaker": f"new {row['speaker']}"} for row in make_patients(tmp_path, range(3, 33, 2), take=1000)]
    found = monitor(rows)
    assert (found["flagged"], found["accuracy"]["patients"], found["accuracy"]["accuracy"] > 0.9) == ([], 15, True)
    assert monitor([row | {"label": LABELS[LABELS.index(row["label"]) - 1]} for row in rows])["flagged"] == ["accuracy"]
    # Neither held-out patients nor those whom it was trained on are scored.
    assert (
        monitor([row | {"path": clinic / row["path"]} for row in read_rows(clinic / "manifest.csv")])["accuracy"]
        is None
    )
    for row in rows:
        samples, rate = soundfile.read(tmp_path / row["path"])
        soundfile.write(tmp_path / row["path"], signal.lfilter(*signal.butter(1, 3000, fs=rate), samples), rate)
    assert "background noise" in monitor(rows)["flagged"]
    assert "PLANTED" not in (copy.root / "reports/study/monitoring/study.json").read_text()


@pytest.mark.integration
def test_forget_leaves_no_trace_and_keeps_everyone_else(copy, clinic):
    from speechgrade.core.uploads import Upload, keep
    from speechgrade.core.workspace import Workspace
    from speechgrade.platform import dvc

    workspace, splits = Workspace(copy.root), copy.read("data/study/splits.json")["patients"]
    gone, other = [name for name, entry in splits.items() if entry["side"] == "development"][:2]
    # The recordings are the workspace's own, and DVC has them.
    shutil.copytree(clinic / "audio", copy.root / "data/study/audio")
    shutil.copyfile(clinic / "manifest.csv", copy.root / "data/study/manifest.csv")
    (copy.root / "data/study/source.json").write_text(json.dumps({"format": 1, "manifest": "data/study/manifest.csv"}))
    dvc.track(workspace, workspace.data)
    copy.commit()
    for name in (gone, other):
        keep(workspace.study("study"), name, [Upload("a.wav", "pa", name.encode() + b"'s upload")], {})
    recordings = [path.read_bytes() for path in (clinic / "audio" / gone).iterdir()]
    table = next((copy.root / "outputs/study/features").glob("*.parquet"))
    import pandas as pd

    vectors = {
        name: rows["embedding"].iloc[0].tobytes()[:64] for name, rows in pd.read_parquet(table).groupby("patient")
    }
    objects = dvc.objects(workspace)
    spared = {
        name
        for name, path in objects.items()
        if path.read_bytes()[:4] == b"RIFF" and path.read_bytes() not in recordings
    }

    assert "Did you mean" in copy("speechgrade", "forget", gone + "x", status=1).stderr
    assert "Nothing was removed" in copy("speechgrade", "forget", gone, status=2).stderr
    assert dvc.objects(workspace) == objects
    said = copy("speechgrade", "forget", gone.lower(), "--yes").stdout
    commits = copy("git", "rev-list", "--all", "--abbrev-commit").stdout.split()
    for text in (
        "models:/study/1",
        "MLflow runs whose",
        "data/study/manifest.csv",
        ".txt: store.",
        f"in full: {', '.join(commits)}.",
    ):
        assert text in said

    def holders(*marks):
        return {path for path in files_under(copy.root) if any(mark in path.read_bytes() for mark in marks)}

    assert not holders(vectors[gone], *recordings, gone.encode() + b"'s upload")
    assert len(holders(vectors[other])) >= 3
    assert holders(other.encode() + b"'s upload")
    manifest = file_digest(clinic / "manifest.csv")
    assert not [path for path in holders(gone.encode()) if file_digest(path) != manifest and path.suffix != ".dir"]
    assert spared <= dvc.objects(workspace).keys()

    # Nor does an older commit's data bring them back.
    shutil.rmtree(copy.root / "data/withdrawn")
    copy("dvc", "repro")
    report = copy.read("reports/study/metrics.json")
    assert (report["development"]["patients"], report["flow"][0]["step"]) == (29, "Excluded: consent withdrawn")
    assert not holders(vectors[gone])
    assert len(copy.predict(clinic / "new.csv")) == 3


@pytest.mark.integration
def test_scheduled_runs_on_a_real_prefect_server(copy, clinic):
    rows, port = read_rows(clinic / "manifest.csv"), free_port()
    manifest = write_rows(clinic / "scheduled.csv", rows)
    (copy.root / "data/study/source.json").write_text(json.dumps({"format": 1, "manifest": str(manifest)}))
    assert "is no cron expression" in copy("speechgrade", "schedule", "--cron", "daily", status=2).stderr
    # Fifteen new patients, and one more who lacks a task.
    write_rows(manifest, rows := rows + make_patients(clinic, range(40, 56))[:-1])
    shell = copy.at(
        copy.root,
        PREFECT_RUNNER_POLL_FREQUENCY="1",
        PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS="1",
    )
    options = ["--cron", "* * * * *", "--monitor-cron", "0 0 29 2 *", "--port", port]
    with (
        Running(shell, "schedule", *options),
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False) as api,
    ):

        def post(path, **options):
            """Prefect answers 503 while its database is busy, and its own client then tries again."""
            return until(lambda: (reply := api.post(path, **options)).status_code != 503 and reply).raise_for_status()

        def ended():
            wanted = {
                "flow_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
                "sort": "START_TIME_ASC",
            }
            return post("/flow_runs/filter", json=wanted | {"deployments": {"name": {"like_": "study"}}}).json()

        def ask(deployment):
            run = post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()["id"]
            return until(lambda: [each["state_name"] for each in ended() if each["id"] == run], 240)[0]

        (first, *_) = until(ended, 300)
        assert (first["state_name"], first["auto_scheduled"]) == ("Promoted", True)
        deployments = {each["entrypoint"].rpartition(":")[2]: each for each in post("/deployments/filter").json()}
        post(f"/deployments/{deployments['retrain_if_new']['id']}/pause_deployment")
        assert (len(copy.looks()), copy.registry()["aliases"]) == (1, {"champion": 2})
        decision = json.loads(sorted(copy.root.glob("registry/promotions/study/study/*"))[-1].read_text())
        assert "new patients, macro-F1 less the champion's" in decision["gates"][-1]["reason"]
        before = (copy.root / "dvc.lock").stat().st_mtime_ns
        assert (ask(deployments["retrain_if_new"]), (copy.root / "dvc.lock").stat().st_mtime_ns) == (
            "Unchanged",
            before,
        )
        assert ask(deployments["monitor"]) == "Quiet"
        write_rows(manifest, [*rows, rows[0] | {"speaker": "other"}])
        assert (ask(deployments["retrain_if_new"]), copy.registry()["aliases"]) == ("Failed", {"champion": 2})

        from speechgrade.core.locking import run_lock
        from speechgrade.core.workspace import Workspace

        with run_lock(Workspace(copy.root), "another run"):
            assert ask(deployments["retrain_if_new"]) == "Skipped"
        assert (
            "access-control-allow-origin" not in api.get("/health", headers={"Origin": "https://example.org"}).headers
        )
    # The run that failed does not stand in a rollback's way.
    copy("speechgrade", "rollback")
    assert copy.registry()["aliases"] == {"champion": 1, "challenger": 2}


@pytest.mark.integration
def test_ui_serves_the_workspaces_own_runs_and_flows_until_it_is_stopped(copy):
    ports = [free_port(), free_port()]
    with (
        Running(copy, "ui", "--port", ports[0], "--prefect-port", ports[1]) as ui,
        httpx.Client(trust_env=False) as client,
    ):
        mlflow, prefect = (f"http://127.0.0.1:{port}" for port in ports)
        assert (f"MLflow: {mlflow}" in ui.output, f"Prefect: {prefect}" in ui.output) == (True, True)
        assert client.get(f"{mlflow}/api/2.0/mlflow/registered-models/get?name=study").json()["registered_model"][
            "aliases"
        ]
        assert [flow["name"] for flow in client.post(f"{prefect}/api/flows/filter").json()] == ["speechgrade-retrain"]
        assert "Prefect" in client.get(prefect, follow_redirects=True).text
    for url in (mlflow, prefect):
        with pytest.raises(httpx.ConnectError):
            httpx.get(url, trust_env=False)
