"""Writes a report's page, with its tables and figures beside it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from speechgrade.core.files import Record, atomic, write_text
from speechgrade.core.pages import render
from speechgrade.core.report import drawing
from speechgrade.core.report.table import Table


def marks(report: Record) -> Record:
    """Cells for every row of a file, since a file may be passed on without its report."""
    return {"data": "synthetic"} if report["synthetic"] else {}


def publish(
    template: str,
    report: Record,
    tables: Mapping[str, Table],
    makers: Mapping[str, Callable[[], Figure]],
    folder: Path,
    **more: object,
) -> None:
    with atomic(folder / "tables") as draft:
        for name, table in tables.items():
            table.save(draft / f"{name}.csv", marks(report))
    with atomic(folder / "figures") as draft:
        draft.mkdir()
        drawn = drawing.save_all(makers, draft, synthetic=report["synthetic"])
    parts = {"tables": tables, "figures": drawn, "font": drawing.embedded_font(str(report)), **more}
    write_text(folder / "report.html", render(template, **report, **report["verdict"], **parts))
