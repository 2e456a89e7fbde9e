"""Feature tables: deterministic Parquet exports of the cache."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from speechgrade.core.cache import Cache
from speechgrade.core.encoders.spec import FeatureSpec
from speechgrade.core.errors import IntegrityError
from speechgrade.core.files import FORMAT, atomic

ROW_GROUP = 2048
Matrix = NDArray[np.float32]


def export(path: Path, columns: pa.Table, audio: Sequence[str], spec: FeatureSpec, cache: Cache) -> None:
    """Write `columns` beside the embedding of each row's audio, a group of rows at a time."""
    about = {"format": FORMAT, "feature_version": spec.version, "spec": asdict(spec)}
    schema = columns.schema.append(pa.field("embedding", pa.list_(pa.float32())))
    schema = schema.with_metadata({"speechgrade": json.dumps(about)})
    # Embeddings neither repeat nor compress.
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    with atomic(path) as draft, pq.ParquetWriter(draft, schema, **options) as writer:
        for first in range(0, len(audio), ROW_GROUP):
            keys = audio[first : first + ROW_GROUP]
            vectors = [vector for key in keys if (vector := cache.embedding(spec.version, key)) is not None]
            if len(vectors) < len(keys):
                raise IntegrityError(f"{cache.path} lost embeddings while {path} was being written. Run again.")
            writer.write_table(
                pa.table([*columns.slice(first, ROW_GROUP).columns, as_column(np.stack(vectors))], schema)
            )


def restore(path: Path, version: str, cache: Cache) -> None:
    """Put a study's table back in the cache, so that a fresh clone does not compute it again."""
    for batch in batches(path, ["audio", "embedding"]):
        rows = zip(batch["audio"].to_pylist(), as_matrix(batch["embedding"]), strict=True)
        cache.add_embeddings([(version, key, row) for key, row in rows if cache.embedding(version, key) is None])


def batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Checked against the table's checksums, since DVC trusts its own cache and its remotes."""
    try:
        yield from pq.ParquetFile(path, page_checksum_verification=True).iter_batches(ROW_GROUP, columns=columns)
    except (OSError, pa.ArrowInvalid) as error:
        raise IntegrityError(f"{path} is damaged ({error}). Rebuild it: `dvc repro --force`.") from None


def as_column(matrix: Matrix) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())


def as_matrix(column: pa.Array | pa.ChunkedArray) -> Matrix:
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return np.asarray(lists.flatten(), dtype=np.float32).reshape(len(lists), -1)
