"""The second paper's study, from a manifest to a model for each aetiology."""

import json
import sys

import pandas as pd
import pytest
from helpers import TONES, read_rows, tone_speaker, write_rows
from serving import Service

CURVES = """
import json, mlflow
client = mlflow.MlflowClient("sqlite:///.speechgrade/mlflow/mlflow.db")
(run,) = client.search_runs([client.get_experiment_by_name("study").experiment_id], "run_name = 'cp, seed 1'")
print(json.dumps([point.value for point in client.get_metric_history(run.info.run_id, "stages_2_3/loss")]))
"""


@pytest.fixture(scope="module")
def trained(new_contrastive):
    shell = new_contrastive.copy(new_contrastive.root.with_name("ws"))
    shell.first_run, shell.rows = shell("speechgrade", "run"), new_contrastive.rows
    return shell


@pytest.mark.integration
def test_the_study_from_audio_to_serving(trained, tmp_path):
    """In one test, so that one worker trains it."""
    report, folder = trained.read("reports/study/metrics.json"), trained.root.parent
    cp, pd_ = (report["models"][f"study-{name}"] for name in ("cp", "pd"))
    assert "not promoted (not enough evidence), and stays models:/study-cp@challenger" in trained.first_run.stdout
    assert (len(trained.looks()), report["looks"], cp["development_speakers"]) == (1, 1, "out of fold")
    assert report["held_out"]["macro_f1"] == pytest.approx(
        (cp["held_out"]["macro_f1"] + pd_["held_out"]["macro_f1"]) / 2
    )
    arms = {arm["arm"]: len(arm["speaker"]["by_seed"]) for arm in cp["comparison"]["arms"]}
    assert arms == dict.fromkeys(("own", "own_clinical", "mixed", "mixed_clinical", "mixed_own_head"), 2) | {
        "frozen": 1,
        "frozen_lower": 1,
    }
    assert cp["comparison"]["arms"][0]["speaker"]["by_seed"][0] == pytest.approx(cp["held_out"]["macro_f1"])
    left_out = {(each["group"], each["independent"]) for each in cp["leave_out"]}
    assert {("speakers", True), ("speakers", False), ("corpus a", True), ("corpus a", False)} <= left_out
    notes = " ".join(report["notes"])
    assert ("a in zh: 2 pseudo-labels" in notes, "pd has no grade in two languages" in notes) == (True, True)
    assert len(json.loads(trained.quietly(sys.executable, "-c", CURVES).stdout)) == 3
    trained.commit()
    assert (
        "PLANTED"
        not in trained("git", "log", "--patch", "--text").stdout
        + (trained.root / "reports/study/report.html").read_text()
    )
    assert not [
        path
        for path in (trained.root / ".speechgrade/mlflow").rglob("*.*")
        if path.is_file() and b"PLANTED" in path.read_bytes()
    ]

    # Serving gives what the evaluation recorded, each patient by their own aetiology's model.
    held_out = {
        (r["model"], r["speaker"]): float(r["probability_mild"])
        for r in read_rows(trained.root / "reports/study/predictions.csv")
        if r["split"] == "held_out"
    }
    rows = {
        name: row
        for row in trained.rows
        if (f"study-{row['aetiology']}", name := f"{row['corpus']}/{row['speaker']}") in held_out
    }
    expected = {name: held_out[f"study-{row['aetiology']}", name] for name, row in rows.items()}
    grades = trained.predict(write_rows(folder / "held_out.csv", list(rows.values())), "challenger")
    assert {grade["speaker"]: grade["probabilities"]["mild"] for grade in grades} == pytest.approx(expected, abs=1e-4)
    assert (
        "this model is for cp alone"
        in trained("speechgrade", "predict", folder / "held_out.csv", "--model", "models:/study-cp/1", status=1).stderr
    )
    with Service(trained, "--alias", "challenger") as service:
        name = next(name for name, row in rows.items() if row["aetiology"] == "pd")
        answer = service.post("/grade/patient", json={"patient": name, "aetiology": "pd"}).json()
        assert (answer["model"]["name"], answer["probabilities"]["mild"]) == (
            "study-pd",
            pytest.approx(expected[name], abs=1e-4),
        )
        refused = [
            service.post("/grade/patient", json={"patient": name, "aetiology": other}).status_code
            for other in ("cp", "als", "")
        ]
        assert refused == [404, 404, 422]

    from speechgrade.platform.feast import FeatureStore

    online = FeatureStore(repo_path=str(trained.root / "features")).get_online_features(
        ["study_profiles:dprime_nasal"], [{"patient": name}]
    )
    profiles = pd.read_parquet(trained.root / "outputs/study/profiles/profiles.parquet").set_index("speaker")
    assert online.to_dict()["dprime_nasal"] == [profiles["dprime_nasal"][name]]
    assert profiles["label"][name] == ""

    # Held-out labels train nothing.
    write_rows(
        folder / "manifest.csv", [row | {"label": "mild"} if row in rows.values() else row for row in trained.rows]
    )
    assert "Stage 'train@study' didn't change" in trained("dvc", "repro", "train@study").stdout

    # Its encoder is an encoder, but not for a study of the speakers whom it heard.
    trained(
        "speechgrade",
        "embed",
        folder / "held_out.csv",
        "--encoder",
        "models:/study-cp@challenger",
        "--out",
        tmp_path / "e.parquet",
    )
    assert len(pd.read_parquet(tmp_path / "e.parquet")["embedding"][0]) == 256
    manifest = write_rows(folder / "labelled.csv", [row for row in trained.rows if row["label"]])
    options = ["--labels", ",".join(TONES), "--encoder", "models:/study-cp@challenger", "--study", "reuse"]
    trained("speechgrade", "init", ".", "--manifest", manifest, *options)
    assert "so they cannot be scored as unseen" in trained("dvc", "repro", "embed@reuse", status=255).stderr
    others = [
        tone_speaker(folder, number, label, 5) | {"speaker": f"other{number}"}
        for number, label in enumerate([*TONES] * 7, start=100)
    ]
    write_rows(manifest, others)
    trained("dvc", "repro", "develop@reuse")
    (spec,) = trained.read("outputs/reuse/development/model/model.json")["feature_specs"]
    assert spec == trained.read("outputs/study/model/study-cp/model.json")["feature_specs"][0]
