"""scikit-learn's random forest, tree for tree, as plain arrays.

On a cohort's few rows, nine tenths of `RandomForestClassifier`'s time goes to cloning and checking an estimator for
each tree. This calls its tree builder directly.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree._criterion import Gini
from sklearn.tree._splitter import BestSplitter
from sklearn.tree._tree import DepthFirstTreeBuilder, Tree
from sklearn.utils.class_weight import compute_sample_weight

from speechgrade.core.learning.heads import Arrays
from speechgrade.core.metrics import Codes, Floats

LARGEST = np.iinfo(np.int32).max


def grow(scores: Floats, y: Codes, seed: int, trees: int, min_samples_leaf: int, class_weight: str | None) -> Arrays:
    (rows, width), (labels, codes) = scores.shape, np.unique(y, return_inverse=True)
    x, targets, counts = scores.astype(np.float32), codes[:, None].astype(np.float64), np.array([len(labels)], np.intp)
    weights = compute_sample_weight(class_weight, y)
    chances = weights / weights.sum()
    seeds, random, grown = np.random.RandomState(seed).randint(LARGEST, size=trees), np.random.RandomState(), []
    no_categories = np.full(width, -1, np.intp)
    for own in seeds.tolist():
        random.seed(own)
        drawn = random.choice(rows, rows, p=chances) if class_weight else random.randint(0, rows, rows)
        random.seed(own)
        splitter = BestSplitter(Gini(1, counts), math.isqrt(width), min_samples_leaf, 0.0, random, None)
        builder = DepthFirstTreeBuilder(splitter, 2 * min_samples_leaf, min_samples_leaf, 0.0, LARGEST, 0.0)
        grown.append(tree := Tree(width, counts, 1, no_categories))
        builder.build(tree, x, targets, np.bincount(drawn, minlength=rows).astype(float), None)
    return _end_to_end(grown)


def _end_to_end(grown: list[Any]) -> Arrays:
    sizes = [tree.node_count for tree in grown]
    roots = np.cumsum(sizes) - sizes

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in grown])

    children = np.stack([joined("children_left"), joined("children_right")], axis=1)
    return {
        "roots": roots,
        "children": np.where(children < 0, np.arange(sum(sizes))[:, None], children + roots.repeat(sizes)[:, None]),
        "feature": joined("feature").clip(min=0),
        "cut": joined("threshold"),
        "shares": joined("value")[:, 0],
        "depth": np.array([max(tree.max_depth for tree in grown)]),
    }
