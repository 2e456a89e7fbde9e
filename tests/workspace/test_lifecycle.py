"""What happens to a study after its first run."""

import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
from helpers import make_patients, read_rows

from speechgrade.core.locking import run_lock
from speechgrade.core.withdrawn import withdraw
from speechgrade.core.workspace import Workspace


def sides(shell):
    return {name: entry["side"] for name, entry in shell.read("data/study/splits.json")["patients"].items()}


def test_a_moved_workspace_has_its_own_registry(study, copy, clinic, tmp_path):
    moved = copy.at(copy.root.rename(tmp_path / "moved here"))
    assert moved.predict(clinic / "new.csv") == study.predict(clinic / "new.csv")
    moved("dvc", "repro")
    registry = moved.registry()
    assert (registry["aliases"], len(registry["runs"])) == ({"champion": 1}, 1)
    assert registry["locations"][0].startswith(moved.root.as_uri())
    from speechgrade.platform.feast import FeatureStore

    views = FeatureStore(repo_path=str(moved.root / "features")).list_feature_views()
    assert [view.batch_source.path.startswith(str(moved.root)) for view in views] == [True] * 3
    assert moved("git", "status", "--short").stdout == ""


@pytest.mark.integration
def test_a_growing_study_through_a_failed_gate_a_clone_and_a_checkout(study, copy, clinic, tmp_path):
    originals = sorted((study.root / ".speechgrade").rglob("*"))
    champion, first_sides = study.predict(clinic / "new.csv"), sides(study)

    # Twelve new patients, a renamed one, a second visit, and a policy that the new model cannot pass.
    rows = [row | {"visit": "1"} for row in read_rows(clinic / "manifest.csv") + make_patients(clinic, range(40, 52))]
    rows += [row | {"speaker": "PLANTED001", "visit": "2"} for row in make_patients(clinic, [60])]
    renamed = next(name for name, side in first_sides.items() if side == "held_out" and name != "PLANTED001")
    rows = [row | {"speaker": "PLANTED-renamed"} if row["speaker"] == renamed else row for row in rows]
    copy.use_rows(clinic, rows)
    copy.edit("registry/policy.yaml", "min_patients_per_label: 8", "min_patients_per_label: 80")
    done = copy("speechgrade", "run")
    assert "Embedded 26 recordings" in done.stderr
    assert "stays models:/study@challenger" in done.stdout
    assert "(it must be at least 80)" in done.stdout
    assert first_sides.items() <= sides(copy).items()
    assert sides(copy)["PLANTED-renamed"] == "held_out"
    report, registry = copy.read("reports/study/metrics.json"), copy.registry()
    assert (report["looks"], {step["step"]: step["recordings"] for step in report["flow"]}["In a later visit"]) == (
        2,
        2,
    )
    assert registry["aliases"] == {"champion": 1, "challenger": 2}
    assert sorted((study.root / ".speechgrade").rglob("*")) == originals

    # A clone gets both models, and the embeddings, without computing anything or taking a look.
    copy.commit()
    copy("dvc", "push")
    copy("git", "clone", ".", tmp_path / "clone")
    clone = copy.at(tmp_path / "clone")
    assert "dvc pull" in clone("speechgrade", "run", status=1).stderr
    clone("dvc", "pull")
    assert "Stage 'develop@study' didn't change" in clone("dvc", "repro").stdout
    cloned = clone.registry()
    assert (cloned["aliases"], cloned["locks"]) == (registry["aliases"], registry["locks"])
    assert clone.predict(clinic / "new.csv") == champion
    assert "Embedded 0 recordings" in clone("dvc", "repro", "--force", "--single-item", "embed@study").stderr
    assert clone("git", "status", "--short").stdout == ""

    # Going back gives the old model again, but takes no look back and spends none.
    looks = copy.looks()
    copy("git", "checkout", "HEAD~1")
    copy("dvc", "checkout")
    copy("dvc", "repro")
    assert (copy.looks(), len(looks)) == (looks, 2)
    assert copy.registry()["aliases"] == {"champion": 1}


@pytest.mark.integration
def test_retraining_from_nothing_gives_the_same_lock_and_spends_no_look(study, copy):
    shutil.rmtree(copy.root / ".speechgrade/cache")
    assert "Embedded 72 recordings" in copy("dvc", "repro", "--force").stderr
    assert copy.read("reports/study/metrics.json") == study.read("reports/study/metrics.json")
    registry = copy.registry()
    assert (len(registry["locks"]), len(registry["runs"]), copy.looks()) == (1, 1, study.looks())


def test_held_out_labels_choose_nothing(study, copy, clinic):
    held_out = {name for name, side in sides(copy).items() if side == "held_out"}
    rows = read_rows(clinic / "manifest.csv")
    copy.use_rows(clinic, [row | {"label": "poor"} if row["speaker"] in held_out else row for row in rows])
    output = copy("dvc", "repro").stdout
    assert all(f"Stage '{stage}@study' didn't change" in output for stage in ("develop", "compare", "audit", "lock"))
    assert "No held-out patient is graded normal or reduced" in (copy.root / "reports/study/report.html").read_text()
    report, registry = copy.read("reports/study/metrics.json"), copy.registry()
    assert report["held_out"]["recall"]["normal"] is None
    assert (registry["aliases"], len(registry["runs"]), len(copy.looks())) == ({"champion": 1}, 2, 2)


@pytest.mark.integration
def test_the_papers_recipe_by_plain_dvc_repro_is_registered_but_not_promoted(copy):
    copy.edit("pipelines/study.yaml", "layers: alternate", "layers: final")
    assert "Embedded 0 recordings" in copy("dvc", "repro").stderr
    assert {fold["model"]["layer"] for fold in copy.read("reports/study/metrics.json")["folds"]} == {4}
    assert copy.registry()["aliases"] == {"champion": 1, "challenger": 2}


def test_bad_data_stops_the_run_and_leaves_the_champion(copy, clinic):
    rows = read_rows(clinic / "manifest.csv")
    copy.use_rows(clinic, [*rows, rows[0] | {"speaker": "other"}, rows[1] | {"path": "absent.wav"}])
    errors = copy("speechgrade", "run", status=1).stderr
    assert errors.count("has 2 faults") == 1
    assert "identical audio" in (copy.root / "reports/study/data_docs/index.html").read_text()
    assert not list(copy.root.rglob("*.draft"))
    assert len(copy.predict(clinic / "new.csv")) == 3

    copy.use_rows(clinic, rows[:40] + rows[40::2])
    assert "17 of 37 patients have no complete visit" in copy("dvc", "repro", status=255).stderr
    copy.use_rows(clinic, [row | {"split": "development"} for row in rows])
    assert "would change sides" in copy("dvc", "repro", status=255).stderr


def test_a_second_run_says_who_holds_the_workspace(copy):
    with run_lock(Workspace(copy.root), "the first run"):
        assert "in use by the first run (process" in copy("speechgrade", "run", status=1).stderr
        assert "in use by the first run (process" in copy("dvc", "repro", status=255).stderr
    assert (copy.root / "outputs/code.json").exists()


@pytest.mark.integration
def test_a_clone_that_is_behind_does_not_demote_a_shared_champion(study, copy, tmp_path):
    shared = study.environment | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/.speechgrade/mlflow/mlflow.db"}
    (tmp_path / ".speechgrade/mlflow").mkdir(parents=True)
    behind = copy.copy(tmp_path / "behind")
    shutil.rmtree(behind.root / "registry/promotions")
    for shell in (copy, behind):
        shell.environment = shared
        shell("speechgrade", "stage", "register", "study")
    assert copy.at(tmp_path).registry()["aliases"]["champion"] == 1


@pytest.mark.integration
def test_git_pull_without_dvc_pull_loses_no_withdrawal(copy, tmp_path):
    copy("dvc", "remote", "modify", "store", "url", tmp_path / "remote")
    copy.commit()
    colleague = copy.copy(tmp_path / "colleague")
    withdraw(Workspace(colleague.root), "PLANTED004")
    colleague("dvc", "add", "data")
    colleague.commit()
    colleague("dvc", "push", "data.dvc")
    copy("git", "pull", colleague.root)
    assert "dvc pull" in copy("dvc", "repro", status=255).stderr
    assert "dvc pull" in copy("speechgrade", "promote", status=1).stderr
    copy("dvc", "fetch", "data.dvc")
    assert "dvc pull" in copy("speechgrade", "promote", status=1).stderr
    copy("dvc", "pull", "data.dvc")
    assert "of 36 patients" in copy("dvc", "repro", "split@study").stderr
    assert copy("git", "status", "--short", "data.dvc").stdout == ""
    copy("git", "checkout", "HEAD~1", "--", "data.dvc")
    copy("dvc", "checkout", "data.dvc")
    assert not list(copy.root.glob("data/withdrawn/*"))
    assert "of 36 patients" in copy("speechgrade", "stage", "validate", "study").stderr


def test_git_checkout_needs_dvc_checkout_and_later_edits_are_kept(copy):
    copy("dvc", "remote", "remove", "store")
    for text in ("first", "second"):
        (copy.root / "data/notes.txt").write_text(text)
        copy("speechgrade", "stage", "split", "study")
        copy.commit()
    copy("git", "checkout", "HEAD~1")
    assert "dvc checkout" in copy("speechgrade", "stage", "split", "study", status=1).stderr
    copy("dvc", "checkout", "data.dvc")
    (copy.root / "data/notes.txt").write_text("third")
    copy("speechgrade", "stage", "split", "study")
    assert (copy.root / "data/notes.txt").read_text() == "third"


@pytest.mark.integration
def test_the_stores_are_rebuilt_from_outputs_and_records(study, copy, clinic):
    copy("dvc", "repro")
    for name in ("mlflow/mlflow.db", "feast/online.db"):
        (copy.root / ".speechgrade" / name).unlink()
    copy("dvc", "repro", "--single-item", "register@study")
    assert copy.predict(clinic / "new.csv") == study.predict(clinic / "new.csv")
    assert b"PLANTED003" in (copy.root / ".speechgrade/feast/online.db").read_bytes()
    # The workspace's own registry follows the records, as after checking out a commit from before the promotion.
    shutil.rmtree(copy.root / "registry/promotions")
    copy("speechgrade", "stage", "register", "study")
    assert copy.registry()["aliases"] == {"challenger": 1}


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="a background job ignores Ctrl-C")
def test_ctrl_c_ends_a_run_cleanly(copy):
    copy.edit("pipelines/study.yaml", "layers: alternate", "layers: final")
    options = {"cwd": copy.root, "env": copy.environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["speechgrade", "run"], start_new_session=True, **options) as run:
        next(line for line in run.stderr if line.startswith("embed@study"))
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(timeout=60)[1]
    assert run.returncode in (1, 130)
    assert "Traceback" not in errors
    assert copy.registry()["aliases"] == {"champion": 1}


def test_a_damaged_feature_table_stops_the_training(copy):
    path = sorted(copy.root.glob("outputs/study/features/*.parquet"))[0]
    table = pd.read_parquet(path)
    table.at[0, "embedding"] = table.at[0, "embedding"] * float("inf")
    table.at[1, "version"] = "another"
    path.unlink()
    pd.concat([table[:-1], table[2:3]]).to_parquet(path)
    errors = copy("speechgrade", "stage", "retrieve", "study", status=1).stderr
    for text in (
        "not finite for audio/PLANTED000/0.wav.",
        "another feature version for audio/PLANTED000/1.wav.",
        "repeated or unknown row for audio/PLANTED001/0.wav.",
        "lacks the present audio of audio/PLANTED035/1.wav.",
    ):
        assert text in errors
