"""Reads a manifest as a table of text. `007`, `7` and `NA` stay three different things."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speechgrade.core.errors import DataError, Fault, ManifestError, did_you_mean
from speechgrade.core.text import column_name, tidy

REQUIRED = ("path", "speaker")
NO_ROWS = Fault((), "rows", "there are no rows below the header.")
MAX_BYTES = 1 << 30
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20

Grid = list[list[str]]


@dataclass(frozen=True)
class Manifest:
    source: Path
    table: pd.DataFrame
    """A row a recording, indexed by its row number in the file. An empty cell is an empty string."""
    decimal: str = "."

    def column(self, name: str) -> "pd.Series[str]":
        """An optional column, which is all empty where the manifest lacks it."""
        return self.table[name] if name in self.table else pd.Series("", index=self.table.index)

    def file(self, path: str) -> Path:
        return locate(self.source, path)


def locate(manifest: Path, path: str) -> Path:
    return manifest.parent / path.replace("\\", "/")


def read_manifest(source: Path, required: Sequence[str] = REQUIRED) -> Manifest:
    grid, decimal = _read_grid(source, required)
    top = _header_index(grid, required)
    if top is None:
        first = [column_name(cell) for cell in next((row for row in grid if any(row)), [])]
        found = f"The first row has: {', '.join(first)[:200]}." if first else "The file is empty."
        missing = [name for name in required if name not in first]
        hints = "".join(did_you_mean(name, first).replace("Did you mean", "Is it") for name in missing)
        message = f"there is no column named {' or '.join(missing or required)}. {found}{hints}"
        raise ManifestError(source, [Fault((), "columns", message)])
    header = [column_name(cell) for cell in grid[top]]
    while not header[-1]:
        header.pop()
    width = len(header)
    rows = {
        number: cells
        for number, row in enumerate(grid[top + 1 :], start=top + 2)
        if any(cells := [cell.strip() for cell in row])
    }
    faults = [
        Fault((top + 1,), "columns", f"column '{name}' appears {times} times. Keep one.")
        for name, times in Counter(header).items()
        if name and times > 1
    ]
    faults += [
        Fault((number,), "columns", f"has more cells than the header's {width}. Quote a cell that holds a separator.")
        for number, cells in rows.items()
        if any(cells[width:])
    ]
    if faults:
        raise ManifestError(source, faults)
    body = [(cells + [""] * width)[:width] for cells in rows.values()]
    table = pd.DataFrame(body, index=list(rows), columns=header, dtype=object)[[name for name in header if name]]
    # Paths must stay as the file system spells them.
    return Manifest(source, as_text(table).assign(**table.filter(["path"])), decimal)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as trimmed text, with accented letters in one form: macOS and Windows spell them differently."""
    return _strings(frame).map(tidy)


def _strings(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)


def respell(values: "pd.Series[str]", known: Sequence[str]) -> "pd.Series[str]":
    """Values that differ from a known one only in letter case, spelled as that one is."""
    spelling = {name.casefold(): name for name in known}
    return values.map(lambda value: value if value in known else spelling.get(value.casefold(), value))


def _header_index(grid: Grid, required: Sequence[str]) -> int | None:
    """Rows above the header are a title."""
    headers = (i for i, row in enumerate(grid[:HEADER_WITHIN]) if set(required) <= set(map(column_name, row)))
    return next(headers, None)


def _read_grid(source: Path, required: Sequence[str]) -> tuple[Grid, str]:
    """The file's cells, and its decimal mark."""
    suffix = source.suffix.lower()
    if suffix not in (".csv", ".tsv", ".txt", ".xlsx", ".parquet"):
        raise DataError(f"{source} is not a table: it must be a .csv, .tsv, .xlsx or .parquet file.")
    try:
        if source.stat().st_size > MAX_BYTES:
            raise DataError(f"{source} is larger than the limit of {MAX_BYTES >> 30} GiB for a manifest.")
        if suffix == ".xlsx":
            return pd.read_excel(source, header=None, dtype=str, na_filter=False).to_numpy().tolist(), "."
        if suffix == ".parquet":
            frame = _strings(pd.read_parquet(source, dtype_backend="numpy_nullable"))
            return [list(frame.columns), *frame.to_numpy().tolist()], "."
        with source.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        candidates = (
            d
            for d in DELIMITERS
            if _header_index([*csv.reader(lines[:HEADER_WITHIN], delimiter=d)], required) is not None
        )
        delimiter = next(candidates, "\t" if suffix == ".tsv" else ",")
        # Strict, because a stray quote would otherwise swallow every later row into one cell.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return list(reader), "," if delimiter == ";" else "."
    except DataError:
        raise
    except UnicodeDecodeError:
        raise DataError(
            f"{source} is not UTF-8 text. In your spreadsheet, save it as 'CSV UTF-8' or as .xlsx."
        ) from None
    except csv.Error as error:
        raise DataError(f"{source} has a quotation mark that is not closed, or is out of place ({error}).") from None
    except OSError as error:
        raise DataError(f"{source} cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # openpyxl and pyarrow each raise many kinds of error for a damaged file.
        raise DataError(f"{source} cannot be read as {suffix}: {error}") from None
