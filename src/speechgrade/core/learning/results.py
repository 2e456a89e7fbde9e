"""A search, as a record."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core import metrics
from speechgrade.core.files import Record
from speechgrade.core.learning.recipes import Candidate
from speechgrade.core.learning.search import Nested


def describe_search(nested: Nested, y: NDArray[Any], shares: dict[int, float]) -> Record:
    """The final `model`'s settings, its `layers` with their shares, and what the outer `folds` chose and scored."""
    folds = []
    for fold, selection in nested.outer.items():
        logits, own = nested.fold_logits[fold], nested.folds == fold
        if y.dtype.kind == "f":
            scores: Record = {"mae": float(np.abs(logits[own, 0] - y[own]).mean())}
        else:
            predicted = logits.argmax(1)
            scores = metrics.plain_scores(metrics.confusion(y[own], predicted[own], logits.shape[1]))
            scores["training_accuracy"] = float((predicted == y)[~own].mean())
        folds.append({"fold": fold, "patients": int(own.sum()), "model": describe(selection.best), **scores})
    layers = [{"layer": layer, "share": round(share, 6)} for layer, share in shares.items()]
    return {"model": describe(nested.final.best), "layers": layers, "folds": folds}


def describe(candidate: Candidate) -> Record:
    return ({} if candidate.layer is None else {"layer": candidate.layer}) | candidate.settings


def candidate(described: Record) -> Candidate:
    return Candidate(described.get("layer"), {key: value for key, value in described.items() if key != "layer"})
