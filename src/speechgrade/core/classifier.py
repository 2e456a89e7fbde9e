"""The first paper's classifier: multinomial logistic regression on principal components."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from speechgrade.core.metrics import Floats
from speechgrade.core.projection import Features, Projection


@dataclass(frozen=True)
class Classifier:
    """Plain arrays, so that it is saved without pickle and served without scikit-learn."""

    projection: Projection
    coef: Features
    intercept: Features

    def probabilities(self, features: Features) -> Floats:
        return softmax(self.projection.transform(features) @ self.coef.T + self.intercept)

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        """In float32, which rounds away the last bits in which one machine's linear algebra differs from another's."""
        arrays = {**vars(self.projection), "coef": self.coef, "intercept": self.intercept}
        return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[np.float32]]) -> "Classifier":
        return cls(
            Projection(arrays["mean"], arrays["scale"], arrays["components"]), arrays["coef"], arrays["intercept"]
        )


def softmax(logits: Floats) -> Floats:
    """A single column is the log-odds of the second of two classes."""
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))
