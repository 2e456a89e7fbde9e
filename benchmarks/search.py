"""Nested cross-validation beside what a user could write with scikit-learn, on synthetic features."""

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any, get_args

import numpy as np
from common import header, row
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from speechgrade import nested_cv
from speechgrade.core import comparison, metrics
from speechgrade.core.learning.recipes import Family, Recipe
from speechgrade.core.learning.search import Job, make_folds, search

WIDTH = 41_472
GRID = {"pca__n_components": [10, 20], "lr__alpha": [1000, 100, 10, 1], "lr__class_weight": [None, "balanced"]}


def cohort(patients: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In the paper's class shares, with thirty hidden traits, of which one follows the grade."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(range(3), np.array([16, 22, 62]) * patients // 100))
    traits = rng.standard_normal((patients, 30), np.float32) / np.sqrt(np.arange(1, 31, dtype=np.float32))
    traits[:, 3] += 1.2 * y
    X = traits @ rng.standard_normal((30, WIDTH), np.float32)
    X += 2 * rng.standard_normal(X.shape, np.float32)
    return X, y, make_folds(y, 5, seed)


def searcher(folds: np.ndarray, solver: str) -> GridSearchCV:
    """It averages its folds' scores, where the paper pools them. So it may choose otherwise."""
    pca = PCA(svd_solver=solver, random_state=0)
    steps = [("scale", StandardScaler()), ("pca", pca), ("lr", LogisticRegression(max_iter=10_000))]
    return GridSearchCV(Pipeline(steps), GRID, scoring="f1_macro", cv=PredefinedSplit(folds))


def grid_search(X: np.ndarray, y: np.ndarray, folds: np.ndarray, solver: str) -> np.ndarray:
    predicted = np.empty_like(y)
    for fold in range(5):
        train = folds != fold
        predicted[~train] = searcher(folds[train], solver).fit(X[train], y[train]).predict(X[~train])
    return predicted


def loop(X: np.ndarray, y: np.ndarray, folds: np.ndarray, solver: str) -> np.ndarray:
    """The paper's pooled search, with one PCA for each training subset."""
    # scikit-learn's default stops short of the optimum, at a place that rounding decides. The oracle may not.
    options = {"solver": "newton-cholesky", "tol": 1e-10} if solver == "full" else {"max_iter": 10_000}
    points, predicted = list(product(*GRID.values())), np.empty_like(y)

    def predict(train: np.ndarray, test: np.ndarray, points: list[Any]) -> list[np.ndarray]:
        reduce = make_pipeline(StandardScaler(), PCA(20, svd_solver=solver, random_state=0))
        own, other = reduce.fit_transform(X[train]), reduce.transform(X[test])
        models = [(d, LogisticRegression(alpha=alpha, class_weight=weight, **options)) for d, alpha, weight in points]
        return [model.fit(own[:, :d], y[train]).predict(other[:, :d]) for d, model in models]

    for fold in range(5):
        inner = [folds == other for other in range(5) if other != fold]
        truth = np.concatenate([y[test] for test in inner])
        pooled = np.hstack([predict((folds != fold) & ~test, test, points) for test in inner])
        merits = [
            [
                f1_score(truth, p, average="macro"),
                accuracy_score(truth, p),
                cohen_kappa_score(truth, p, weights="quadratic"),
            ]
            for p in pooled
        ]
        best = min(range(len(points)), key=lambda i: (*-np.round(merits[i], 12), *points[i][:2]))
        predicted[folds == fold] = predict(folds != fold, folds == fold, [points[best]])[0]
    return predicted


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="leave out GridSearchCV")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y, folds = cohort(100, arguments.seed)
    ours, result = timed(nested_cv, X, y, folds=folds)
    header("100 x 41,472", "Seconds", "nested_cv is", "Same predictions")
    row("nested_cv", f"{ours:.2f}", "", "")
    for way, solver in product([loop] if arguments.quick else [loop, grid_search], ["full", "randomized"]):
        # Exact PCA is the oracle only in float64. Randomised PCA gets float32, in which it is faster.
        seconds, predicted = timed(way, X.astype(np.float64) if solver == "full" else X, y, folds, solver)
        row(
            f"{way.__name__}, {solver} PCA",
            f"{seconds:.1f}",
            f"{seconds / ours:.1f}x",
            (predicted == result.codes).sum(),
        )

    header("Job", "Seconds", "Peak GB so far")

    def show(job: str, seconds: float) -> None:
        row(job, f"{seconds:.2f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}")

    show("10,000 bootstrap resamples", timed(metrics.intervals, metrics.confusion(y, result.codes, 3))[0])
    show("10,000 paired resamples", timed(comparison.paired, y, result.codes, np.roll(result.codes, 1), 3)[0])
    for family in get_args(Family):
        show(family, timed(nested_cv, X, y, folds=folds, classifier=family)[0])
    six = [Job(Recipe.of(family), y) for family in get_args(Family) if family not in ("ridge", "ordinal")]
    show("the paper's six, together", timed(search, {None: X}, six, folds)[0])
    X, y, folds = cohort(1000, arguments.seed)
    for family in ("logistic", "ridge"):
        show(f"{family}, 1,000 patients", timed(nested_cv, X, y, folds=folds, classifier=family)[0])


if __name__ == "__main__":
    main()
