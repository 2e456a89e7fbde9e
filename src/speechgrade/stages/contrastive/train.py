"""Trains each encoder that the cache lacks, and exports its feature table."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pyarrow as pa

from speechgrade.core.cache import Cache
from speechgrade.core.contrastive import encoders
from speechgrade.core.contrastive.frames import FrameStore
from speechgrade.core.contrastive.network import frozen_layers
from speechgrade.core.contrastive.pools import LATER, MIXED, TRAIN, VALIDATION, model_name
from speechgrade.core.contrastive.training import RESULT, Job
from speechgrade.core.corpora.severity import HEALTHY
from speechgrade.core.encoders.checkpoint import Checkpoint
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.tuning import BASE_FOLDER, FILE
from speechgrade.core.files import Record, atomic, read_record, write_record
from speechgrade.core.progress import say
from speechgrade.core.recordings import samples
from speechgrade.core.workspace import StudyPaths
from speechgrade.stages.contrastive.inputs import read_cohort
from speechgrade.stages.embed import export, stored_recordings


def run(study: StudyPaths) -> None:
    cohort = read_cohort(study)
    settings, table, (runs, notes) = cohort.settings, cohort.table, cohort.plan()
    for note in notes:
        say(note)
    whole = Encoder(settings.encoders[0].source, revision=settings.encoder.revision)
    frozen, base = frozen_layers(whole.checkpoint, settings.training), whole.checkpoint
    assert base
    by_need = table.sort_values("split", key=lambda split: split.map({TRAIN: 0, VALIDATION: 1}), kind="stable")
    recordings = {each.audio: each for each in stored_recordings(study, by_need)}
    frames = FrameStore(Encoder(base, frozen), recordings, study.workspace.cache / "frames" / study.name)
    with Cache(study.workspace.cache) as cache:
        kept = frames.fill(samples(recordings, cache), settings.resources.cache_gigabytes * 1e9)
    if kept < len(recordings):
        say(f"`resources.cache_gigabytes` holds {kept:,} of {len(recordings):,} recordings. The rest are slower.")
    jobs = encoders.train(cohort, runs, frames, study.workspace.cache / "training" / study.name)

    index: Record = {
        "encoder": {"name": base.name, "revision": base.revision},
        "notes": notes,
        "tables": [],
        "runs": [],
    }
    with Cache(study.workspace.cache) as cache, atomic(study.features) as draft:

        def publish(encoder: Encoder, rows: pd.DataFrame) -> list[str]:
            encoders.embed(encoder, rows["audio"].tolist(), frames, cache)
            index["tables"] += [export(draft, pa.Table.from_pandas(rows), spec, cache) for spec in encoder.specs]
            return [spec.version for spec in encoder.specs]

        first = table[table["split"] != LATER]
        index["frozen"] = dict(
            zip(("frozen_lower", "frozen"), publish(Encoder(base, [frozen, -1]), first), strict=True)
        )
        for each, job in jobs.items():
            assert job.start
            if each in cohort.served:
                # Any of these may be asked for online.
                rows = table[table["aetiology"].isin([each.aetiology, HEALTHY]) | (each.aetiology == MIXED)]
            else:
                # The mixed encoder is also given each aetiology's own head and controls.
                rows = cohort.pool(each) if each.aetiology in cohort.aetiologies else first
            (version,) = publish(Encoder(encoders.trained(base, job)), rows)
            sizes = {"speakers": job.train["patient"].nunique(), "utterances": len(job.train)}
            curves = {
                "start": read_record(job.start / RESULT)["curve"],
                "curve": read_record(job.folder / RESULT)["curve"],
            }
            index["runs"].append({"run": asdict(each), "name": job.name, "version": version, **sizes, **curves})
        write_record(draft / study.feature_index.name, index)
    with atomic(study.encoders) as draft:
        for each in cohort.served:
            _save(base, jobs[each], draft / model_name(study.name, each.aetiology))


def _save(base: Checkpoint, job: Job, folder: Path) -> None:
    """A hub's model is named by its commit. A folder may change or be out of reach, so the encoder takes a copy."""
    folder.mkdir(parents=True)
    shutil.copyfile(job.folder / FILE, folder / FILE)
    if not base.revision:
        base.copy_to(folder / BASE_FOLDER)
