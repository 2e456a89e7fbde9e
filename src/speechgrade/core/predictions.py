"""Predictions as records, and as files for a spreadsheet."""

import csv
from collections.abc import Sequence
from pathlib import Path

from speechgrade.core.files import Record, atomic


def prediction_rows(patients: Sequence[Record], grades: Sequence[Record]) -> list[Record]:
    """`grades` are as `Model.grades` gives them."""
    return [
        {
            "speaker": patient["patient"],
            "visit": patient["visit"],
            "label": patient["label"],
            "predicted": grade["label"],
        }
        | flat(grade)
        for patient, grade in zip(patients, grades, strict=True)
    ]


def flat(grade: Record) -> Record:
    """A grade's uncertainty, as cells of a table."""
    chances = {f"probability_{label}": value for label, value in grade["probabilities"].items()}
    return chances | {"possible": " | ".join(grade["possible"]), "refer": grade["refer"]}


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Record]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([columns, *([_inert(row.get(name)) for name in columns] for row in rows)])


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
