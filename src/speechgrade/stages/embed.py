"""Computes the embeddings that the cache lacks, and exports feature tables."""

from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from speechgrade.core import tables
from speechgrade.core.audio import Segment
from speechgrade.core.cache import Cache
from speechgrade.core.encoders.encoder import Encoder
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
    recordings = stored_recordings(study, rows.to_pylist())
    # Every encoder is fetched first, so that a wrong name stops the run before it has spent its time.
    encoders = {}
    for key, use in {use.key: use for use in uses}.items():
        depth = Encoder(use.name, revision=use.revision).depth
        layers = sorted({layer for each in uses if each.key == key for layer in each.candidates(depth)})
        encoders[key] = Encoder(use.name, layers, use.precision, revision=use.revision)
    index: Record = {"encoders": {}, "tables": []}
    with Cache(study.workspace.cache) as cache, atomic(study.features) as draft:
        for key in list(encoders):
            encoder = encoders.pop(key)  # So that one encoder's weights are in memory at a time.
            _extract(encoder, recordings, cache)
            revision = encoder.checkpoint.revision if encoder.checkpoint else None
            index["encoders"][key] = {"name": encoder.name, "revision": revision, "depth": encoder.depth}
            for spec in encoder.specs:
                file = f"layer_{spec.layer:02}_{spec.version}.parquet"
                keys = rows.select(KEY_COLUMNS).append_column("version", pa.repeat(spec.version, len(rows)))
                tables.export(draft / file, keys, rows["audio"].to_pylist(), spec, cache)
                index["tables"].append({"file": file, "encoder": key, "version": spec.version, "spec": asdict(spec)})
        write_record(draft / study.feature_index.name, index)


def stored_recordings(study: StudyPaths, rows: list[Record]) -> list[Recording]:
    """Of rows of the study's table of recordings."""
    manifest = study.manifest()
    return [
        Recording(locate(manifest, row["path"]), row["file_hash"], Segment(row["start"], row["end"], row["channel"]))
        for row in rows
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
