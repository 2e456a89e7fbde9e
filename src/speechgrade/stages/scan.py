"""Hashes what DVC cannot watch: the manifest, its audio and the encoders' folders, wherever they are.

This runs on every `dvc repro`. While no file has changed, it needs the standard library alone.
"""

from pathlib import Path

from speechgrade.core.files import Record, file_digest, read_record_or_empty, signature, write_record
from speechgrade.core.workspace import StudyPaths, may_look


def run(study: StudyPaths) -> None:
    memo = current(study)
    write_record(study.inventory, memo["inventory"])
    write_record(study.encoder_files, memo["encoder"])
    write_record(study.look, {"allowed": may_look()})


def current(study: StudyPaths) -> Record:
    memo = read_record_or_empty(path := study.workspace.local / "scans" / f"{study.name}.json")
    # A copied workspace has a memo of the original's files.
    fresh = memo.get("root") == str(study.workspace.root)
    if not fresh or any(signature(path) != before for path, before in memo["watched"].items()):
        write_record(path, memo := _scan(study))
    return memo


def _scan(study: StudyPaths) -> Record:
    from speechgrade.core.audio import MAX_BYTES
    from speechgrade.core.cache import Cache
    from speechgrade.core.contrastive.settings import ContrastiveStudy, read_study
    from speechgrade.core.withdrawn import mirror, study_manifest

    watched: dict[str, str] = {}

    def watch(*paths: Path) -> None:
        """Before each file is read, so that a change made meanwhile is seen next time."""
        watched.update({str(path): signature(path) for path in paths})

    mirror(study.workspace)
    watch(study.workspace.code, study.settings, study.source, *study.workspace.withdrawn, source := study.manifest())
    encoders = (settings := read_study(study.settings)).encoders
    folders = {encoder.name: study.workspace.root / Path(encoder.source).expanduser() for encoder in encoders}
    for encoder in encoders:
        if encoder.source != encoder.name and not folders[encoder.name].exists():
            from speechgrade.platform.mlflow import copy_encoder

            copy_encoder(encoder.name, study.workspace, folders[encoder.name])
    reading = study.reading()
    watch(*filter(None, [reading.patients]))
    manifest = study_manifest(study)
    paths = manifest.table["path"].tolist()
    if isinstance(settings, ContrastiveStudy):
        paths += manifest.column("alignment").tolist()
    audio = {path: manifest.file(path) for path in paths if path}
    files = {name: sorted(folder.iterdir()) for name, folder in folders.items() if folder.is_dir()}
    weights = [file for each in files.values() for file in each]
    watch(*folders.values(), *weights, *audio.values())
    with Cache(study.workspace.cache) as cache:
        hashes = cache.file_hashes(weights) | cache.file_hashes(audio.values(), MAX_BYTES)
    return {
        "root": str(study.workspace.root),
        "watched": watched,
        "inventory": {
            "manifest": file_digest(source),
            "reading": [
                reading.columns,
                reading.patients and file_digest(reading.patients),
                reading.sheet,
                reading.dates,
            ],
            "audio": {path: hashes.get(file) for path, file in audio.items()},
        },
        "encoder": {
            "uses": [encoder.model_dump() for encoder in encoders],
            "files": {name: {file.name: hashes.get(file) for file in each} for name, each in files.items()},
        },
    }
