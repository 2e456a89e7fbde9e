"""Proportional odds: one direction of severity, cut into ordered grades."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from speechgrade.core.learning.heads import ordinal_logits
from speechgrade.core.metrics import Floats

LEAST_GAP = 1e-6


class OrdinalClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Ordinal logistic regression. Labels are in their sorted order. `C` and `class_weight` are as in scikit-learn's.

    >>> OrdinalClassifier(C=10).fit([[0], [1], [4], [5], [8], [9]], [0, 0, 1, 1, 2, 2]).predict([[0], [4.5], [20]])
    array([0, 1, 2])
    """

    def __init__(self, C: float = 1.0, class_weight: str | dict[Any, float] | None = None) -> None:
        self.C, self.class_weight = C, class_weight

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("An ordinal classifier needs two classes or more, and y has one class.")
        weights, width = compute_sample_weight(self.class_weight, labels), features.shape[1]
        # The optimiser works on standardised features, where it converges fastest. The penalty is on the raw ones.
        mean, scale = features.mean(0), np.sqrt(features.var(0) + 1 / (self.C * weights.sum()))
        standard, penalty, rows = (features - mean) / scale, 1 / (self.C * scale**2), np.arange(len(codes))

        def loss(values: Floats) -> tuple[float, Floats]:
            coef, cuts = values[:width], values[width:].cumsum()
            edges, severity = np.concatenate([[-np.inf], cuts, [np.inf]]), standard @ coef
            below, above = expit(edges[codes] - severity), expit(severity - edges[codes + 1])
            with np.errstate(over="ignore"):
                narrow = 1 / np.expm1(np.diff(edges))[codes]
            by_edge = np.bincount(codes, weights * (below + narrow), len(edges))
            by_edge -= np.bincount(codes + 1, weights * (above + narrow), len(edges))
            by_coef = (weights * (above - below)) @ standard + penalty * coef
            value = penalty @ coef**2 / 2 - weights @ ordinal_logits(standard, coef, cuts)[rows, codes]
            return value, np.concatenate([by_coef, by_edge[-2:0:-1].cumsum()[::-1]])

        gaps = np.diff(logit(np.bincount(codes, weights).cumsum()[:-1] / weights.sum()), prepend=0)
        bounds = [(None, None)] * (width + 1) + [(LEAST_GAP, None)] * (len(gaps) - 1)
        best = minimize(loss, np.concatenate([np.zeros(width), gaps]), jac=True, bounds=bounds, method="L-BFGS-B").x
        self.coef_ = best[:width] / scale
        self.cuts_ = best[width:].cumsum() + mean @ self.coef_
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return np.exp(ordinal_logits(validate_data(self, X, reset=False), self.coef_, self.cuts_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        codes = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[codes])
