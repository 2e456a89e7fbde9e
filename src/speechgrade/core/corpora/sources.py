"""One corpus's rows, from whatever form it is in."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speechgrade.core.corpora import severity
from speechgrade.core.corpora.folders import from_pattern
from speechgrade.core.corpora.kaldi import from_kaldi
from speechgrade.core.corpora.layouts import LAYOUTS, from_layout
from speechgrade.core.dates import parse_times
from speechgrade.core.errors import DataError, ManifestError, UsageError, did_you_mean
from speechgrade.core.manifest import add_patients, blank_faults, check_columns, column, read_manifest
from speechgrade.core.progress import say
from speechgrade.core.reading import Reading
from speechgrade.core.sheets import map_distinct
from speechgrade.core.text import column_name, plain_number

KALDI = "kaldi"
FIRST_COLUMNS = ("path", "speaker", "corpus", "visit", "task", "label", "label_source", "score", "split", "exclude")


def read_source(
    source: Path, reading: Reading, layout: str | None = None, pattern: str | None = None, audio: Path | None = None
) -> pd.DataFrame:
    """With absolute paths. A known corpus's scores are not yet turned into labels."""
    source = Path(os.path.abspath(source))  # noqa: PTH100 (links are kept as the user sees them)
    if layout and layout not in (known := [KALDI, *LAYOUTS]):
        raise UsageError(f"There is no layout '{layout}'. There are: {', '.join(known)}.{did_you_mean(layout, known)}")
    if not source.exists():
        raise UsageError(f"There is no file or folder {source}.")
    if (layout or pattern) and (source.is_file() or (layout and pattern)):
        raise UsageError("Give a folder with either a layout or a pattern, or a table with neither.")
    if source.is_file():
        return _from_table(source, reading)
    if pattern:
        rows = from_pattern(source, pattern)
    elif layout == KALDI or (not layout and (source / "wav.scp").exists()):
        rows = from_kaldi(source, (audio or Path()).absolute())
    elif layout:
        rows = from_layout(source, layout)
    else:
        raise UsageError(
            f"Say how the files in {source} are named: with a pattern, such as {{speaker}}/{{task}}.wav, or a layout."
        )
    if not rows:
        raise DataError(f"{source} lists no recordings.")
    table = pd.DataFrame(rows, dtype=object)
    if reading.patients:
        own = LAYOUTS[layout].patient_columns if layout in LAYOUTS else {}
        table, notes = add_patients(table, source, replace(reading, columns=own | reading.columns), overrule=True)
        for note in notes:
            say(note)
    check_columns(table, reading)
    # A column may be named after one that the importer made, as in label=aetiology.
    made = {
        name: alias
        for name, aliases in reading.columns.items()
        for alias in map(column_name, aliases)
        if alias in rows[0]
    }
    return table.assign(**{name: table[alias] for name, alias in made.items()})


def as_corpus(table: pd.DataFrame, layout: str) -> pd.DataFrame:
    """With a known corpus's name, and its scores as the four levels, unless the user gave labels of another kind."""
    table = table.assign(corpus=layout)
    if set(map_distinct(column(table, "label"), str.casefold)) <= {"", *severity.LEVELS}:
        return severity.harmonise(table, LAYOUTS[layout].scale, layout)
    return table


def as_manifest(table: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Paths beside or under the manifest become relative, so that they can move with it."""
    home = os.path.join(os.path.abspath(out.parent), "")  # noqa: PTH100, PTH118
    used = [name for name in table if name in ("path", "speaker") or (table[name] != "").any()]
    order = [name for name in FIRST_COLUMNS if name in used] + [name for name in used if name not in FIRST_COLUMNS]
    return table[order].assign(path=map_distinct(table["path"], lambda path: path.removeprefix(home)))


def _from_table(source: Path, reading: Reading) -> pd.DataFrame:
    """With its numbers and dates in one spelling."""
    manifest = read_manifest(source, reading)
    if faults := blank_faults(manifest):
        raise ManifestError(source, faults)
    for note in manifest.notes:
        say(note)
    table = pd.concat([manifest.table, manifest.excluded]).sort_index()
    for name in {"start", "end", "score", "age"} & set(table):
        table[name] = map_distinct(table[name], lambda cell: plain_number(cell, manifest.decimal))
    times = parse_times(column(table, "recorded_at").unique(), reading.dates)
    if problems := [problem for problem in times.values() if isinstance(problem, str)]:
        raise DataError(f"{source}: {problems[0]}")
    if times:
        table["recorded_at"] = map_distinct(table["recorded_at"], lambda text: str(times.get(text, "")))
    return table.assign(path=map_distinct(table["path"], lambda path: path and str(manifest.file(path))))
