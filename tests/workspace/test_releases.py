"""Workspaces that earlier releases wrote must open whole. Run this file as a script to add the present one's.

An archive in `releases/` is never replaced. It has a frozen study with its synthetic audio, and a contrastive one
without, as in a clone.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import soundfile
from helpers import LABELS, TONES, random_model, save_encoder, tone_speaker, write_rows, write_sound
from serving import Service

import speechgrade

RELEASES = Path(__file__).with_name("releases")
MODELS = ("study", "trained-cp")


def probabilities(output):
    return [list(grade["probabilities"].values()) for grade in json.loads(output)]


@pytest.mark.integration
@pytest.mark.parametrize("archive", sorted(RELEASES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_workspace_of_a_release_opens_whole(archive, terminal, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    shell = terminal.at(tmp_path / "workspace")
    shell("git", "init")
    expected, looks = shell.read("expected.json"), shell.looks()
    sides = shell.read("data/study/splits.json")["patients"]

    def check_grades():
        for name in MODELS:
            said = shell("speechgrade", "predict", "data/new.csv", "--model", f"models:/{name}/1", "--json").stdout
            np.testing.assert_allclose(probabilities(said), expected[name], atol=1e-4)

    check_grades()
    status = json.loads(shell("speechgrade", "status", "--json").stdout)
    assert [(each["model"], each["alias"], each["intact"], each["looks"]) for each in status] == [
        (name, "champion", True, 1) for name in MODELS
    ]
    with Service(shell) as service:
        assert service.post("/grade/patient", json={"study": "study", "patient": "P1"}).json()["label"] == "reduced"
    shell("dvc", "repro", "--single-item", "register@trained")
    assert "Embedded 0 recordings" in shell("dvc", "repro", "--force", "embed@study").stderr
    shell("speechgrade", "run", "study")
    assert (shell.read("data/study/splits.json")["patients"], {*looks} <= {*shell.looks()}) == (sides, True)
    assert "Excluded: consent withdrawn" in [step["step"] for step in shell.read("reports/study/metrics.json")["flow"]]
    check_grades()


def write_release(root):
    def run(*command):
        return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout

    def edit(study, changes):
        text = (path := root / f"pipelines/{study}.yaml").read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        path.write_text(
            text.partition("\narms:")[0] + "\narms:\n  paper: {classifier: logistic}\n" * ("\narms:" in text)
        )

    rows = []
    for number in range(34):
        for place, task in enumerate(("a", "i")):
            pitch = (300, 1100, 2500)[number % 3] * (1 + 0.3 * place) + 3 * number
            path = write_sound(root / f"data/audio/{number}{task}.wav", 2 * number + place, pitch, 0.15, 8000)
            soundfile.write(path, *soundfile.read(path), "PCM_U8")
            rows.append(
                {"path": f"audio/{path.name}", "speaker": f"P{number}", "task": task, "label": LABELS[number % 3]}
            )
    write_rows(root / "data/manifest.csv", rows[:-2])
    write_rows(root / "data/new.csv", rows[-2:])
    run(
        "speechgrade",
        "init",
        ".",
        "--manifest",
        "data/manifest.csv",
        "--labels",
        ",".join(LABELS),
        "--encoder",
        "log-mel",
    )
    edit("study", {"permutations: 199": "permutations: 0", "repeats: 5": "repeats: 0"})
    run("speechgrade", "forget", "P32", "--yes")

    labels = [label for label in TONES for _ in range(6)]
    rows = [
        tone_speaker(root.parent, number, label, 1) | {"aetiology": "healthy" if label == "control" else "cp"}
        for number, label in enumerate(labels)
    ]
    small = random_model("hubert", num_hidden_layers=2, num_conv_pos_embeddings=4)
    options = ["--labels", ",".join(TONES), "--encoder", save_encoder(small, root.parent / "encoder")]
    manifest = write_rows(root.parent / "trained.csv", rows)
    run("speechgrade", "init", ".", "--manifest", manifest, *options, "--method", "contrastive", "--study", "trained")
    edit("trained", {"layers: 4": "layers: 1", "epochs: 5": "epochs: 1", "[0, 1, 2]": "[0]", "folds: 3": "folds: 0"})
    run("speechgrade", "run")
    expected = {}
    for name in MODELS:
        run("speechgrade", "promote", name, "--override", "A fixture")
        said = run("speechgrade", "predict", "data/new.csv", "--model", f"models:/{name}@champion", "--json")
        expected[name] = probabilities(said)
    (root / "expected.json").write_text(json.dumps(expected))


def kept(member):
    """What holds no result is left out: git, the tools' own history and indexes, and the code that a model carries."""
    skipped = {".git", "__pycache__", "prefect", "code", "dvc", "tmp"}
    return (
        None if skipped & {*Path(member.name).parts} else member.replace(uid=0, gid=0, uname="", gname="", deep=False)
    )


def pack(root):
    for path in [*root.rglob("MLmodel"), *root.rglob("mlflow.db")]:
        # MLflow notes where the code was. The same length keeps a database whole.
        for folder in (sys.prefix, str(Path(speechgrade.__file__).parent)):
            path.write_bytes(path.read_bytes().replace(folder.encode(), b"/".ljust(len(folder.encode()), b"x")))
    with tarfile.open(RELEASES / f"{speechgrade.__version__}.tar.xz", "x:xz", preset=9) as file:
        file.add(root, "workspace", filter=kept)


if __name__ == "__main__":
    with TemporaryDirectory(dir="/tmp") as scratch:
        write_release(Path(scratch, "workspace"))
        pack(Path(scratch, "workspace"))
