"""Computes the embeddings that the cache lacks, and exports feature tables."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from speechgrade.core import tables
from speechgrade.core.audio import Segment
from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.errors import count
from speechgrade.core.extraction import extract
from speechgrade.core.files import Record, atomic, write_record
from speechgrade.core.manifest import Manifest, locate
from speechgrade.core.progress import say
from speechgrade.core.recordings import Recording, usable_recordings
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths

KEY_COLUMNS = ["recording", "patient", "visit", "task", "event_timestamp", "audio"]


def run(study: StudyPaths) -> None:
    """A table for each layer that the study or one of its arms may use."""
    uses, rows = Study.read(study.settings).encoders, pq.read_table(study.recordings)
    recordings = stored_recordings(study, table := rows.to_pandas())
    # Every encoder is fetched first, so that a wrong name stops the run before it has spent its time.
    encoders = {}
    for key, use in {use.key: use for use in uses}.items():
        whole = Encoder(use.source, revision=use.revision)
        if whole.tuning:
            whole.tuning.require_unseen(use.name, dict(table.groupby("patient")["audio"].agg(list)))
        offered = (each.candidates(whole.depth, trained=whole.projected) for each in uses if each.key == key)
        encoders[key] = Encoder(use.source, sorted(set().union(*offered)), use.precision, revision=use.revision)
    index: Record = {"encoders": {}, "tables": []}
    with Cache(study.workspace.cache) as cache, atomic(study.features) as draft:
        for key in list(encoders):
            encoder = encoders.pop(key)  # So that one encoder's weights are in memory at a time.
            _extract(encoder, recordings, cache)
            revision = encoder.checkpoint.revision if encoder.checkpoint else None
            about = {
                "name": encoder.name,
                "revision": revision,
                "depth": encoder.depth,
                "trained": bool(encoder.tuning),
            }
            index["encoders"][key] = about
            index["tables"] += [export(draft, rows, spec, cache) | {"encoder": key} for spec in encoder.specs]
        write_record(draft / study.feature_index.name, index)


def export(folder: Path, rows: pa.Table, spec: FeatureSpec, cache: Cache) -> Record:
    """Write a feature table for some of the study's recordings. Returns its entry in the index."""
    file = f"layer_{spec.layer:02}_{spec.version}.parquet"
    keys = rows.select(KEY_COLUMNS).append_column("version", pa.repeat(spec.version, len(rows)))
    tables.export(folder / file, keys, rows["audio"].to_pylist(), spec, cache)
    return {"file": file, "version": spec.version, "spec": asdict(spec)}


def stored_recordings(study: StudyPaths, rows: pd.DataFrame) -> list[Recording]:
    """Of rows of the study's table of recordings."""
    manifest, cells = study.manifest(), rows[["path", "file_hash", "start", "end", "channel"]]
    return [
        Recording(locate(manifest, row["path"]), row["file_hash"], Segment(row["start"], row["end"], row["channel"]))
        for row in pa.Table.from_pandas(cells).to_pylist()
    ]


def embed_manifest(manifest: Manifest, encoder: Encoder, out: Path, cache: Cache) -> None:
    """One table in the manifest's order, for use outside a study."""
    recordings = usable_recordings(manifest, cache)
    _extract(encoder, recordings, cache)
    columns = pa.table({name: manifest.table[name].tolist() for name in ("path", "speaker")})
    tables.export(out, columns, [recording.audio for recording in recordings], encoder.specs[0], cache)


def _extract(encoder: Encoder, recordings: list[Recording], cache: Cache) -> None:
    computed = extract(encoder, recordings, cache)
    say(f"Embedded {count(computed, 'recording')}; {len(recordings) - computed:,} were known already.")
