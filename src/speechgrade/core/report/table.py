"""A table that is shown on a page and saved for a spreadsheet, from the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speechgrade.core.files import Record
from speechgrade.core.report.wording import figure
from speechgrade.core.sheets import write_csv


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: Sequence[float | None] | None = None
    sign: str = ""

    @property
    def text(self) -> str:
        return figure(self.value, self.sign)

    @property
    def range(self) -> str:
        return f"[{', '.join(figure(bound, self.sign) for bound in self.interval)}]" if self.interval else ""


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Record]
    """By column heading. A cell is text, a count, a float, an Estimate or None."""
    note: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def is_text(self, column: str) -> bool:
        return all(isinstance(row.get(column), str | None) for row in self.rows)

    def shown(self, row: Record, column: str) -> tuple[str, str]:
        """A cell's text, and its interval's."""
        cell = row.get(column, "")
        cell = Estimate(cell) if isinstance(cell, float | None) else cell
        return (cell.text, cell.range) if isinstance(cell, Estimate) else (str(cell), "")

    def save(self, path: Path, marks: Record) -> None:
        """An interval's bounds get columns of their own. `marks` are added to every row."""
        cells: dict[str, list[object]] = {}
        for column in self.columns:
            own = [row.get(column) for row in self.rows]
            cells[column] = [cell.value if isinstance(cell, Estimate) else cell for cell in own]
            intervals = [isinstance(cell, Estimate) and cell.interval for cell in own]
            for place, bound in enumerate(("low", "high") if any(intervals) else ()):
                cells[f"{column}, {bound}"] = [pair[place] if pair else None for pair in intervals]
        rows = [dict(zip(cells, row, strict=True)) | marks for row in zip(*cells.values(), strict=True)]
        write_csv(path, [*cells, *marks], rows)
