"""The first paper's four metrics and their intervals, from confusion matrices whose rows are the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

METRICS = ("accuracy", "macro_f1", "balanced_accuracy", "qwk")
REGRESSION_METRICS = ("pearson", "spearman", "mae")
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
    bounds = {name: percentiles(values) for name, values in scores(np.stack(rows, axis=1)).items()}
    return bounds | {"accuracy": [*wilson(int(matrix.trace()), int(matrix.sum()))]}


def percentiles(resampled: Floats) -> list[float | None]:
    """The middle 95% of the resamples for which a figure is defined."""
    defined = resampled[np.isfinite(resampled)]
    return [float(bound) for bound in np.percentile(defined, [2.5, 97.5])] if len(defined) else [None, None]


def exact(hits: int, total: int) -> list[float] | None:
    """Clopper and Pearson's 95% interval."""
    from scipy.special import betaincinv

    if not total:
        return None
    low = betaincinv(hits, total - hits + 1, 0.025) if hits else 0
    return [float(low), float(betaincinv(hits + 1, total - hits, 0.975) if hits < total else 1)]


def posterior(matrix: ArrayLike) -> Floats:
    """Draws of balanced accuracy, under Jeffreys' prior for the recall of each class that has patients.

    Unlike the bootstrap, this stays unsure about a class with 2 of 2 correct.
    """
    counts = np.asarray(matrix)
    hits, actual = counts.diagonal()[counts.any(1)], counts.sum(1)[counts.any(1)]
    return np.asarray(np.random.default_rng(0).beta(hits + 0.5, actual - hits + 0.5, (RESAMPLES, len(hits))).mean(1))


def probability_above_chance(matrix: ArrayLike) -> float:
    """That balanced accuracy beats guessing."""
    return float((posterior(matrix) > 1 / len(np.asarray(matrix))).mean())


def summarise(truth: ArrayLike, predicted: ArrayLike, labels: Sequence[str]) -> dict[str, Any]:
    """Everything reported about one set of predictions. A figure that is not defined is None."""
    matrix = confusion(truth, predicted, len(labels))
    hits, actual = matrix.diagonal().tolist(), matrix.sum(1)
    summary = {
        **plain_scores(matrix),
        "intervals": intervals(matrix),
        "accuracy_exact_interval": exact(sum(hits), int(actual.sum())),
        "balanced_accuracy_credible_interval": percentiles(posterior(matrix)),
        "patients": int(actual.sum()),
        "majority_accuracy": float(actual.max() / actual.sum()),
        "confusion": matrix.tolist(),
    }
    for name, totals in (("recall", actual.tolist()), ("precision", matrix.sum(0).tolist())):
        rows = list(zip(labels, hits, totals, strict=True))
        summary[name] = {label: right / total if total else None for label, right, total in rows}
        summary[f"{name}_intervals"] = {label: exact(right, total) for label, right, total in rows}
    return summary


def summarise_regression(truth: ArrayLike, predicted: ArrayLike) -> dict[str, Any]:
    """Pearson's and Spearman's correlations and the mean absolute error, with bootstrap intervals."""
    from scipy.stats import rankdata

    pairs = np.array([truth, predicted], np.float64)
    rng, patients = np.random.default_rng(BOOTSTRAP_SEED), pairs.shape[1]

    def correlation(values: Floats) -> Floats:
        a, b = values - values.mean(-1, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            found = (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))
        return np.asarray(np.where(np.ptp(values, axis=-1).all(0), found, np.nan))

    def measure(values: Floats) -> list[Floats]:
        return [correlation(values), correlation(rankdata(values, axis=-1)), np.abs(values[0] - values[1]).mean(-1)]

    draws = np.hstack([measure(pairs[:, rng.integers(patients, size=(RESAMPLES // 10, patients))]) for _ in range(10)])
    return {
        **dict(zip(REGRESSION_METRICS, map(number, measure(pairs)), strict=True)),
        "intervals": dict(zip(REGRESSION_METRICS, map(percentiles, draws), strict=True)),
        "patients": patients,
    }


def plain_scores(matrix: Codes) -> dict[str, float | None]:
    return {name: number(value) for name, value in scores(matrix).items()}


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
