"""Writes a manifest from a folder, a table or a registry of corpora. `speechgrade import` calls this."""

from pathlib import Path

import pandas as pd

from speechgrade.core.corpora import sources
from speechgrade.core.corpora.layouts import LAYOUTS
from speechgrade.core.corpora.registry import combine
from speechgrade.core.errors import UsageError, count, name_some
from speechgrade.core.manifest import column, is_excluded, locate, read_manifest
from speechgrade.core.reading import Reading
from speechgrade.core.sheets import write_sheet
from speechgrade.core.visits import patient_names


def write_manifest(
    source: Path,
    out: Path,
    reading: Reading,
    *,
    layout: str | None = None,
    pattern: str | None = None,
    audio: Path | None = None,
    aetiology: str | None = None,
    force: bool = False,
) -> list[str]:
    """Returns a summary for the user."""
    if out.suffix.lower() not in (".csv", ".xlsx", ".parquet") or out.is_dir():
        raise UsageError("--out must name a .csv, .xlsx or .parquet file.")
    if out.resolve() in (each.resolve() for each in (source, reading.patients) if each):
        raise UsageError("--out must not be one of the files that are read.")
    if out.exists() and not force:
        raise UsageError(f"{out} exists. Give --force to replace it, with any edits that it holds.")
    if source.suffix.lower() in (".yaml", ".yml"):
        if layout or pattern or audio or reading != Reading():
            raise UsageError("A registry says how to read each corpus. With it, give only --aetiology and --force.")
        table = combine(source, aetiology, _splits(out))
    elif aetiology:
        raise UsageError("--aetiology picks a pool from a registry of corpora, which is a .yaml file.")
    else:
        table = sources.read_source(source, reading, layout, pattern, audio)
        table = sources.as_corpus(table, layout) if layout in LAYOUTS else table
    write_sheet(out, sources.as_manifest(table, out))
    return _summary(table, out)


def _splits(earlier: Path) -> dict[str, str]:
    """So that nobody changes side when a corpus grows."""
    if not earlier.exists():
        return {}
    manifest = read_manifest(earlier)
    rows = pd.concat([manifest.excluded, manifest.table])
    return {
        p: split
        for p, split in zip(patient_names(rows), column(rows, "split"), strict=True)
        if split in ("train", "validation", "test")
    }


def _summary(table: pd.DataFrame, out: Path) -> list[str]:
    left_out, patients = is_excluded(table), patient_names(table)
    used = table[~left_out]
    # A label's letter case makes no difference to a study.
    labels = column(used, "label")
    used = used.assign(label=labels.groupby(labels.str.casefold()).transform("first"))
    lines = [f"Wrote {out}: {count(len(used), 'recording')} of {count(patients[~left_out].nunique(), 'speaker')}."]
    for name in ("label", "split"):
        if (cells := column(used, name)).any():
            counts = patients[~left_out].groupby(cells.replace("", "none")).nunique()
            lines.append(f"Speakers by {name}: {name_some([f'{value} {n}' for value, n in counts.items()])}.")
    labelled = used[column(used, "label") != ""]
    keys = [patient_names(labelled), column(labelled, "visit"), column(labelled, "recorded_at")]
    visits = column(labelled, "label").groupby(keys).nunique()
    if mixed := visits.index[visits > 1].unique(0).tolist():
        lines.append(
            f"More than one label for {name_some(mixed)}. If each label's folder numbers its own speakers, give them "
            "different ids: as it is, each is one person."
        )
    for reason, recordings in column(table, "exclude")[left_out].value_counts().head(12).items():
        lines.append(f"Excluded, {reason}: {count(recordings, 'recording')}.")
    if not column(table, "label").any():
        lines.append("It has no labels. To train, add a label column, or give --patients.")
    if absent := [path for path in used["path"].unique() if not locate(out, path).is_file()]:
        lines.append(f"{count(len(absent), 'file')} not found, such as {absent[0]}. For a Kaldi folder, see --audio.")
    return lines
