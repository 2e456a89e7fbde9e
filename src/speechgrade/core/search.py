"""The first paper's grid search and nested cross-validation, with the encoder's layer as one more choice."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from speechgrade.core import metrics
from speechgrade.core.classifier import Classifier, softmax
from speechgrade.core.errors import DataError
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.progress import progress
from speechgrade.core.projection import Features, fit_projection, principal_scores
from speechgrade.core.study import ClassWeight, Grid

MAX_ITERATIONS = 10_000
PAPER_GRID = Grid()


@dataclass(frozen=True)
class Candidate:
    layer: int | None
    components: int
    C: float
    class_weight: ClassWeight


@dataclass(frozen=True)
class Selection:
    """One search. The winner's score here picked it, so that score is no estimate of its performance."""

    best: Candidate
    macro_f1: dict[Candidate, float]


@dataclass(frozen=True)
class NestedResult:
    labels: list[Any]
    predictions: NDArray[Any]
    """Each patient's label, from a model that neither trained on them nor was chosen with them."""
    probabilities: Floats
    """(patients, labels)"""
    outer: dict[Hashable, Selection]
    """What each outer fold's inner folds chose."""
    final: Selection
    """The separate search over all folds, for the model that is fitted to every patient."""


def make_folds(y: ArrayLike, count: int = 5, seed: int = 0) -> Codes:
    """Stratified fold ids, for one row a patient."""
    labels = np.asarray(y)
    folds = np.empty(len(labels), np.intp)
    for fold, (_, members) in enumerate(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels)):
        folds[members] = fold
    return folds


def nested_cv(
    X: ArrayLike | Mapping[int, ArrayLike],
    y: ArrayLike,
    *,
    folds: ArrayLike,
    labels: Sequence[Any] | None = None,
    grid: Grid = PAPER_GRID,
) -> NestedResult:
    """Standardise, reduce by exact PCA and fit a logistic regression, choosing its settings in the inner folds.

    `X` is (patients, features), or a mapping from layers to such matrices. `folds` gives each row's outer fold, and
    the inner folds are the other outer folds. Keep all of a speaker's rows in one fold. `labels` is the order of
    severity, which the QWK tie-break needs; by default labels are sorted.

    >>> y = np.arange(30) % 2
    >>> X = np.random.default_rng(0).normal(size=(30, 50)) + 2 * y[:, None]
    >>> bool((nested_cv(X, y, folds=np.arange(30) % 5).predictions == y).all())
    True
    """
    layers: Mapping[Any, ArrayLike] = X if isinstance(X, Mapping) else {None: X}
    order = np.unique(np.asarray(y)).tolist() if labels is None else list(labels)
    names, fold_of = np.unique(np.asarray(folds), return_inverse=True)
    codes = _encode(y, order)
    _check_folds(codes, fold_of, order)
    settings = list(product(grid.components, grid.C, grid.class_weight))
    candidates = [Candidate(layer, *setting) for layer in layers for setting in settings]
    everyone = range(len(names))
    # Outer fold i with inner fold j trains on the same patients as outer fold j with inner fold i.
    left_out = [frozenset(subset) for size in (1, 2) for subset in combinations(everyone, size)]
    fitted: dict[frozenset[int], list[Floats]] = {subset: [] for subset in left_out}
    matrices = {layer: _matrix(features, len(codes)) for layer, features in layers.items()}
    # These matrices are too small to gain from threads, and one thread rounds the same on every machine.
    with threadpool_limits(1):
        for layer, subset in progress(product(layers, left_out), "Nested CV", len(layers) * len(left_out), "subsets"):
            train = ~np.isin(fold_of, list(subset))
            scores = principal_scores(matrices[layer], train, max(grid.components))
            for components, C, class_weight in settings:
                coef, intercept = _fit(scores[train, :components], codes[train], C, class_weight)
                fitted[subset].append(softmax(scores[:, :components] @ coef.T + intercept))
    probabilities = {subset: np.stack(each) for subset, each in fitted.items()}

    def select(outer: set[int]) -> Selection:
        inner = [fold for fold in everyone if fold not in outer]
        truth = np.concatenate([codes[fold_of == fold] for fold in inner])
        pooled = np.hstack([probabilities[frozenset({fold, *outer})][:, fold_of == fold].argmax(2) for fold in inner])
        return _select(candidates, [metrics.confusion(truth, predicted, len(order)) for predicted in pooled])

    outer = [select({fold}) for fold in everyone]
    out_of_fold = np.empty((len(codes), len(order)))
    for fold, selection in enumerate(outer):
        members = fold_of == fold
        out_of_fold[members] = probabilities[frozenset({fold})][candidates.index(selection.best), members]
    predictions = np.asarray(order)[out_of_fold.argmax(1)]
    return NestedResult(order, predictions, out_of_fold, dict(zip(names.tolist(), outer, strict=True)), select(set()))


def fit_classifier(features: Features, codes: Codes, candidate: Candidate) -> Classifier:
    with threadpool_limits(1):
        projection = fit_projection(features, candidate.components)
        return Classifier(projection, *_fit(projection.transform(features), codes, candidate.C, candidate.class_weight))


def _fit(scores: Floats, codes: Codes, C: float, class_weight: ClassWeight) -> tuple[Floats, Floats]:
    model = LogisticRegression(
        C=C, class_weight=None if class_weight == "uniform" else "balanced", max_iter=MAX_ITERATIONS
    )
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(scores, codes)
    return model.coef_, model.intercept_


def _select(candidates: list[Candidate], confusions: list[Codes]) -> Selection:
    """By macro-F1 of the pooled predictions. Ties: accuracy, QWK, fewer components, smaller C, the grid's order."""
    # Rounded, so that equal scores summed in another order still tie.
    score = {name: values.round(12).tolist() for name, values in metrics.scores(confusions).items()}

    def rank(i: int) -> tuple[float, ...]:
        return -score["macro_f1"][i], -score["accuracy"][i], -score["qwk"][i], candidates[i].components, candidates[i].C

    best = min(range(len(candidates)), key=rank)
    return Selection(candidates[best], dict(zip(candidates, score["macro_f1"], strict=True)))


def _encode(y: ArrayLike, order: list[Any]) -> Codes:
    values = np.asarray(y)
    if values.ndim != 1 or len(order) < 2:
        raise DataError("y must hold one label a row, and at least two different ones.")
    if unknown := [value for value in values.tolist() if value not in order]:
        raise DataError(f"y holds {unknown[0]!r}, which is not among the labels {order}.")
    return np.array([order.index(value) for value in values.tolist()])


def _check_folds(codes: Codes, fold_of: Codes, order: list[Any]) -> None:
    if fold_of.shape != codes.shape:
        raise DataError(f"folds must give a fold for each of the {len(codes)} rows, and has shape {fold_of.shape}.")
    for code, label in enumerate(order):
        if (spread := len(set(fold_of[codes == code]))) < 3:
            raise DataError(
                f"Label {label!r} is in {spread} of the folds. Nested cross-validation leaves out two folds at a time, "
                "so each label must be in three at least. Add patients, merge labels or stratify the folds."
            )


def _matrix(features: ArrayLike, rows: int) -> Features:
    matrix = np.asarray(features)
    matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)
    if matrix.ndim != 2 or len(matrix) != rows or not matrix.shape[1]:
        raise DataError(f"X must have a row of features for each of the {rows} labels, and has shape {matrix.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise DataError(f"X holds numbers that are not finite, first at index {bad[0]}.")
    return matrix
