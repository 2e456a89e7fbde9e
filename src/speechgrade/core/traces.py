"""Whether a stored file holds a patient. It is judged by its content, since DVC's cache keeps no names."""

import csv
import io
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from speechgrade.core.files import atomic
from speechgrade.core.tables import ROW_GROUP

NAME_COLUMNS = ("patient", "speaker")


def holds(path: Path, patient: str, audio: Collection[str]) -> bool:
    """`audio` has the hashes of their recordings and files."""
    with path.open("rb") as file:
        start = file.read(10)
    try:
        if start.startswith(b"PAR1"):
            return bool(_own_rows(path, patient, []).num_rows)
        if start.startswith(b"{\n"):
            return _mentions(json.loads(path.read_bytes()), patient, audio)
        if start[8:] == b'{"':
            with safe_open(path, "np") as tensors:
                return patient in json.loads((tensors.metadata() or {}).get("patients", "[]"))
        if start.startswith(b"\xef\xbb\xbf"):
            rows = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"), newline=""))
            return any(row.get("speaker") in (patient, f"'{patient}") for row in rows)
    except ValueError, csv.Error, SafetensorError, pa.ArrowException:
        pass  # It is not one of ours.
    return False


def audio_in(path: Path, patient: str) -> set[str]:
    """The hashes that a table gives for the patient's recordings."""
    rows = _own_rows(path, patient, ["audio"]) if is_table(path) else pa.table({})
    return set(rows["audio"].to_pylist()) if "audio" in rows.column_names else set()


def is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def rewrite_table(path: Path, patient: str) -> None:
    """Without the patient's rows, and without their name among the metadata's speakers."""
    with pq.ParquetFile(path) as table, atomic(path) as draft:
        schema, name = table.schema_arrow, _name_column(table.schema_arrow)
        if about := (schema.metadata or {}).get(b"speechgrade"):
            schema = schema.with_metadata({"speechgrade": json.dumps(without(json.loads(about), patient))})
        with pq.ParquetWriter(draft, schema, compression="none", use_dictionary=False) as writer:
            for batch in table.iter_batches(ROW_GROUP):
                writer.write_batch(batch.filter(pc.not_equal(batch[name], patient)))


def without(value: Any, patient: str, key: str = "") -> Any:
    """A record, less every entry of the patient's."""
    if isinstance(value, dict):
        named = key in ("patients", "labels")
        return {
            k: without(v, patient, "labels" if key == "labels" else "speakers" if key == "reference_speakers" else k)
            for k, v in value.items()
            if not (named and k == patient)
        }
    if isinstance(value, list):
        own = [each for each in value if not (isinstance(each, dict) and patient in map(each.get, NAME_COLUMNS))]
        return [without(each, patient) for each in own if not (key == "speakers" and each == patient)]
    return value


def _mentions(record: Any, patient: str, audio: Collection[str]) -> bool:
    """An inventory names no speaker, but has their files' paths and hashes."""
    files = record.get("audio") if isinstance(record.get("audio"), dict) else {}
    return bool(without(record, patient) != record) or any(each in audio for each in files.values())


def _own_rows(path: Path, patient: str, columns: list[str]) -> pa.Table:
    schema = pq.read_schema(path)
    if not (name := _name_column(schema)):
        return pa.table({})
    return pq.read_table(
        path, columns=[name, *(c for c in columns if c in schema.names)], filters=[(name, "=", patient)]
    )


def _name_column(schema: pa.Schema) -> str | None:
    return next(
        (name for name in NAME_COLUMNS if name in schema.names and schema.field(name).type == pa.string()), None
    )
