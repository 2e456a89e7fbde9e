"""Kills, a full disk and damaged files. After each, a rerun must end as an undisturbed run does."""

import os
import random
import shutil
import subprocess
import time
from collections import Counter

import pytest
from helpers import make_patients, read_rows

from speechgrade.core.grading import Grader
from speechgrade.core.manifest import read_manifest
from speechgrade.core.workspace import Workspace
from speechgrade.entry.cli import CONTRASTIVE_STAGES, STAGES
from speechgrade.platform.dvc import mend

pytestmark = pytest.mark.integration
# Each round kills every stage once, and the flow once.
ROUNDS = int(os.environ.get("SPEECHGRADE_KILL_ROUNDS", "2"))


def outcome(shell, model="study"):
    registry = shell.registry(model)
    return {
        "metrics": shell.read("reports/study/metrics.json"),
        "versions": registry["locks"],
        "aliases": registry["aliases"],
        "runs": len(registry["runs"]),
        "looks": shell.looks(),
        "decisions": sorted(path.name for path in shell.root.glob("registry/promotions/*/*/*")),
        "data": sorted(path.name for path in (shell.root / "data").rglob("*")),
    }


def served(shell, clinic):
    """By the champion, from audio."""
    from speechgrade.platform.mlflow import connect

    new = read_manifest(clinic / "new.csv")
    with connect(Workspace(shell.root)) as registry, registry.fetch("models:/study@champion") as (folder, _):
        return [grade["label"] for grade in Grader(folder).grade(new, new.file)[0]]


@pytest.fixture(scope="session")
def grown(study, clinic, tmp_path_factory):
    """Six more patients have come, and it has not been run on them."""
    shell = study.copy(tmp_path_factory.mktemp("grown") / "ws")
    shell.use_rows(clinic, read_rows(clinic / "manifest.csv") + make_patients(clinic, range(70, 76)))
    return shell


@pytest.fixture(scope="session")
def undisturbed(grown, tmp_path_factory):
    """Its outcome, and how many writes each stage and the flow made."""
    return run_through(grown, tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture(scope="session")
def short_training(new_contrastive, tmp_path_factory):
    """With a checkpoint at every step. Also what `undisturbed` gives."""
    folder = tmp_path_factory.mktemp("short training")
    shell = new_contrastive.copy(folder / "new")
    for old, new in (("[0, 1]", "[0]"), ("folds: 2", "folds: 0"), ("seconds: 120", "seconds: 0")):
        shell.edit("pipelines/study.yaml", old, new)
    return shell, *run_through(shell, folder, "study-cp")


def run_through(source, folder, model="study"):
    shell = source.copy(folder / "ws").at(folder / "ws", WRITES_LOG=str(folder / "writes"))
    shell("dvc", "repro")
    writes = Counter((folder / "writes").read_text().split())
    shell("speechgrade", "run")
    return outcome(shell, model), writes | {"run": (folder / "writes").read_text().split().count("run")}


def kill(shell, stage, write, rng):
    """At that write of the stage, or a moment after. Returns when, and what the command had said."""
    when = f"{stage} {write} {rng.choice([0, rng.uniform(0, 0.1)]):.3f}"
    command = ["speechgrade", "run"] if stage == "run" else ["dvc", "repro"]
    if stage != "run":
        # As the flow does. Plain DVC stops at a `dvc.lock` that it had half written.
        mend(Workspace(shell.root))
    # The shell waits for a kill that comes after the command's end.
    done = subprocess.run(
        ["sh", "-c", '"$@" && sleep 5', "sh", *command],
        cwd=shell.root,
        env=shell.environment | {"KILL_AT": when},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.returncode == -9, (when, done.stderr)
    time.sleep(0.5)  # For the rest of its group to die.
    return when, done.stderr


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_every_stage_is_killed(seed, grown, new_study, study, undisturbed, clinic, tmp_path):
    """Every second round is a workspace's first run, in which the stores are made."""
    (expected, writes), first, rng = undisturbed, seed % 2, random.Random(seed)
    shell = (new_study if first else grown).copy(tmp_path / "ws")
    for stage in (*STAGES, "run"):
        when, _ = kill(shell, stage, rng.randint(1, writes[stage]), rng)
        assert first or served(shell, clinic) == ["reduced", "poor", "normal"], when
    shell("speechgrade", "run")
    assert outcome(shell) == (outcome(study) if first else expected)
    assert shell("dvc", "status", "data.dvc", "--json").stdout.strip() == "{}"


@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_every_contrastive_stage_is_killed(seed, short_training, tmp_path):
    """Training is killed three times, and goes on from its checkpoints."""
    (source, expected, writes), rng, said = short_training, random.Random(seed), ""
    shell = source.copy(tmp_path / "ws")
    for stage in (*CONTRASTIVE_STAGES, "register"):
        for _ in range(times := 3 if stage == "train" else 1):
            said += kill(shell, stage, rng.randint(1, writes[stage] // times), rng)[1]
    shell("speechgrade", "run")
    assert ("resuming" in said, outcome(shell, "study-cp")) == (True, expected)


def test_the_disk_fills_again_and_again(grown, undisturbed, clinic, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "test", disk], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted")
    try:
        shell, failures = grown.copy(disk / "ws"), 0
        served(shell, clinic)  # A copied registry is written to when it is first opened.
        for room in (0, 60, 200, 500, 1000, 1600, 2200, 3000):
            (disk / "filler").unlink(missing_ok=True)
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (room << 10)))
            done = subprocess.run(["speechgrade", "run"], cwd=shell.root, env=shell.environment, capture_output=True)
            said = done.stderr.decode()
            if done.returncode:
                assert ("Traceback" in said, "The disk is full" in said) == (False, True), said
                failures += 1
            assert served(shell, clinic) == ["reduced", "poor", "normal"]
        (disk / "filler").unlink()
        shell("speechgrade", "run")
        assert (failures >= 5, outcome(shell)) == (True, undisturbed[0])
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_damaged_tables_models_and_records_are_mended(study, copy, clinic):
    def damage(pattern, *, cut=False):
        content = bytearray((path := sorted(copy.root.glob(pattern))[0]).read_bytes())
        content[len(content) * 2 // 3] ^= 1
        path.unlink()
        path.write_bytes(content[: len(content) // 2] + b": [" if cut else content)

    copy("dvc", "repro")
    damage("outputs/study/features/*.parquet")
    assert "is damaged" in copy("speechgrade", "stage", "retrieve", "study", status=1).stderr
    for folder in ("outputs/study", "registry/champions/*/*", ".speechgrade/mlflow/artifacts/*/*/*/*/*"):
        damage(f"{folder}/model/weights.safetensors")
    for record in ("dvc.lock", ".dvc/tmp/rwlock", ".speechgrade/feast/registry.db"):
        damage(record, cut=True)
    refused = copy("speechgrade", "predict", clinic / "new.csv", "--model", "models:/study@champion", status=1)
    assert "is not the one that was locked" in refused.stderr
    copy("speechgrade", "run")
    assert (outcome(copy), copy.predict(clinic / "new.csv")) == (outcome(study), study.predict(clinic / "new.csv"))
    assert copy("git", "status", "--short").stdout == ""

    damage(".speechgrade/mlflow/artifacts/*/*/*/*/*/model/encoder/model.safetensors")
    assert "is being stored again" in copy("dvc", "repro").stderr
    assert served(copy, clinic) == ["reduced", "poor", "normal"]
