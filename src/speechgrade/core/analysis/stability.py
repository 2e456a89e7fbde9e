"""The whole nested procedure again: with other folds, with shuffled labels, and with fewer patients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core import metrics
from speechgrade.core.files import Record
from speechgrade.core.learning.search import Job, Layers, make_folds, search
from speechgrade.core.learning.space import Mask
from speechgrade.core.metrics import Codes
from speechgrade.core.progress import progress

CURVE_DRAWS = 3
# Each of these keeps its predictions until its search ends.
PERMUTATIONS_AT_ONCE = 200


def repeated(
    layers: Layers, job: Job, labels: Sequence[str], folds: int, seeds: range, first: Codes | None = None
) -> Record | None:
    """Each repeat's metrics and recalls, and the sum of their confusion matrices.

    `first` is what the first seed's folds predict, where that is known already.
    """
    if not seeds:
        return None
    found = [] if first is None else [first]
    rest = progress(seeds[len(found) :], "Repeats", len(seeds) - len(found), "repeats")
    found += [search(layers, [job], make_folds(job.y, folds, seed))[0].codes for seed in rest]
    matrices = [metrics.confusion(job.y, each, len(labels)) for each in found]
    runs = [{**metrics.plain_scores(each), "recall": (each.diagonal() / each.sum(1)).tolist()} for each in matrices]
    return {"patients": len(job.y), "runs": runs, "confusion": np.sum(matrices, axis=0).tolist()}


def shuffles(folds: NDArray[Any], count: int, seed: int) -> Codes:
    """(count, patients) orders in which patients change places only within their fold. So folds stay stratified."""
    rng, orders = np.random.default_rng(seed), np.empty((count, len(folds)), np.intp)
    for fold in np.unique(folds):
        members = np.flatnonzero(folds == fold)
        orders[:, members] = rng.permuted(np.tile(members, (count, 1)), axis=1)
    return orders


def p_value(observed: float, null: Sequence[float]) -> float:
    return (1 + sum(value >= observed - 1e-12 for value in null)) / (1 + len(null))


def permutation_test(layers: Layers, job: Job, folds: Codes, observed: float, count: int, seed: int) -> Record | None:
    """How often shuffled labels reach the `observed` macro-F1, with every choice made again from them."""
    if not count:
        return None
    jobs, null = [Job(job.recipe, job.y[order]) for order in shuffles(folds, count, seed)], []
    for first in range(0, count, PERMUTATIONS_AT_ONCE):
        batch = jobs[first : first + PERMUTATIONS_AT_ONCE]
        null += [
            _macro_f1(each.y, found.codes) for each, found in zip(batch, search(layers, batch, folds), strict=True)
        ]
    return {"p": p_value(observed, null), "null": null}


def learning_curve(layers: Layers, job: Job, folds: Codes, shares: Sequence[float], seed: int) -> list[Record]:
    """Every patient is predicted each time, by a procedure that has only a share of the other folds."""
    rng, points = np.random.default_rng(seed), []
    for share in progress(sorted(set(shares)), "Learning curve", len(set(shares)), "sizes"):
        draws = [_subsample(job.y, folds, share, rng) for _ in range(CURVE_DRAWS)]
        scores = [_macro_f1(job.y, search(layers, [job], folds, usable)[0].codes) for usable in draws]
        points.append({"patients": mean_training_size(int(draws[0].sum()), folds), "macro_f1": scores})
    return points


def mean_training_size(patients: int, folds: Codes) -> int:
    return round(patients * (1 - 1 / len(np.unique(folds))))


def _subsample(y: Codes, folds: Codes, share: float, rng: np.random.Generator) -> Mask:
    """A share of each label, spread evenly over the folds, and at least one in each fold that has any."""
    usable = np.zeros(len(y), bool)
    for label in np.unique(y):
        members = rng.permutation(np.flatnonzero(y == label))
        turn = np.array([(folds[members[:place]] == folds[row]).sum() for place, row in enumerate(members)])
        wanted = max(math.ceil(share * len(members) - 1e-9), int((turn == 0).sum()))
        usable[members[turn.argsort(kind="stable")[:wanted]]] = True
    return usable


def _macro_f1(y: Codes, predicted: Codes) -> float:
    return float(metrics.scores(metrics.confusion(y, predicted, int(y.max()) + 1))["macro_f1"])
