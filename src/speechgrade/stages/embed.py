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
from speechgrade.core.files import atomic, write_record
from speechgrade.core.manifest import Manifest, locate
from speechgrade.core.progress import say
from speechgrade.core.recordings import Recording, usable_recordings
from speechgrade.core.study import Study
from speechgrade.core.workspace import StudyPaths

KEY_COLUMNS = ["recording", "patient", "visit", "task", "event_timestamp", "audio"]


def run(study: StudyPaths) -> None:
    """A table for each layer that the study may use."""
    settings = Study.read(study.settings).encoder
    depth = Encoder(settings.name, revision=settings.revision).depth
    encoder = Encoder(settings.name, settings.candidates(depth), settings.precision, revision=settings.revision)
    rows, manifest = pq.read_table(study.recordings), study.manifest()
    recordings = [
        Recording(locate(manifest, row["path"]), row["file_hash"], Segment(row["start"], row["end"], row["channel"]))
        for row in rows.to_pylist()
    ]
    index = [{"file": f"layer_{s.layer:02}.parquet", "version": s.version, "spec": asdict(s)} for s in encoder.specs]
    with Cache(study.workspace.cache) as cache, atomic(study.features) as draft:
        _extract(encoder, recordings, cache)
        for entry, spec in zip(index, encoder.specs, strict=True):
            tables.export(draft / str(entry["file"]), rows.select(KEY_COLUMNS), rows["audio"].to_pylist(), spec, cache)
        source = {"name": settings.name, "revision": encoder.checkpoint.revision if encoder.checkpoint else None}
        write_record(draft / study.feature_index.name, {"encoder": source, "tables": index})


def embed_manifest(manifest: Manifest, encoder: Encoder, out: Path, cache: Cache) -> None:
    """One table in the manifest's order, for use outside a study."""
    recordings = usable_recordings(manifest, cache)
    _extract(encoder, recordings, cache)
    columns = pa.table({name: manifest.table[name].tolist() for name in ("path", "speaker")})
    tables.export(out, columns, [recording.audio for recording in recordings], encoder.specs[0], cache)


def _extract(encoder: Encoder, recordings: list[Recording], cache: Cache) -> None:
    computed = extract(encoder, recordings, cache)
    say(f"Embedded {count(computed, 'recording')}; {len(recordings) - computed:,} were known already.")
