"""Tests between two models on the same patients, between two groups of patients, and between raters."""

from collections.abc import Sequence
from itertools import accumulate
from math import comb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from speechgrade.core import metrics


def mcnemar(first_only: int, second_only: int) -> float:
    """The exact two-sided p-value, given how many patients only one of two models graded correctly.

    >>> mcnemar(4, 0), mcnemar(2, 2)
    (0.125, 1.0)
    """
    total = first_only + second_only
    return float(min(1.0, 2 * sum(comb(total, k) for k in range(min(first_only, second_only) + 1)) / 2**total))


def holm(p_values: Sequence[float]) -> list[float]:
    """
    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    steps = accumulate((min(1.0, (len(order) - rank) * p_values[index]) for rank, index in enumerate(order)), max)
    return [value for _, value in sorted(zip(order, steps, strict=True))]


def paired(truth: ArrayLike, reference: ArrayLike, other: ArrayLike, classes: int) -> dict[str, Any]:
    """`other` less `reference` in each metric, with a 95% bootstrap interval over patients, and McNemar's test."""
    rows, counts = np.unique(np.stack([truth, reference, other], axis=1), axis=0, return_counts=True)
    # Resampling patients is a multinomial draw over their distinct kinds. The first row is the sample itself.
    draws = np.random.default_rng(metrics.BOOTSTRAP_SEED).multinomial(
        counts.sum(), counts / counts.sum(), metrics.RESAMPLES
    )
    cells, draws = np.eye(classes**2), np.vstack([counts, draws])
    before, after = (
        metrics.scores((draws @ cells[rows[:, 0] * classes + rows[:, model]]).reshape(-1, classes, classes))
        for model in (1, 2)
    )
    right = rows[:, 1:] == rows[:, :1]
    alone = (counts @ (right & ~right[:, ::-1])).tolist()
    gaps = {name: after[name] - before[name] for name in metrics.METRICS}
    return {
        "difference": {name: metrics.number(gap[0]) for name, gap in gaps.items()},
        "intervals": {name: metrics.percentiles(gap[1:]) for name, gap in gaps.items()},
        "reference_only": alone[0],
        "other_only": alone[1],
        "p": mcnemar(*alone),
    }


def fleiss_kappa(ratings: Sequence[Sequence[str]]) -> float | None:
    """Of (patients, raters). It is undefined where every rating is the same."""
    table = np.array(ratings)
    counts = (table[..., None] == np.unique(table)).sum(1)
    raters = table.shape[1]
    observed = (counts * (counts - 1)).sum(1).mean() / (raters * (raters - 1))
    by_chance = np.square(counts.mean(0) / raters).sum()
    return float((observed - by_chance) / (1 - by_chance)) if counts.shape[1] > 1 else None


def mann_whitney(first: Sequence[float], second: Sequence[float]) -> float | None:
    from scipy.stats import mannwhitneyu

    return metrics.number(mannwhitneyu(first, second).pvalue) if first and second else None


def chi_square(counts: ArrayLike) -> float | None:
    """The p-value for a table of counts, without continuity correction."""
    from scipy.stats import chi2_contingency

    table = np.asarray(counts)
    table = table[table.any(1)][:, table.any(0)]
    return float(chi2_contingency(table, correction=False).pvalue) if min(table.shape) > 1 else None
