"""Grid search and nested cross-validation. Searches on the same features share each training subset's work."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import ThreadpoolController

from speechgrade.core import metrics
from speechgrade.core.cluster import CLUSTER
from speechgrade.core.learning import families
from speechgrade.core.learning.classifier import Classifier, Features
from speechgrade.core.learning.heads import softmax
from speechgrade.core.learning.recipes import REGRESSION, Candidate, Recipe
from speechgrade.core.learning.space import Mask, Space, inner_products, layer_weights, standardise
from speechgrade.core.learning.uncertainty import fit_temperature
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.parallel import cores
from speechgrade.core.progress import progress

Layers = Mapping[Any, Features]
"""(patients, features) for each layer."""

Subset = tuple[dict[Any, Floats], Mask]
"""Each layer's inner products, and the training rows that standardised them."""

PRODUCT_BYTES = 1 << 28
# Roughly what one fit on 100 patients takes, in milliseconds.
COSTS = {"forest": 20, "logistic": 0.7, "mlp": 40, "neighbours": 0.3, "ridge": 0.1, REGRESSION: 0.1}
# Other processes pay for their start from a few seconds of fits.
WORTH_PROCESSES = 4000


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    y: NDArray[Any]
    """Labels as their place in the order of severity, or a regression's scores as floats."""


@dataclass(frozen=True, eq=False)
class Selection:
    """One search. The winner's score here picked it, so that score is no estimate of its performance."""

    best: Candidate
    scores: list[tuple[Candidate, float]]
    """Macro-F1 of the pooled predictions. For a regression, their mean squared error, negated."""
    logits: Floats
    """The winner's pooled predictions."""
    truth: NDArray[Any]

    @cached_property
    def temperature(self) -> float:
        return fit_temperature(self.logits, self.truth)


@dataclass(frozen=True, eq=False)
class Nested:
    folds: NDArray[Any]
    outer: dict[Hashable, Selection]
    """What each outer fold's inner folds chose."""
    fold_logits: dict[Hashable, Floats]
    """By each outer fold's model: of its own patients, and of all who are usable."""
    final: Selection
    """The separate search over all folds, for the model that is fitted to every patient."""

    @cached_property
    def logits(self) -> Floats:
        """Each patient's, from a model that neither trained on them nor was chosen with them."""
        return np.array([self.fold_logits[fold][row] for row, fold in enumerate(self.folds.tolist())])

    @property
    def codes(self) -> Codes:
        return np.asarray(self.logits.argmax(1))

    @cached_property
    def probabilities(self) -> Floats:
        """(patients, labels), each calibrated on the inner folds of its own outer fold."""
        return softmax(self.logits / np.array([[self.outer[fold].temperature] for fold in self.folds.tolist()]))


def make_folds(y: ArrayLike, count: int = 5, seed: int = 0) -> Codes:
    """Stratified fold ids, for one row a patient."""
    labels = np.asarray(y)
    folds = np.empty(len(labels), np.intp)
    for fold, (_, members) in enumerate(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels)):
        folds[members] = fold
    return folds


def search(layers: Layers, jobs: Sequence[Job], folds: NDArray[Any], usable: Mask | None = None) -> list[Nested]:
    """Each job's nested result. Patients who are not `usable` are predicted, but neither train nor choose."""
    usable = np.ones(len(folds), bool) if usable is None else usable
    names = np.unique(folds).tolist()
    # Outer fold i with inner fold j trains on the same patients as outer fold j with inner fold i.
    subsets = [frozenset(subset) for size in (1, 2) for subset in combinations(names, size)]
    candidates = [job.recipe.candidates(list(layers)) for job in jobs]
    cost = sum(len(each) * COSTS.get(job.recipe.classifier, 2) for job, each in zip(jobs, candidates, strict=True))
    trains = np.array([usable & ~np.isin(folds, list(subset)) for subset in subsets])
    wanted = np.array([usable | (np.isin(folds, list(subset)) & (len(subset) == 1)) for subset in subsets])
    with _one_thread(), ThreadPoolExecutor(cores()) as pool:
        work, fit = _products(layers, trains, wanted, pool), partial(_fit_all, jobs)
        if cost * len(subsets) * max(1, len(folds) / 100) <= WORTH_PROCESSES:
            done: Iterable[list[Floats]] = map(fit, work)
        elif cluster := CLUSTER.get():
            done = cluster.map(fit, work)
        else:
            processes = Parallel(min(cores(), len(subsets)), return_as="generator", batch_size=1, max_nbytes=None)
            done = processes(map(delayed(fit), work))
        logits = dict(zip(subsets, progress(done, "Nested CV", len(subsets), "subsets"), strict=True))

    def nest(index: int, job: Job) -> Nested:
        def choose(*outer: Hashable) -> Selection:
            rows = {fold: usable & (folds == fold) for fold in names if fold not in outer}
            pooled = np.hstack([logits[frozenset({fold, *outer})][index][:, own] for fold, own in rows.items()])
            return select(candidates[index], pooled, np.concatenate([job.y[own] for own in rows.values()]))

        outer = {fold: choose(fold) for fold in names}
        chosen = {f: logits[frozenset({f})][index][candidates[index].index(outer[f].best)] for f in names}
        return Nested(folds, outer, chosen, choose())

    return [nest(index, job) for index, job in enumerate(jobs)]


def select(candidates: list[Candidate], logits: Floats, truth: NDArray[Any]) -> Selection:
    """By macro-F1 of the pooled predictions. Ties: accuracy, QWK, fewer components, smaller C, the grid's order."""
    if truth.dtype.kind == "f":
        merits = [-np.square(logits[..., 0] - truth).mean(1)]
    else:
        scores = metrics.scores([metrics.confusion(truth, each, logits.shape[2]) for each in logits.argmax(2)])
        # Rounded, so that equal scores summed in another order still tie.
        merits = [scores[name].round(12) for name in ("macro_f1", "accuracy", "qwk")]

    def rank(index: int) -> tuple[float, ...]:
        settings = candidates[index].settings
        return *(-merit[index] for merit in merits), settings.get("components", 0), settings.get("C", 0)

    best = min(range(len(candidates)), key=rank)
    return Selection(candidates[best], list(zip(candidates, merits[0].tolist(), strict=True)), logits[best], truth)


def fit_classifier(layers: Layers, job: Job, candidate: Candidate) -> tuple[Classifier, dict[Any, float]]:
    """Fitted to every row. Also the layers that it takes, side by side, with each one's share."""
    used = dict(layers) if candidate.layer is None else {candidate.layer: layers[candidate.layer]}
    train = np.ones(len(job.y), bool)
    with _one_thread(), ThreadPoolExecutor(cores()) as pool:
        space, shares = _blend([inner_products(each, train[None], pool)[0] for each in used.values()], train, job)
        fitted = families.fit(job.recipe.classifier, space, job.y, candidate.settings)
        parts = []
        for features, root in zip(used.values(), np.sqrt(shares), strict=True):
            standard, mean, gain = standardise(features, train)
            parts.append((mean, gain * root, fitted.mixture.T @ standard * root))
    mean, gain, components = (np.hstack(each) for each in zip(*parts, strict=True))
    return Classifier(mean, gain, components, fitted.unit, fitted.head), dict(zip(used, shares.tolist(), strict=True))


def _products(layers: Layers, trains: Mask, wanted: Mask, pool: Executor) -> Iterator[Subset]:
    """As many subsets at a time as a bounded memory holds, since they share a pass over the features."""
    together = max(1, PRODUCT_BYTES // (8 * trains.shape[1] ** 2 * len(layers)))
    for group in (slice(first, first + together) for first in range(0, len(trains), together)):
        products = {layer: inner_products(each, trains[group], pool, wanted[group]) for layer, each in layers.items()}
        for place, train in enumerate(trains[group]):
            yield {layer: each[place] for layer, each in products.items()}, train


def _fit_all(jobs: Sequence[Job], subset: Subset) -> list[Floats]:
    """For each job, the logits of (candidates, patients, labels)."""
    products, train = subset
    spaces = {layer: Space(each, train) for layer, each in products.items()}
    results, blended_for = [], None
    with _one_thread():
        for job in jobs:
            if job.recipe.blend and len(products) > 1 and not np.array_equal(job.y, blended_for):  # type: ignore[arg-type]
                spaces[None], blended_for = _blend(list(products.values()), train, job)[0], job.y
            y = job.y[train]
            results.append(
                np.stack(
                    [
                        families.fit(job.recipe.classifier, spaces[each.layer], y, each.settings).logits(
                            spaces[each.layer]
                        )
                        for each in job.recipe.candidates(list(products))
                    ]
                )
            )
    return results


def _blend(products: list[Floats], train: Mask, job: Job) -> tuple[Space, Floats]:
    shares = layer_weights(products, train, families.as_columns(job.y[train]))
    return Space(np.tensordot(shares, np.array(products), 1), train), shares


@contextmanager
def _one_thread() -> Iterator[None]:
    """These matrices are too small to gain from BLAS's threads, and one thread rounds the same on every machine."""
    with (
        _libraries().limit(limits=1),
        config_context(assume_finite=True, skip_parameter_validation=True),
        # A fit that stops at its limit is still judged by patients that it has not seen.
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
