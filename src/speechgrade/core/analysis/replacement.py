"""Task replacement: how far a patient's own grade loses probability when one task is made average."""

from collections.abc import Callable, Sequence

import numpy as np

from speechgrade.core.files import Record
from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.visits import Aggregation, Blocks, aggregate


def effects(
    classifier: Classifier,
    calibrate: Callable[[Floats], Floats],
    aggregation: Aggregation,
    blocks: Blocks,
    average: Blocks,
    y: Codes,
) -> Floats:
    """(patients, tasks): the probability of each one's label, less that with the task taken from `average`."""

    def replaced(visit: Blocks) -> Floats:
        if aggregation == "concatenate":
            return classifier.logits_replacing(visit, average)
        swapped = np.eye(visit.shape[1], dtype=bool)[:, None, :, None]
        return classifier.logits(aggregate(np.where(swapped, average, visit), aggregation))

    original = calibrate(classifier.logits(aggregate(blocks, aggregation)))
    return np.array([(original[row] - calibrate(replaced(blocks[row])))[:, label] for row, label in enumerate(y)])


def ranking(by_patient: Floats, y: Codes, labels: Sequence[str], tasks: Sequence[str]) -> list[Record]:
    """Tasks by their class-balanced effect, largest first. A label with no patients is left out of that mean."""
    means = {label: by_patient[y == code].mean(0) for code, label in enumerate(labels) if (y == code).any()}
    balanced = np.mean(list(means.values()), axis=0)
    return [
        {
            "task": tasks[task],
            "balanced": float(balanced[task]),
            "by_label": {label: float(means[label][task]) if label in means else None for label in labels},
        }
        for task in np.argsort(-balanced, kind="stable")
    ]


def cases(patients: Sequence[str], y: Codes, predicted: Codes) -> list[int]:
    """The rows to show: for each label its correctly graded patient with the lowest id, then every error."""
    order = sorted(range(len(y)), key=lambda row: (y[row], patients[row]))
    right = {y[row]: row for row in reversed(order) if y[row] == predicted[row]}
    return [*reversed(right.values()), *(row for row in order if y[row] != predicted[row])]
