"""Calibrated probabilities, and conformal sets of adjacent grades. Both are fitted on out-of-fold predictions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.learning.heads import softmax
from speechgrade.core.metrics import Codes, Floats

# Rounding for what is locked, so that the last bits of one machine's arithmetic do not change a model's hash.
DIGITS = 5


@dataclass(frozen=True)
class Uncertainty:
    temperature: float
    thresholds: list[float]
    """A label is possible where its probability reaches its threshold."""
    coverage: float
    refer_from: int
    """A set of this many grades goes to a clinician."""

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(logits / self.temperature)

    def sets(self, probabilities: Floats) -> NDArray[np.bool_]:
        """(patients, labels): the likeliest grade, every possible one, and all that lie between them."""
        possible = (probabilities >= self.thresholds) | (probabilities == probabilities.max(1, keepdims=True))
        return np.asarray((possible.cumsum(1) > 0) & (possible[:, ::-1].cumsum(1)[:, ::-1] > 0))

    def summarise(self, probabilities: Floats, truth: Codes) -> dict[str, Any]:
        """How well the probabilities and the sets did."""
        sets, rows, labels = self.sets(probabilities), np.arange(len(truth)), range(probabilities.shape[1])
        right, confidence, sizes = probabilities.argmax(1) == truth, probabilities.max(1), sets.sum(1)
        kept = sizes < self.refer_from
        bins = np.array_split(confidence.argsort(kind="stable"), min(5, len(truth) // 10 or 1))
        reliability = [
            {"patients": len(part), "confidence": float(confidence[part].mean()), "correct": int(right[part].sum())}
            for part in bins
        ]
        return {
            "brier": float(np.square(probabilities - np.eye(len(labels))[truth]).sum(1).mean()),
            "calibration_error": float(sum(abs((confidence - right)[part].sum()) for part in bins) / len(truth)),
            "reliability": reliability,
            "covered": [int(sets[rows, truth][truth == label].sum()) for label in labels],
            "one_grade": int((sizes == 1).sum()),
            "referred": int((~kept).sum()),
            "correct_of_not_referred": int(right[kept].sum()),
        }


def fit_temperature(logits: Floats, truth: Codes) -> float:
    """The one divisor of the logits that gives the least log loss. It never changes which grade is likeliest."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    # One made-up error, among the closer calls: a few patients with none are no ground for certainty.
    ranked = np.sort(logits, axis=1)
    close = np.argsort(ranked[:, -1] - ranked[:, -2], kind="stable")[len(logits) // 10]
    logits, truth = np.vstack([logits, logits[close]]), np.append(truth, logits[close].argsort()[-2])
    spread = float(logits.std(1).mean()) or 1.0

    def loss(power: float) -> float:
        return float(-log_softmax(logits / (spread * math.exp(power)), axis=1)[np.arange(len(truth)), truth].sum())

    best = minimize_scalar(loss, bounds=(-7, 7), method="bounded", options={"xatol": 1e-7}).x
    return float(f"{spread * math.exp(best):.3g}")


def fit_thresholds(probabilities: Floats, truth: Codes, coverage: float) -> list[float]:
    """For each label, the probability that a new patient who has it reaches with chance `coverage` or more.

    A label with too few patients to promise that gets 0, and is in every set.
    """
    thresholds = []
    for label in range(probabilities.shape[1]):
        own = np.sort(probabilities[truth == label, label])
        rank = math.floor((1 - coverage) * (len(own) + 1) + 1e-9)
        thresholds.append(math.floor(own[rank - 1] * 10**DIGITS) / 10**DIGITS if rank else 0.0)
    return thresholds


def patients_needed(coverage: float) -> int:
    """Of a label, before a set can leave it out.

    >>> patients_needed(0.9), patients_needed(0.95)
    (9, 19)
    """
    return math.ceil(1 / (1 - coverage) - 1e-9) - 1
