"""The paper's two probes. Neither weighs the classes."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from speechgrade.core.learning.classifier import Classifier
from speechgrade.core.learning.heads import Head
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.tables import Matrix

NEIGHBOURS = 15
# The logit of a grade that a probe never saw.
NEVER = -1e4


@dataclass(frozen=True)
class Linear:
    coef: Floats
    intercept: Floats

    @classmethod
    def fit(cls, x: Matrix, y: Codes, grades: int) -> Self:
        coef, intercept, seen = np.zeros((grades, x.shape[1])), np.full(grades, NEVER), np.unique(y)
        intercept[seen] = 0
        if len(seen) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted = LogisticRegression(max_iter=1000, random_state=42).fit(x, y)
            # For two classes, scikit-learn gives the second one's logit alone.
            rows = seen[-len(fitted.coef_) :]
            coef[rows], intercept[rows] = fitted.coef_, fitted.intercept_
        return cls(coef, intercept)

    def __call__(self, x: Matrix) -> Floats:
        """Logits. Their mean over a speaker's utterances is that of the speaker's mean embedding."""
        return np.asarray(x @ self.coef.T + self.intercept)

    def classifier(self) -> Classifier:
        grades, width = self.coef.shape
        head = Head("linear", {"coef": np.eye(grades), "intercept": self.intercept})
        return Classifier(np.zeros(width), np.ones(width), self.coef, False, head)


def neighbour_votes(x: Matrix, y: Codes, grades: int, queries: Matrix) -> Floats:
    """Each grade's share of the nearest training utterances."""
    nearest = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(x))).fit(x).kneighbors(queries, return_distance=False)
    return np.asarray(np.eye(grades)[y[nearest]].mean(1))


def by_speaker(rows: pd.DataFrame, scores: Floats) -> tuple[pd.DataFrame, Floats]:
    """Each speaker's first row, and their mean score, in order of name."""
    names = rows["patient"].to_numpy()
    return rows.drop_duplicates("patient").sort_values("patient"), pd.DataFrame(scores).groupby(names).mean().to_numpy()
