"""Fits one point of a family's grid to one training subset."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from speechgrade.core.learning import forest
from speechgrade.core.learning.classifier import per_length
from speechgrade.core.learning.heads import Arrays, Head
from speechgrade.core.learning.logistic import fit_logistic
from speechgrade.core.learning.ordinal import OrdinalClassifier
from speechgrade.core.learning.recipes import REGRESSION
from speechgrade.core.learning.space import Space
from speechgrade.core.metrics import Codes, Floats

SEED = 20260906
MAX_ITERATIONS = 10_000
MLP_ITERATIONS = 500
# Of the discriminant's covariance. Its scores sum to zero, so without it there is no inverse.
SHRINKAGE = 0.05


@dataclass(frozen=True)
class Fit:
    mixture: Floats
    """Each score's direction, as a weighted sum of the training rows: (rows, scores)."""
    unit: bool
    head: Head

    def logits(self, space: Space) -> Floats:
        scores = space.with_train @ self.mixture
        return self.head(per_length(scores, space.lengths) if self.unit else scores)


def as_columns(y: NDArray[Any]) -> Floats:
    """A column for each label, or one for a continuous score."""
    return y[:, None] if y.dtype.kind == "f" else np.eye(y.max() + 1)[y]


def fit(family: str, space: Space, y: NDArray[Any], settings: dict[str, Any]) -> Fit:
    """`y` is of the training rows: labels as their place in the study's order, or a regression's scores."""
    if family == "ridge":
        return _discriminant(space, y, **settings)
    if family == REGRESSION:
        return _regression(space, y, **settings)
    options = dict(settings)
    if options.get("class_weight") == "uniform":
        options["class_weight"] = None
    if (components := options.pop("components")) not in space.kept:
        mixture = space.components(components)
        space.kept[components] = mixture, space.with_train[space.train] @ mixture
    mixture, scores = space.kept[components]
    if family != "forest":
        return Fit(mixture, False, ON_COMPONENTS[family](scores, y, **options))
    # A tree that stops at some depth is the top of one that does not. So one forest serves every depth.
    depth = options.pop("max_depth")
    if (key := (components, y.tobytes(), *options.values())) not in space.kept:
        space.kept[key] = forest.grow(scores, y, SEED, **options)
    return Fit(
        mixture, False, Head("forest", space.kept[key] | ({} if depth == "none" else {"depth": np.array([depth])}))
    )


def ridge(products: Floats, targets: Floats, penalties: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's weight, the intercept, and each row's prediction had it been left out."""
    # The border of ones gives an intercept with no penalty.
    system = np.ones((len(targets) + 1,) * 2)
    system[:-1, :-1], system[-1, -1] = products + np.diag(penalties), 0
    inverse = np.linalg.inv(system)
    solution = inverse[:, :-1] @ targets
    return solution[:-1], solution[-1], targets - solution[:-1] / inverse.diagonal()[:-1, None]


def _regression(space: Space, y: Floats, alpha: float) -> Fit:
    """`alpha` is relative to the rows' mean squared length, so that one grid suits any number of features."""
    products = space.with_train[space.train]
    mixture, intercept, _ = ridge(products, y[:, None], np.full(len(y), alpha * (products.diagonal().mean() or 1)))
    return Fit(mixture, False, Head("linear", {"coef": np.eye(1), "intercept": intercept}))


def _discriminant(space: Space, y: Codes, alpha: float, class_weight: str) -> Fit:
    """Ridge on vectors of length one, with no PCA, then a linear discriminant of its leave-one-out scores.

    Least squares alone seldom gives a middle grade, whose column no line through the other two can fit.
    """
    lengths, targets = space.lengths[space.train], as_columns(y)
    if "cosines" not in space.kept:
        space.kept["cosines"] = per_length(per_length(space.with_train[space.train], lengths).T, lengths)
    shares, balanced = targets.mean(0), class_weight == "balanced"
    penalties = alpha * (len(shares) * shares[y] if balanced else np.ones(len(y)))
    mixture, intercept, unseen = ridge(space.kept["cosines"], targets, penalties)
    unseen, intercept = unseen - 1 / len(shares), intercept - 1 / len(shares)
    means = targets.T @ unseen / targets.sum(0)[:, None]
    spread = (unseen - means[y]).T @ (unseen - means[y]) / len(y)
    coef = np.linalg.solve(spread + np.eye(len(shares)) * (SHRINKAGE * spread.diagonal().mean() + 1e-9), means.T).T
    offset = (coef * (intercept - means / 2)).sum(1) + (0 if balanced else np.log(shares))
    return Fit(per_length(mixture, lengths), True, Head("linear", {"coef": coef, "intercept": offset}))


def _output(coef: Floats, intercept: Floats) -> Arrays:
    """For two labels scikit-learn keeps only the second one's logit."""
    if len(coef) == 1:
        coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
    return {"coef": coef, "intercept": intercept}


def _logistic(scores: Floats, y: Codes, **options: Any) -> Head:
    coef, intercept = fit_logistic(scores, y, **options)
    return Head("linear", {"coef": coef, "intercept": intercept})


def _linear_svm(scores: Floats, y: Codes, **options: Any) -> Head:
    model = LinearSVC(dual=False, max_iter=MAX_ITERATIONS, **options).fit(scores, y)
    return Head("linear", _output(model.coef_, model.intercept_))


def _rbf_svm(scores: Floats, y: Codes, **options: Any) -> Head:
    gamma = 1 / (scores.var() * scores.shape[1] or 1)
    model = SVC(gamma=gamma, **options).fit(scores, y)
    labels, weights = y[model.support_], model.dual_coef_
    # libsvm gives each support vector a weight against each other label. For two labels scikit-learn flips the sign.
    pairs = combinations(range(len(weights) + 1), 2)
    coef = np.array([(labels == i) * weights[j - 1] + (labels == j) * weights[i] for i, j in pairs])
    sign = -1 if len(coef) == 1 else 1
    arrays = {"vectors": model.support_vectors_, "gamma": np.array([gamma], float)}
    return Head("svm", arrays | {"coef": sign * coef, "intercept": sign * model.intercept_})


def _neighbours(scores: Floats, y: Codes, neighbours: int, weights: str) -> Head:
    power = np.array([float(weights == "distance")])
    return Head(
        "neighbours", {"vectors": scores, "labels": as_columns(y), "count": np.array([neighbours]), "power": power}
    )


def _mlp(scores: Floats, y: Codes, units: int, alpha: float) -> Head:
    scaler = StandardScaler().fit(scores)
    model = MLPClassifier((units,), solver="lbfgs", alpha=alpha, max_iter=MLP_ITERATIONS, random_state=SEED)
    model.fit(scaler.transform(scores), y)
    coef = model.coefs_[0].T / scaler.scale_
    hidden = {"hidden_coef": coef, "hidden_intercept": model.intercepts_[0] - coef @ scaler.mean_}
    return Head("mlp", hidden | _output(model.coefs_[1].T, model.intercepts_[1]))


def _ordinal(scores: Floats, y: Codes, **options: Any) -> Head:
    model = OrdinalClassifier(**options).fit(scores, y)
    return Head("ordinal", {"coef": model.coef_, "cuts": model.cuts_})


ON_COMPONENTS: dict[str, Callable[..., Head]] = {
    "linear_svm": _linear_svm,
    "logistic": _logistic,
    "mlp": _mlp,
    "neighbours": _neighbours,
    "ordinal": _ordinal,
    "rbf_svm": _rbf_svm,
}
