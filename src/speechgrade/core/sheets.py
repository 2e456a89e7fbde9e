"""Tables as people save them, read and written as text. `007`, `7` and `NA` stay three different things."""

import csv
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from speechgrade.core.errors import DataError, Fault, ManifestError, did_you_mean
from speechgrade.core.files import atomic
from speechgrade.core.text import column_name, tidy

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
MAX_BYTES = 1 << 30
MAX_ROWS = 5_000_000
DELIMITERS = ",;\t|"
HEADER_WITHIN = 20
FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")

Grid = list[list[str]]


@dataclass(frozen=True)
class Header:
    """What marks a table's header row."""

    required: Sequence[str]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each of our names, what the user's tables call it."""
    without: Sequence[str] = ()
    advice: str = ""
    """For when there is no such row."""

    def lacking(self, cells: Iterable[str]) -> list[str]:
        names = set(map(column_name, cells))
        return [name for name in self.required if not names & self.spellings(name)]

    def spellings(self, name: str) -> set[str]:
        return {name, *map(column_name, self.aliases.get(name, ()))}

    def find(self, grid: Iterable[list[str]]) -> int | None:
        """Rows above the header are a title."""
        barred = {spelling for name in self.without for spelling in self.spellings(name)}
        rows = enumerate(islice(grid, HEADER_WITHIN))
        return next((i for i, row in rows if not self.lacking(row) and barred.isdisjoint(map(column_name, row))), None)


def read_sheet(source: Path, header: Header, sheet: str | None = None) -> tuple[pd.DataFrame, str]:
    """The rows, indexed by their number in the file, and the decimal mark. An empty cell is an empty string."""
    grid, decimal = _read_grid(source, header, sheet)
    if (top := header.find(grid)) is None:
        raise ManifestError(source, [Fault((), "columns", _no_header(grid, header))], header.advice)
    names = [column_name(cell) for cell in grid[top]]
    while not names[-1]:
        names.pop()
    width, table = len(names), pd.DataFrame(grid[top:], dtype=object).iloc[1:]
    del grid
    # Paths must stay as the file system spells them.
    paths = [place for place, name in enumerate(names) if name in header.spellings("path")]
    for place, column in enumerate(table):
        table[column] = map_distinct(table[column], _path_cell if place in paths else _cell, missing="")
    table.index += top + 1
    filled = table != ""
    faults = [
        Fault((top + 1,), "columns", f"column '{name}' appears {times} times. Keep one.")
        for name, times in Counter(names).items()
        if name and times > 1
    ]
    faults += [
        Fault((number,), "columns", f"has more cells than the header's {width}. Quote a cell that holds a separator.")
        for number in table.index[filled.iloc[:, width:].any(axis=1)]
    ]
    if faults:
        raise ManifestError(source, faults)
    table = table.iloc[:, :width].set_axis(names, axis=1).loc[filled.any(axis=1), [name for name in names if name]]
    for name, aliases in header.aliases.items():
        if found := [alias for alias in map(column_name, aliases) if alias in table]:
            table[name] = table[found[0]]
    return table, decimal


def map_distinct(values: pd.Series[Any], function: Callable[[Any], Any], missing: Any = None) -> pd.Series[Any]:
    """Like `map`, but once for each different value."""
    codes, distinct = pd.factorize(values)
    results = pd.Series([*map(function, distinct), missing], dtype=object).to_numpy()
    return pd.Series(results[codes], index=values.index, dtype=object)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return _strings(frame).map(tidy)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    _write_text(path, columns, ([row.get(name) for name in columns] for row in rows))


def write_sheet(path: Path, table: pd.DataFrame) -> None:
    """A table of text, in the format that its suffix names."""
    if path.suffix.lower() == ".parquet":
        with atomic(path) as draft:
            table.to_parquet(draft, index=False)
    elif path.suffix.lower() == ".xlsx":
        _write_workbook(path, table)
    else:
        _write_text(path, list(table.columns), table.itertuples(index=False))


def _write_text(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in chain([columns], rows))


def _write_workbook(path: Path, table: pd.DataFrame) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    try:
        with atomic(path) as draft, draft.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
            table.to_excel(writer, sheet_name="recordings", index=False)
            for cell in chain.from_iterable(writer.sheets["recordings"].iter_rows()):
                # Not a formula, and not a number when someone retypes `007`.
                cell.data_type, cell.number_format = "s", "@"
    except ValueError, IndexError, IllegalCharacterError:
        raise DataError(f"{path}: a workbook cannot hold so many rows, or control characters. Write a .csv.") from None


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_MARKS) else cell


def _path_cell(cell: str) -> str:
    """Trimmed, and without the apostrophe that `_inert` adds."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_MARKS) else cell


def _cell(cell: str) -> str:
    return tidy(_path_cell(cell))


def _strings(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)


def _no_header(grid: Grid, header: Header) -> str:
    rows = [[name for name in map(column_name, row) if name] for row in grid[:HEADER_WITHIN]]
    likeliest = max(rows, key=lambda row: (-len(header.lacking(row)), len(row)), default=[])
    if not likeliest:
        return f"there is no column named {' or '.join(header.required)}. The file is empty."
    if not (missing := header.lacking(likeliest)):
        return f"this should have a row a patient, but it has a column named {' or '.join(header.without)}."
    hints = "".join(did_you_mean(name, likeliest).replace("Did you mean", "Is it") for name in missing)
    return f"there is no column named {' or '.join(missing)}. The header has: {', '.join(likeliest)[:200]}.{hints}"


def _read_grid(source: Path, header: Header, sheet: str | None) -> tuple[Grid, str]:
    suffix = source.suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(f"{source} is not a table: it must be a .csv, .tsv, .xlsx or .parquet file.")
    try:
        _check_size(source, source.stat().st_size)
        if suffix == ".xlsx":
            return _read_workbook(source, header, sheet), "."
        return (_read_parquet(source), ".") if suffix == ".parquet" else _read_text(source, header)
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


def _check_size(source: Path, size: int, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise DataError(
            f"{source} is past the limit for a table: {MAX_BYTES >> 30} GiB unpacked, or {MAX_ROWS:,} rows."
        )


def _read_text(source: Path, header: Header) -> tuple[Grid, str]:
    with source.open(encoding="utf-8-sig", newline="") as file:
        start = list(islice(file, HEADER_WITHIN))

        def fit(delimiter: str) -> tuple[bool, int]:
            rows = list(csv.reader(start, delimiter=delimiter, skipinitialspace=True))
            return header.find(rows) is not None, max(map(len, rows[: (header.find(rows) or 0) + 1]), default=0)

        delimiter = max(DELIMITERS, key=fit)
        # Strict, because a stray quote would otherwise swallow every later row into one cell.
        reader = csv.reader(chain(start, file), delimiter=delimiter, skipinitialspace=True, strict=True)
        grid = list(islice(reader, MAX_ROWS + 2))
    _check_size(source, 0, len(grid) - 1)
    return grid, "," if delimiter == ";" else "."


def _read_parquet(source: Path) -> Grid:
    import pyarrow.parquet as pq

    about = pq.read_metadata(source)
    _check_size(source, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), about.num_rows)
    frame = _strings(pd.read_parquet(source, dtype_backend="numpy_nullable"))
    return [list(frame.columns), *frame.to_numpy().tolist()]


def _read_workbook(source: Path, header: Header, sheet: str | None) -> Grid:
    with zipfile.ZipFile(source) as archive:
        _check_size(source, sum(member.file_size for member in archive.infolist()))
    frames = pd.read_excel(source, sheet_name=None, header=None, dtype=str, na_filter=False)
    grids: dict[str, Grid] = {str(name): frame.to_numpy().tolist() for name, frame in frames.items()}
    if sheet and sheet not in grids:
        raise DataError(f"{source} has no sheet '{sheet}'. It has: {', '.join(grids)}.")
    fitting = [sheet] if sheet else [name for name, grid in grids.items() if header.find(grid) is not None]
    if len(fitting) > 1:
        advice = "Keep one of them in the file." if header.without else "Name one with --sheet, or join them."
        raise DataError(f"{source} has such a table on several sheets: {', '.join(fitting)}. {advice}")
    return grids[(fitting or list(grids))[0]]
