"""Predictions as records."""

from collections.abc import Sequence

from speechgrade.core.files import Record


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
