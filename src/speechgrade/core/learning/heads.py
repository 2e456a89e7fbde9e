"""From a few scores to a logit for each label, for every family.

A head is plain arrays. So it is saved without pickle, and grades alike whatever scikit-learn is installed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.metrics import Floats

Arrays = dict[str, NDArray[Any]]
# Added to a share of votes, so that no label is called impossible.
VOTE_FLOOR = 0.01


@dataclass(frozen=True)
class Head:
    kind: str
    arrays: Arrays

    def __call__(self, scores: Floats) -> Floats:
        return KINDS[self.kind](scores, **self.arrays)


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def ordinal_logits(scores: Floats, coef: Floats, cuts: Floats) -> Floats:
    """Log-probabilities under proportional odds."""
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    below, above = edges[:-1] - (scores @ coef)[:, None], edges[1:] - (scores @ coef)[:, None]
    return np.asarray(-np.logaddexp(0, below) - np.logaddexp(0, -above) + np.log(-np.expm1(-np.diff(edges))))


def _linear(scores: Floats, coef: Floats, intercept: Floats) -> Floats:
    return np.asarray(scores @ coef.T + intercept)


def _mlp(scores: Floats, hidden_coef: Floats, hidden_intercept: Floats, coef: Floats, intercept: Floats) -> Floats:
    return _linear(np.maximum(_linear(scores, hidden_coef, hidden_intercept), 0), coef, intercept)


def _svm(scores: Floats, vectors: Floats, gamma: Floats, coef: Floats, intercept: Floats) -> Floats:
    """Each pair of labels votes. The summed margins break ties, and never outweigh a vote."""
    margins = _linear(np.exp(-gamma * _squared_distances(scores, vectors)), coef, intercept)
    labels = round((1 + (1 + 8 * len(coef)) ** 0.5) / 2)
    first, second = (np.eye(labels)[list(side)] for side in zip(*combinations(range(labels), 2), strict=True))
    total = margins @ (first - second)
    return np.asarray((margins >= 0) @ first + (margins < 0) @ second + total / (3 * (np.abs(total) + 1)))


def _neighbours(scores: Floats, vectors: Floats, labels: Floats, count: Floats, power: Floats) -> Floats:
    distances = np.sqrt(_squared_distances(scores, vectors))
    nearest = distances.argsort(1, kind="stable")[:, : int(count.item())]
    weights = np.maximum(np.take_along_axis(distances, nearest, 1), 1e-12) ** -power
    return np.asarray(np.log((weights[..., None] * labels[nearest]).sum(1) / weights.sum(1)[:, None] + VOTE_FLOOR))


def _forest(scores: Floats, roots: Any, children: Any, feature: Any, cut: Floats, shares: Floats, depth: Any) -> Floats:
    """The trees' nodes lie end to end, and a leaf is its own child."""
    nodes, values = np.tile(roots, (len(scores), 1)), scores.astype(np.float32)
    for _ in range(depth.item()):
        nodes = children[nodes, (np.take_along_axis(values, feature[nodes], 1) > cut[nodes]).astype(int)]
    return np.asarray(np.log(shares[nodes].mean(1, dtype=np.float64) + VOTE_FLOOR))


def _squared_distances(scores: Floats, vectors: Floats) -> Floats:
    wide = vectors.astype(np.float64)
    return np.asarray(np.maximum(np.square(scores).sum(1)[:, None] - 2 * scores @ wide.T + np.square(wide).sum(1), 0))


KINDS: dict[str, Callable[..., Floats]] = {
    "forest": _forest,
    "linear": _linear,
    "mlp": _mlp,
    "neighbours": _neighbours,
    "ordinal": ordinal_logits,
    "svm": _svm,
}
