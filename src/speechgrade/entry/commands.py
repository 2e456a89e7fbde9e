"""What each command does. Each imports what it needs, when it needs it."""

import json
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechgrade.core.cluster import CLUSTER
from speechgrade.core.errors import ManifestError, UsageError, count, name_some
from speechgrade.core.files import remove
from speechgrade.core.progress import say
from speechgrade.core.reading import Reading
from speechgrade.core.workspace import Workspace, allow_looks
from speechgrade.entry import terminal
from speechgrade.entry.cli import CONTRASTIVE_STAGES

if TYPE_CHECKING:
    from speechgrade.core.encoders.spec import Precision
    from speechgrade.core.manifest import Manifest


def demo(study: str, dir: Path | None) -> None:
    from speechgrade.entry.demo import prepare

    _run(prepare(study, dir), [study])


def init(
    dir: Path,
    manifest: Path,
    labels: list[str],
    encoder: str | None,
    study: str,
    held_out: float | None,
    method: str,
    reading: Reading,
) -> None:
    from speechgrade.entry.scaffold import add_study

    add_study(dir, study, _existing(manifest), reading, labels, encoder, held_out, method)
    print(f"Study '{study}' is set up. Its settings are in {dir / 'pipelines' / study}.yaml. Next:")
    print(f"  {terminal.change_to(dir)}speechgrade run")


def import_(source: Path, out: Path, reading: Reading, **options: Any) -> None:
    from speechgrade.stages.imports import write_manifest

    print(*write_manifest(source, out, reading, **options), sep="\n")


def run(study: str | None, no_look: bool) -> None:
    workspace = Workspace.current()
    if no_look:
        allow_looks(False)
    _run(workspace, [study] if study else workspace.listed()["studies"])


def _run(workspace: Workspace, names: list[str]) -> None:
    from speechgrade.entry.prefect_host import run_flows

    if not names:
        raise UsageError("dvc.yaml lists no study. `speechgrade init` adds one.")
    run_flows([*map(workspace.study, names)], lambda study, decisions: print(terminal.results(study, decisions)))


def validate(
    manifest: Path, labels: list[str], docs: Path | None, no_audio: bool, reading: Reading, as_json: bool
) -> None:
    from speechgrade.core.cache import Cache
    from speechgrade.stages.validation import check

    if docs and docs.exists() and not (docs / "expectations").is_dir():
        raise UsageError(f"{docs} exists, and does not hold Data Docs. Name a new folder.")
    with Cache() as cache:
        found = check(read(manifest, reading, quiet=True), cache, labels, docs=docs, listen=not no_audio)
    if found.faults:
        raise ManifestError(manifest, found.faults)
    recordings, speakers = len(found.table), len({visit.patient for visit in found.visits})
    if as_json:
        set_aside = [{"speaker": v.patient, "visit": v.name or None, "missing": v.missing} for v in found.set_aside]
        summary = {"recordings": recordings, "speakers": speakers, "tasks": found.tasks, "set_aside": set_aside}
        summary |= {"warnings": [warning.as_json() for warning in found.warnings], "audio_checked": not no_audio}
        print(json.dumps({"valid": True, "faults": [], **summary, "notes": found.notes()}, indent=1))
    else:
        totals = f"{count(recordings, 'recording')}, {count(speakers, 'speaker')}"
        totals += f", {count(len(found.tasks), 'task')}" if found.tasks else ""
        print(*found.remarks(), f"{manifest} is valid: {totals}." + " Its audio was not checked." * no_audio, sep="\n")


def embed(
    manifest: Path, encoder: str, out: str, layer: int, precision: Precision, cache: Path | None, reading: Reading
) -> None:
    remote = out.startswith("s3://")
    folder = _cache_for(Path(Path(out).name if remote else out), manifest, cache)
    from speechgrade.core.cache import Cache
    from speechgrade.entry.encoders import Encoder
    from speechgrade.platform.s3 import uploaded
    from speechgrade.stages.embed import embed_manifest

    rows, model = read(manifest, reading), Encoder(encoder, layer, precision)
    with Cache(folder) as opened, _cluster(), uploaded(out, folder) if remote else nullcontext(Path(out)) as file:
        embed_manifest(rows, model, file, opened)
    print(f"Wrote {out}: {count(len(rows.table), 'row')}, feature version {model.specs[0].version}.")


def predict(manifest: Path, model: str, reading: Reading, as_json: bool) -> None:
    from speechgrade.platform.mlflow import connect
    from speechgrade.stages.predict import predict

    rows = read(manifest, reading)
    with connect(Workspace.around(Path.cwd())) as registry:
        grades = predict(registry, model, rows)
    if as_json:
        print(json.dumps(grades, indent=1))
    else:
        print(terminal.grades(grades))


def score(predictions: Path, labels: list[str], against: Path | None, as_json: bool) -> None:
    from speechgrade.core.scoring import score_file

    summary = score_file(_existing(predictions), labels, against and _existing(against))
    print(json.dumps(summary, indent=1) if as_json else terminal.scores(summary))


def profile(
    manifest: Path,
    encoder: str,
    reference_label: str,
    out: Path,
    layer: int | None,
    tokens: int | None,
    figure: Path | None,
    cache: Path | None,
    mfa: list[list[str]],
    reading: Reading,
    **options: Any,
) -> None:
    folder = _cache_for(out, manifest, cache)
    if figure and figure.suffix not in (".pdf", ".svg"):
        raise UsageError("--figure must name a .pdf or .svg file.")
    if tokens is not None and tokens < 5:
        raise UsageError("--tokens must be 5 or more.")
    from speechgrade.core.cache import Cache
    from speechgrade.core.phonology.cohort import default_layer
    from speechgrade.core.phonology.mfa import Aligner
    from speechgrade.entry.encoders import Encoder
    from speechgrade.stages.profiles import profile_manifest

    rows, aligners = read(manifest, reading), {language: Aligner(*models) for language, *models in mfa}
    model = Encoder(encoder, default_layer(Encoder(encoder).depth) if layer is None else layer)
    with Cache(folder) as opened:
        profiles = profile_manifest(rows, model, opened, reference_label, fixed_count=tokens, mfa=aligners, **options)
    profiles.save(out)
    if figure:
        from speechgrade.core.phonology.plot import save_plot

        save_plot(profiles.table, options["labels"], figure)
    lacking = profiles.table["speaker"][profiles.table["consonant_mean"].isna()].tolist()
    print(f"Wrote {out}: {count(len(profiles.table), 'profile')}, from layer {model.layers[0]}.")
    if lacking:
        print(f"Too few tokens for a composite: {name_some(lacking)}.")


def stage(stage: str, study: str) -> None:
    workspace = Workspace.current()
    target = workspace if stage == "fingerprint" else workspace.study(study)
    with changing(workspace, f"stage {stage}"), _cluster():
        # A stage that was killed may have left these, and no other stage is running.
        for draft in workspace.drafts():
            remove(draft)
        import_module(f"speechgrade.stages.{'contrastive.' * (stage in CONTRASTIVE_STAGES)}{stage}").run(target)


@contextmanager
def changing(workspace: Workspace, what: str) -> Iterator[None]:
    from speechgrade.core.locking import stage_lock
    from speechgrade.platform.dvc import require_pulled

    # An encoder's folder may be given relative to the workspace.
    with stage_lock(workspace, what), chdir(workspace.root):
        require_pulled(workspace)
        yield


@contextmanager
def _cluster() -> Iterator[None]:
    if not (address := os.environ.get("RAY_ADDRESS")):
        yield
        return
    from speechgrade.platform.ray import RayCluster

    before = CLUSTER.set(RayCluster(address))
    try:
        yield
    finally:
        CLUSTER.reset(before)


def _cache_for(out: Path, manifest: Path, given: Path | None) -> Path:
    """The cache's folder, for a command that writes the table `out`."""
    if out.suffix != ".parquet" or out.is_dir() or out.resolve() == manifest.resolve():
        raise UsageError("--out must name a .parquet file, other than the manifest.")
    return given or (Workspace.around(out.parent) or Workspace(out.parent)).cache


def read(path: Path, reading: Reading, *, quiet: bool = False) -> Manifest:
    from speechgrade.core.manifest import read_manifest

    manifest = read_manifest(_existing(path), reading)
    for note in [] if quiet else manifest.notes:
        say(note)
    return manifest


def _existing(manifest: Path) -> Path:
    if not manifest.is_file():
        raise UsageError(f"There is no file {manifest}.")
    return manifest
