"""Which side each patient is on. Standard library only."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from speechgrade.core.errors import DataError
from speechgrade.core.files import digest

DEVELOPMENT, HELD_OUT, ZERO_SHOT = "development", "held_out", "zero_shot"
# Nested cross-validation makes its own validation folds, so a corpus's validation set is development data.
SIDES = {
    "development": DEVELOPMENT,
    "train": DEVELOPMENT,
    "validation": DEVELOPMENT,
    "held_out": HELD_OUT,
    "test": HELD_OUT,
    "zero_shot": ZERO_SHOT,
}


def split_name(text: str) -> str:
    """
    >>> split_name("Held Out"), split_name("zero-shot")
    ('held_out', 'zero_shot')
    """
    return re.sub(r"^(held|zero)[ -]?(out|shot)$", r"\1_\2", text.casefold())


def assign_sides(labels: Mapping[str, str], known: Mapping[str, str], held_out: float, seed: int) -> dict[str, str]:
    """Keep the known sides, and place new patients so that each label's held-out share comes closest to `held_out`."""
    sides = {patient: known[patient] for patient in labels if patient in known}
    for label, total in Counter(labels.values()).items():
        patients = [patient for patient in labels if labels[patient] == label]
        places = int(held_out * total + 0.5) - sum(sides.get(patient) == HELD_OUT for patient in patients)
        new = sorted((patient for patient in patients if patient not in sides), key=lambda name: digest([seed, name]))
        sides.update({patient: HELD_OUT if rank < places else DEVELOPMENT for rank, patient in enumerate(new)})
    return sides


def assign_splits(
    strata: Mapping[str, str], known: Mapping[str, str], validation: float, test: float, seed: int
) -> dict[str, str]:
    """As `assign_sides` does, but into train, validation and test."""
    splits = {patient: known.get(patient, "train") for patient in strata}
    for name, share in (("test", test), ("validation", validation / (1 - test))):
        rest = {patient: stratum for patient, stratum in strata.items() if name == "test" or splits[patient] != "test"}
        placed = {patient: HELD_OUT if known[patient] == name else "" for patient in rest if patient in known}
        splits |= {p: name for p, side in assign_sides(rest, placed, share, seed).items() if side == HELD_OUT}
    return splits


def require_enough(development_labels: Sequence[str], labels: Sequence[str], folds: int) -> None:
    counts = Counter(development_labels)
    if few := [f"{label} has {counts[label]}" for label in labels if counts[label] < folds]:
        raise DataError(
            f"{folds} folds need at least {folds} development patients of each label, but {' and '.join(few)}.\n"
            "Add patients, merge labels, hold out fewer (`split.held_out`), or lower `folds.count` (3 at least)."
        )
