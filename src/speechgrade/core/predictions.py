"""Predictions as records, and as files for a spreadsheet."""

import csv
from collections.abc import Sequence
from pathlib import Path

from speechgrade.core.files import Record, atomic
from speechgrade.core.metrics import Floats


def prediction_rows(patients: Sequence[Record], probabilities: Floats, labels: Sequence[str]) -> list[Record]:
    return [
        {
            "speaker": patient["patient"],
            "visit": patient["visit"],
            "label": patient["label"],
            "predicted": labels[row.argmax()],
            **{f"probability_{label}": value for label, value in zip(labels, row.tolist(), strict=True)},
        }
        for patient, row in zip(patients, probabilities, strict=True)
    ]


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Record]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([columns, *([_inert(row.get(name)) for name in columns] for row in rows)])


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
