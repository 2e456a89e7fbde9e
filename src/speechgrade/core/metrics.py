"""The first paper's four metrics and their intervals, from confusion matrices whose rows are the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

METRICS = ("accuracy", "macro_f1", "balanced_accuracy", "qwk")
RESAMPLES = 10_000
BOOTSTRAP_SEED = 20260917
Z_95 = 1.959963984540054

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]


def confusion(truth: ArrayLike, predicted: ArrayLike, classes: int) -> Codes:
    """Of labels given as their place in the study's order."""
    cells = np.asarray(truth) * classes + np.asarray(predicted)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(matrix: ArrayLike) -> dict[str, Floats]:
    """Each metric, for one matrix or a stack of them. As in scikit-learn, a class that never occurs is left out.

    >>> {name: round(float(value), 4) for name, value in scores([[5, 0, 0], [0, 2, 0], [0, 3, 13]]).items()}
    {'accuracy': 0.8696, 'macro_f1': 0.8227, 'balanced_accuracy': 0.9375, 'qwk': 0.9043}
    """
    counts = np.asarray(matrix, dtype=np.float64)
    hits, actual, called = counts.diagonal(axis1=-2, axis2=-1), counts.sum(-1), counts.sum(-2)
    total = actual.sum(-1)
    grades = np.arange(counts.shape[-1])
    cost = (grades[:, None] - grades) ** 2
    by_chance = np.einsum("...i,ij,...j", actual, cost, called) / total
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "accuracy": hits.sum(-1) / total,
            "macro_f1": np.nanmean(2 * hits / (actual + called), axis=-1),
            "balanced_accuracy": np.nanmean(hits / actual, axis=-1),
            "qwk": 1 - (counts * cost).sum((-2, -1)) / by_chance,
        }


def wilson(hits: int, total: int) -> tuple[float, float]:
    centre = (hits + Z_95**2 / 2) / (total + Z_95**2)
    half = Z_95 * np.sqrt(hits * (total - hits) / total + Z_95**2 / 4) / (total + Z_95**2)
    return max(0.0, float(centre - half)), min(1.0, float(centre + half))


def intervals(matrix: Codes) -> dict[str, list[float | None]]:
    """The paper's 95% intervals: Wilson's for accuracy, and a class-stratified bootstrap for the others."""
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    # Resampling a class's patients is a multinomial draw from its row.
    rows = [rng.multinomial(row.sum(), row / max(row.sum(), 1), RESAMPLES) for row in matrix]
    bounds = {name: np.percentile(values, [2.5, 97.5]) for name, values in scores(np.stack(rows, axis=1)).items()}
    bounds["accuracy"] = np.array(wilson(int(matrix.trace()), int(matrix.sum())))
    return {name: [_number(bound) for bound in pair] for name, pair in bounds.items()}


def probability_above_chance(matrix: ArrayLike) -> float:
    """That balanced accuracy beats guessing, under Jeffreys' prior for each class's recall.

    Unlike the bootstrap, this stays unsure about a class with 2 of 2 correct.
    """
    counts = np.asarray(matrix)
    hits = counts.diagonal()
    recalls = np.random.default_rng(0).beta(hits + 0.5, counts.sum(1) - hits + 0.5, (RESAMPLES, len(hits)))
    return float((recalls.mean(1) > 1 / len(hits)).mean())


def summarise(truth: ArrayLike, predicted: ArrayLike, labels: Sequence[str]) -> dict[str, Any]:
    """Everything reported about one set of predictions. A figure that is not defined is None."""
    matrix = confusion(truth, predicted, len(labels))
    actual = matrix.sum(1)
    return {
        **plain_scores(matrix),
        "intervals": intervals(matrix),
        "patients": int(actual.sum()),
        "majority_accuracy": float(actual.max() / actual.sum()),
        "recall": {label: float(matrix[i, i] / actual[i]) if actual[i] else None for i, label in enumerate(labels)},
        "confusion": matrix.tolist(),
    }


def plain_scores(matrix: Codes) -> dict[str, float | None]:
    return {name: _number(value) for name, value in scores(matrix).items()}


def _number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
