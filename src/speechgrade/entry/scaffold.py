"""Writes a workspace, from the same files as the checkout's own."""

import io
import json
import re
import secrets
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

import speechgrade
from speechgrade.core.cache import Cache
from speechgrade.core.contrastive.settings import ContrastiveStudy, LeaveOutSettings, Recipe, RunSettings
from speechgrade.core.encoders.checkpoint import LOG_MEL
from speechgrade.core.errors import DataError, ManifestError, UsageError
from speechgrade.core.files import Record, atomic, write_record, write_text
from speechgrade.core.progress import say
from speechgrade.core.reading import Reading
from speechgrade.core.study import DEFAULT_ENCODER, Study
from speechgrade.core.text import label_problem
from speechgrade.core.workspace import MODELS, STUDY_LISTS, StudyPaths, Workspace, is_workspace
from speechgrade.platform import dvc

if TYPE_CHECKING:
    from speechgrade.stages.validation import Validation

COPIED = (
    ".dvc/.gitignore", ".dvc/config", ".dvcignore", "features/definitions.py", "features/feature_store.yaml",
    "flows/monitor.py", "flows/retrain.py", "prefect.toml", "registry/policy.yaml",
)  # fmt: skip
# Synthetic patients need no secret, and a fixed key gives every checkout the same `data.dvc`.
DEMO_KEY = "synthetic"
TEMPLATES = {"frozen": "pipelines/cleft.yaml", "contrastive": "pipelines/dysarthria.yaml"}
STUDY_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")


def workspace_files() -> Path:
    """A wheel carries a copy of them. An editable install reads the checkout."""
    package = Path(speechgrade.__file__).parent
    return package / "workspace_files" if (package / "workspace_files").is_dir() else package.parents[1]


def add_study(
    root: Path,
    name: str,
    manifest: Path,
    reading: Reading,
    labels: list[str],
    encoder: str | None,
    held_out: float | None,
    method: str,
) -> None:
    """Nothing is written until the arguments and the manifest have passed their checks."""
    root = root.resolve()
    if not STUDY_NAME.fullmatch(name) or len(name) > 50:
        raise UsageError("A study's name is up to 50 letters, digits, - and _, and starts with a letter.")
    if problem := label_problem(labels):
        raise UsageError(f"--labels: {problem}.")
    if held_out is not None and not 0 <= held_out < 1:
        raise UsageError("--held-out is a share of the patients, from 0 up to 1, such as 0.2.")
    require_room(root)
    if name.lower().replace("-", "_") in (study.lower().replace("-", "_") for study in Workspace(root).studies()):
        raise UsageError(f"{root} already has a study '{name}'. Name another with --study.")
    from speechgrade.core.manifest import read_manifest
    from speechgrade.stages.validation import check

    with Cache() as cache:
        found = check(read_manifest(manifest, reading), cache, labels, unlabelled=method == "contrastive")
        _require_usable(manifest, found, method)
        for note in found.remarks():
            say(note)
        settings = _settings(method, found, labels, _encoder_name(encoder or DEFAULT_ENCODER, root), held_out)
        patients = reading.patients and _reference(reading.patients, root)
        given = {"manifest": _reference(manifest, root), **vars(reading), "patients": patients}
        source = {key: value for key, value in given.items() if value}
        if root.exists():
            _write_study(root, name, method, settings, source)
        else:
            with atomic(root) as draft:
                _write_study(draft, name, method, settings, source)
        # So that the first run does not listen to every recording again.
        cache.copy_to(Workspace(root).cache)


def _require_usable(manifest: Path, found: Validation, method: str) -> None:
    if found.faults:
        raise ManifestError(manifest, found.faults, "Nothing was written.")
    if method == "frozen" and not found.tasks and (found.table["task"] != "").any():
        raise DataError(
            f"{manifest} has a task column, but no task is in half of the visits, so visits cannot be compared task by "
            "task. Name the same task the same way for every patient, or rename the column to average over recordings."
        )


def require_room(root: Path) -> None:
    if root.is_file():
        raise UsageError(f"{root} is a file. Name a folder for the workspace.")
    ours = (*COPIED, "dvc.yaml", "data.dvc", "features", "pipelines", "outputs", "reports")
    if not is_workspace(root) and (taken := [name for name in ours if (root / name).exists()]):
        raise UsageError(
            f"{root} already holds {', '.join(taken)}, which a workspace would replace. Name another folder."
        )


def write_workspace(root: Path, name: str, method: str, settings: str) -> StudyPaths:
    """Lay out the workspace if there is none, and add a study's settings and stages to it."""
    files, graph = workspace_files(), root / "dvc.yaml"
    if is_workspace(root):
        text, lists = graph.read_text(encoding="utf-8"), Workspace(root).listed()
    else:
        for file in COPIED:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files / file, root / file)
        ignored = Path(speechgrade.__file__).with_name("templates").joinpath("gitignore").read_text(encoding="utf-8")
        with (root / ".gitignore").open("a", encoding="utf-8") as file_:
            file_.write(f"\n{ignored}" if file_.tell() else ignored)
        text, lists = (files / "dvc.yaml").read_text(encoding="utf-8"), {kind: [] for kind in ("studies", *TEMPLATES)}
    dvc.initialise(root)
    write_text(root / "pipelines" / f"{name}.yaml", settings)
    for kind in ("studies", method):
        lists[kind] += [name] * (name not in lists[kind])
    write_text(graph, STUDY_LISTS.sub(lambda line: line[1] + json.dumps(lists[line[2]]), text))
    return Workspace(root).study(name)


def _write_study(root: Path, name: str, method: str, settings: str, source: Record) -> None:
    study = write_workspace(root, name, method, settings)
    write_record(study.source, source)
    # The demo's key is public, so it cannot hide real ids.
    if not study.workspace.ledger_key.exists() or study.workspace.ledger_key.read_text() == DEMO_KEY:
        write_text(study.workspace.ledger_key, secrets.token_hex(32))
    dvc.track(study.workspace, study.workspace.data)


def _settings(method: str, found: Validation, labels: list[str], encoder: str, held_out: float | None) -> str:
    """The checkout's study with this one's values, and its comments kept."""
    yaml = YAML()
    yaml.width = 116
    values: Any = yaml.load(workspace_files() / TEMPLATES[method])
    values["synthetic"], values["labels"][:], values["encoder"]["name"] = False, labels, encoder
    if held_out is not None:
        values["split"]["held_out"] = held_out
    (_frozen if method == "frozen" else _contrastive)(values, found)
    yaml.dump(values, text := io.StringIO())
    return text.getvalue()


def _frozen(values: Any, found: Validation) -> None:
    raters = [str(column) for column in found.manifest.table if re.fullmatch(r"rater_?(\d+|[a-z])", str(column))]
    values["tasks"][:], values["aggregation"] = found.tasks, "concatenate" if found.tasks else "mean"
    values["analyses"]["raters"][:] = raters if len(raters) > 1 else []
    for name in [name for name, arm in values["arms"].items() if "aggregation" in arm and len(found.tasks) < 2]:
        del values["arms"][name]
    Study.parse(values, "The study")


def _contrastive(values: Any, found: Validation) -> None:
    """The paper's recipe, where the demo's is cut short. A small cohort gets smaller batches, so that it gets steps."""
    from speechgrade.core.corpora.severity import HEALTHY_SPELLINGS

    named = {name.casefold() for name in found.manifest.column("aetiology").unique()}
    values["aetiologies"][:] = sorted(named - {"", *HEALTHY_SPELLINGS})
    paper = Recipe()
    size = 2 ** max(5, (len(found.table) // 32).bit_length() - 1)
    values["training"].update(batch_size=min(size, paper.batch_size), epochs=paper.epochs)
    values["runs"]["seeds"][:] = RunSettings().seeds
    values["leave_out"]["speaker_folds"] = LeaveOutSettings().speaker_folds
    ContrastiveStudy.parse(values, "The study")


def _encoder_name(encoder: str, root: Path) -> str:
    folder = Path(encoder).expanduser()
    if encoder != LOG_MEL and folder.is_dir():
        return _reference(folder, root)
    if not encoder.startswith(MODELS) and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", encoder):
        raise UsageError(f"--encoder: {encoder} is neither a folder nor the name of a model on the hub.")
    return encoder


def _reference(path: Path, root: Path) -> str:
    """Relative for what moves with the workspace, and absolute for what does not."""
    # Only the folder is resolved: a manifest's paths are relative to where it is seen, even if it is a link.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
