import json
import shutil
import subprocess
import sys

import pytest
from helpers import LABELS, TASKS, read_rows, write_rows

from speechgrade.core.errors import DataError
from speechgrade.core.metrics import METRICS
from speechgrade.core.model import Model
from speechgrade.core.privacy import QUIET


def recorded(study, split):
    rows = read_rows(study.root / "reports/study/predictions.csv")
    return {r["speaker"]: [float(r[f"probability_{x}"]) for x in LABELS] for r in rows if r["split"] == split}


def test_the_run_ends_with_a_report_and_a_champion(study):
    assert "models:/study@champion" in study.first_run.stdout
    assert "Set aside: speaker PLANTED036 lacks task 兔子" in study.first_run.stderr
    report, registry = study.read("reports/study/metrics.json"), study.registry()
    assert (report["development"]["patients"], report["held_out"]["patients"]) == (30, 6)
    assert report["development"]["macro_f1"] > 0.9
    assert report["cohort"]["set_aside"] == {"normal": 1, "reduced": 0, "poor": 0}
    assert registry["aliases"] == {"champion": 1}
    (run,) = registry["runs"]
    for side in ("development", "held_out"):
        assert [run["metrics"][f"{side}/{key}"] for key in METRICS] == [report[side][key] for key in METRICS]
    assert run["tags"]["lock"] == registry["locks"]["1"] == study.read("outputs/study/model/lock.json")["lock"]
    assert {"figures", "tables", "report.html"} <= set(run["artifacts"])
    assert len(study.looks()) == 1


def test_nothing_changes_when_nothing_changed(study):
    stores = [study.root / ".speechgrade" / name for name in ("mlflow/mlflow.db", "feast/online.db")]
    before = [path.read_bytes() for path in stores]
    lines = study("dvc", "repro").stdout.splitlines()
    ran = [line.split("'")[1] for line in lines if line.startswith("Running stage")]
    assert ran == ["fingerprint", "scan@study", "split@study", "register@study"]
    assert "models:/study@champion" in study("speechgrade", "run").stdout
    assert study("git", "status", "--short").stdout == ""
    assert [path.read_bytes() for path in stores] == before


def test_predict_gives_what_the_evaluation_recorded(study, clinic):
    expected = recorded(study, "held_out")
    rows = [row for row in read_rows(clinic / "manifest.csv") if row["speaker"] in expected]
    grades = study.predict(write_rows(clinic / "held_out.csv", rows[::-1]))
    assert [list(grade) for grade in grades] == [
        ["speaker", "visit", "label", "probabilities", "possible", "refer", "task_effects", "warnings"]
    ] * 6
    for grade in grades:
        assert [grade["probabilities"][x] for x in LABELS] == pytest.approx(expected[grade["speaker"]], abs=1e-9)
    assert [grade["label"] for grade in study.predict(clinic / "new.csv")] == ["reduced", "poor", "normal"]


def test_predict_lists_every_fault_and_grades_nobody(study, clinic):
    rows = read_rows(clinic / "new.csv")
    rows[0]["path"], rows[5]["path"] = "absent.wav", "new.csv"
    del rows[2]
    manifest = write_rows(clinic / "faulty.csv", rows)
    done = study("speechgrade", "predict", manifest, "--model", "models:/study@champion", status=1)
    assert done.stdout == ""
    for text in ("row 2: absent.wav cannot be read", "row 4: speaker PLANTED101 lacks task pa", "row 6: new.csv"):
        assert text in done.stderr
    assert (
        "Did you mean 'study'"
        in study("speechgrade", "predict", manifest, "--model", "models:/stud@x", status=1).stderr
    )


def test_no_patient_id_reaches_git_or_mlflow(study):
    assert "PLANTED" in (study.root / "data/study/splits.json").read_text()
    history = study("git", "log", "--patch", "--text").stdout
    assert "dvc.lock" in history
    assert "registry/ledger/" in history
    assert "PLANTED" not in history
    files = [path for path in (study.root / ".speechgrade/mlflow").rglob("*") if path.is_file()]
    assert not [path for path in files if b"PLANTED" in path.read_bytes()]
    assert not [path for path in files if path.suffix in (".pkl", ".pickle", ".bin")]


def test_a_model_refuses_to_be_scored_on_its_own_patients(study):
    model = Model.load(study.root / "outputs/study/model")
    model.require_unseen(recorded(study, "held_out"))
    for patient in recorded(study, "development"):
        with pytest.raises(DataError, match=f"trained on {patient}"):
            model.require_unseen([patient])


def test_the_pyfunc_grades_raw_audio_with_no_workspace_encoder_or_package(study, clinic, tiny_encoder, tmp_path):
    (folder,) = study.root.glob(".speechgrade/mlflow/artifacts/study/models/*/artifacts")
    shutil.copytree(folder, tmp_path / "model")
    code = f"""
import mlflow, pandas as pd, pathlib, sys
model = mlflow.pyfunc.load_model("model")
assert sys.modules["speechgrade"].__file__.startswith(str(pathlib.Path.cwd()))
rows = pd.read_csv({str(clinic / "new.csv")!r})
rows["audio"] = [pathlib.Path({str(clinic)!r}, path).read_bytes() for path in rows["path"]]
print(model.predict(rows[["speaker", "task", "audio"]]).to_json(orient="records", double_precision=15))
"""
    away = tiny_encoder.rename(tmp_path / "away")
    try:
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=study.environment | QUIET, capture_output=True
        )
    finally:
        away.rename(tiny_encoder)
    assert done.returncode == 0, done.stderr.decode()
    for found, expected in zip(json.loads(done.stdout), study.predict(clinic / "new.csv"), strict=True):
        assert (found["speaker"], found["label"]) == (expected["speaker"], expected["label"])
        assert (found["possible"].split(" | "), found["refer"]) == (expected["possible"], expected["refer"])
        assert {x: found[f"probability_{x}"] for x in LABELS} == pytest.approx(expected["probabilities"])


def test_feasts_own_command_loads_the_repo_and_serves_a_patient(copy):
    copy.environment = copy.environment | {"PYTHONWARNINGS": "ignore"}
    copy("feast", "-c", "features", "apply")
    view = f"study_patients_{copy.read('reports/study/metrics.json')['lineage']['online_version']}"
    done = copy("feast", "-c", "features", "get-online-features", "-e", "patient=PLANTED003", "-f", f"{view}:embedding")
    assert len(json.loads(done.stdout)["embedding"][0]) == 2 * len(TASKS) * 64


def test_a_changed_model_does_not_load(copy, clinic):
    (description,) = copy.root.glob(".speechgrade/mlflow/artifacts/study/models/*/artifacts/artifacts/model/model.json")
    description.write_text(description.read_text().replace('"normal"', '"poor"', 1))
    done = copy("speechgrade", "predict", clinic / "new.csv", "--model", "models:/study@champion", status=1)
    assert "not the one that was locked" in done.stderr
