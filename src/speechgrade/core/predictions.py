"""Predictions as records."""

from collections.abc import Sequence

import numpy as np

from speechgrade.core.files import Record
from speechgrade.core.metrics import Codes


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


def label_codes(rows: Sequence[Record], labels: Sequence[str], column: str = "label") -> Codes:
    """Each row's label, as its place in the order of severity."""
    return np.array([labels.index(row[column]) for row in rows], np.intp)


def flat(grade: Record) -> Record:
    """A grade's uncertainty, as cells of a table."""
    chances = {f"probability_{label}": value for label, value in grade["probabilities"].items()}
    return chances | {"possible": " | ".join(grade["possible"]), "refer": grade["refer"]}
