"""`nested_cv`: the search, for a caller's own arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from speechgrade.core.errors import DataError, did_you_mean
from speechgrade.core.learning.classifier import Features
from speechgrade.core.learning.recipes import Family, Grid, Recipe
from speechgrade.core.learning.search import Job, Nested, search
from speechgrade.core.metrics import Codes


@dataclass(frozen=True, eq=False)
class NestedResult(Nested):
    labels: list[Any]

    @property
    def predictions(self) -> NDArray[Any]:
        """Each patient's label, from a model that neither trained on them nor was chosen with them."""
        return np.asarray(self.labels)[self.codes]


def nested_cv(
    X: ArrayLike | Mapping[int, ArrayLike],
    y: ArrayLike,
    *,
    folds: ArrayLike,
    labels: Sequence[Any] | None = None,
    classifier: Family = "logistic",
    grid: Mapping[str, Sequence[Any]] | None = None,
    blend: bool = False,
) -> NestedResult:
    """Standardise, reduce by exact PCA and fit a logistic regression, choosing its settings in the inner folds.

    `X` is (patients, features), or a mapping from layers to such matrices, of which the inner folds pick one unless
    they `blend`. `folds` gives each row's outer fold, and the inner folds are the other outer folds. Keep all of a
    speaker's rows in one fold. `labels` is the order of severity; by default labels are sorted.

    >>> y = np.arange(30) % 2
    >>> X = np.random.default_rng(0).normal(size=(30, 50)) + 2 * y[:, None]
    >>> bool((nested_cv(X, y, folds=np.arange(30) % 5).predictions == y).all())
    True
    """
    if classifier not in (known := get_args(Family)):
        raise DataError(f"classifier must be one of {', '.join(known)}.{did_you_mean(str(classifier), known)}")
    recipe = Recipe.of(classifier, Grid.parse(grid or {}, "grid").given, blend=blend)
    given: Mapping[Any, ArrayLike] = X if isinstance(X, Mapping) else {None: X}
    order = np.unique(np.asarray(y)).tolist() if labels is None else list(labels)
    codes, fold_of = _encode(y, order), np.asarray(folds)
    check_folds(codes, fold_of, order)
    layers = {layer: _matrix(features, len(codes)) for layer, features in given.items()}
    (found,) = search(layers, [Job(recipe, codes)], fold_of)
    return NestedResult(found.folds, found.outer, found.fold_logits, found.final, order)


def check_folds(codes: Codes, folds: NDArray[Any], order: Sequence[Any]) -> None:
    if folds.shape != codes.shape:
        raise DataError(f"folds must give a fold for each of the {len(codes)} rows, and has shape {folds.shape}.")
    for code, label in enumerate(order):
        if (spread := len(set(folds[codes == code]))) < 3:
            raise DataError(
                f"Label {label!r} is in {spread} of the folds. Nested cross-validation leaves out two folds at a time, "
                "so each label must be in three at least. Add patients, merge labels or stratify the folds."
            )


def _encode(y: ArrayLike, order: list[Any]) -> Codes:
    values = np.asarray(y)
    if values.ndim != 1 or len(order) < 2:
        raise DataError("y must hold one label a row, and at least two different ones.")
    if unknown := [value for value in values.tolist() if value not in order]:
        raise DataError(f"y holds {unknown[0]!r}, which is not among the labels {order}.")
    return np.array([order.index(value) for value in values.tolist()])


def _matrix(features: ArrayLike, rows: int) -> Features:
    matrix = np.asarray(features)
    matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)
    if matrix.ndim != 2 or len(matrix) != rows or not matrix.shape[1]:
        raise DataError(f"X must have a row of features for each of the {rows} labels, and has shape {matrix.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise DataError(f"X holds numbers that are not finite, first at index {bad[0]}.")
    return matrix
