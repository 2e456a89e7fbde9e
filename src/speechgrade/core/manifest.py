"""A manifest: a row a recording, with what a sheet of patients adds to it, and less what it excludes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from speechgrade.core.errors import DataError, Fault, ManifestError, count, did_you_mean, name_some
from speechgrade.core.reading import Reading
from speechgrade.core.sheets import Header, map_distinct, read_sheet
from speechgrade.core.text import column_name, loose, plain_number

REQUIRED = ("path", "speaker")
NO_ROWS = Fault((), "rows", "there are no rows below the header, or all are excluded.")
NOT_EXCLUDED = {"", "no", "n", "false", "0", "-", "否"}


@dataclass(frozen=True)
class Manifest:
    source: Path
    table: pd.DataFrame
    """A row a recording, indexed by its row number in the file. An empty cell is an empty string."""
    decimal: str = "."
    dates: str | None = None
    excluded: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The rows that are not in `table`, with their reason in `exclude`."""
    notes: Sequence[str] = ()

    def column(self, name: str) -> pd.Series[str]:
        return column(self.table, name)

    def file(self, path: str) -> Path:
        return locate(self.source, path)


def column(table: pd.DataFrame, name: str) -> pd.Series[str]:
    """An optional column, which is all empty where the table lacks it."""
    return table[name] if name in table else pd.Series("", index=table.index, dtype=object)


def locate(manifest: Path, path: str) -> Path:
    return manifest.parent / path.replace("\\", "/")


def read_manifest(source: Path, reading: Reading | None = None) -> Manifest:
    reading = reading or Reading()
    advice = "If yours has another name, give it: --column speaker=ID."
    table, decimal = read_sheet(source, Header(REQUIRED, reading.columns, advice=advice), reading.sheet)
    notes: list[str] = []
    if reading.patients:
        table, notes = add_patients(table, source, reading)
    check_columns(table, reading)
    left_out = is_excluded(table)
    if left_out.any():
        notes.append(f"The manifest excludes {count(int(left_out.sum()), 'recording')}.")
    return Manifest(source, table[~left_out], decimal, reading.dates, table[left_out], notes)


def blank_faults(manifest: Manifest, columns: Sequence[str] = REQUIRED) -> list[Fault]:
    table = manifest.table
    if table.empty:
        return [NO_ROWS]
    return [blank_fault(row, name) for name in columns for row in table.index[table[name] == ""]]


def blank_fault(row: int, column: str) -> Fault:
    return Fault((row,), "empty", f"{column} is empty.")


def is_excluded(table: pd.DataFrame) -> pd.Series[bool]:
    return map_distinct(column(table, "exclude"), lambda reason: reason.casefold() not in NOT_EXCLUDED).astype(bool)


def check_columns(table: pd.DataFrame, reading: Reading) -> None:
    for name, aliases in reading.columns.items():
        if not any(column_name(alias) in table for alias in aliases):
            hint = did_you_mean(column_name(aliases[0]), table.columns)
            raise DataError(
                f"There is no column '{aliases[0]}' to use as {name}. There are: {', '.join(table.columns)}.{hint}"
            )


def add_patients(
    table: pd.DataFrame, source: Path, reading: Reading, *, overrule: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """Give each row its patient's cells. Also returns notes for the user.

    With `overrule`, the sheet may correct what the rows say, and need not list every speaker.
    """
    assert reading.patients
    sheet, decimal = read_sheet(reading.patients, Header(["speaker"], reading.columns, without=["path"]))
    keys = [name for name in ("corpus", "speaker", "visit") if name in sheet and name in table]
    if "corpus" in table and "corpus" not in sheet:
        corpora = table.groupby("speaker")["corpus"].nunique()
        if shared := list(corpora.index[corpora > 1]):
            raise DataError(
                f"{reading.patients} needs a corpus column: {name_some(shared)} is in more than one corpus."
            )
    own, theirs = _key(table, keys), _key(sheet, keys)
    sheet, theirs = sheet[sheet["speaker"] != ""], theirs[sheet["speaker"] != ""]
    if repeated := [(name, rows) for name, rows in sheet[theirs.duplicated(keep=False)].groupby(theirs)]:
        advice = "Give each patient one row, or add a visit column to both tables."
        faults = [
            Fault(tuple(rows.index), "patients", f"{name} has {len(rows)} rows. {advice}") for name, rows in repeated
        ]
        raise ManifestError(reading.patients, faults)
    own = respell(own, list(theirs))
    lacking = table[~own.isin(theirs) & (table["speaker"] != "") & ~is_excluded(table)]
    faults, notes, unused = [], [], list(theirs[~theirs.isin(own)])
    if unused:
        notes.append(f"{reading.patients.name} lists patients who have no recordings: {name_some(unused)}.")
    if overrule and len(lacking):
        notes.append(f"{reading.patients.name} does not list {name_some(list(own[lacking.index].unique()))}.")
    for name, rows in [] if overrule else lacking.groupby(own):
        message = f"speaker {name} is not in {reading.patients.name}.{did_you_mean(str(name), unused)}"
        faults.append(Fault(tuple(rows.index), "patients", message))
    added = sheet.drop(columns=keys).map(lambda cell: plain_number(cell, decimal))
    added = added.set_axis(list(theirs)).reindex(own, fill_value="").set_axis(table.index)
    for name in map(str, added):
        mine, cells = column(table, name), added[name]
        if name == "exclude":
            cells = mine.where(is_excluded(table), cells)
        elif name in table and not overrule:
            unlike = (
                (mine != "") & (cells != "") & (map_distinct(mine, str.casefold) != map_distinct(cells, str.casefold))
            )
            for who, rows in table[unlike].groupby(own):
                found = f"'{mine[rows.index[0]]}' here, and '{cells[rows.index[0]]}' in {reading.patients.name}"
                faults.append(Fault(tuple(rows.index), "patients", f"{name} of speaker {who} is {found}."))
        table = table.assign(**{name: cells.where(cells != "", mine)})
    if faults:
        raise ManifestError(source, faults)
    return table, notes


def _key(table: pd.DataFrame, keys: list[str]) -> pd.Series[str]:
    return table[keys[0]].str.cat(table[keys[1:]], sep="/") if len(keys) > 1 else table[keys[0]]


def respell(values: pd.Series[str], known: Sequence[str]) -> pd.Series[str]:
    """Values that differ from a known one only in letter case or spacing, spelled as that one is."""
    exact, spelling = set(known), {loose(name): name for name in known}
    return map_distinct(values, lambda value: value if value in exact else spelling.get(loose(value), value))
