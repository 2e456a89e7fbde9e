"""Pseudo-labels: a composite of the profile, calibrated on a corpus's own clinical labels, and cut into grades."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from speechgrade.core import metrics
from speechgrade.core.errors import DataError
from speechgrade.core.files import Record
from speechgrade.core.metrics import Codes, Floats
from speechgrade.core.phonology.profiles import D_PRIMES, FEATURES
from speechgrade.core.report.wording import listed

Cuts = Literal["midpoints", "quantiles"]

LEAST_OF_A_LABEL = 5
# A feature is used if this share of the corpus's profiled speakers have it.
LEAST_PRESENT = 0.9
FOLDS = 10


@dataclass(frozen=True)
class Calibration:
    regression: Pipeline
    thresholds: Floats
    """Rising. A higher composite is healthier."""

    @classmethod
    def fit(cls, features: Floats, health: Codes, cuts: Cuts) -> Self:
        """`health` counts up from 0 for the most severe grade."""
        regression = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 3, 9))).fit(features, health)
        composite, counts = regression.predict(features), np.bincount(health)
        if cuts == "quantiles":
            return cls(regression, np.quantile(composite, counts.cumsum()[:-1] / len(health)))
        means = np.bincount(health, composite) / counts
        return cls(regression, np.maximum.accumulate((means[1:] + means[:-1]) / 2))

    def health(self, features: Floats) -> Codes:
        return np.asarray(np.searchsorted(self.thresholds, self.regression.predict(features)))


def pseudo_label(table: pd.DataFrame, labels: Sequence[str], cuts: Cuts) -> tuple[pd.DataFrame, Record]:
    """Each row's `composite` and `pseudo_label`, and an account of them, for one corpus in one language.

    `table` has the features, `speaker`, `label`, and whether the row `trains`. `labels` go from the most severe up.
    """
    profiled = table[table["consonant_mean"].notna()]
    used = [name for name in FEATURES if profiled[name].notna().mean() >= LEAST_PRESENT]
    whole = profiled.dropna(subset=used)
    known = whole[whole["trains"] & (whole["label"] != "")].drop_duplicates("speaker")
    have = known["label"].value_counts()
    if needed := [f"{n} more {label}" for label in labels if (n := LEAST_OF_A_LABEL - have.get(label, 0)) > 0]:
        raise DataError(f"that takes a clinical label for {listed(needed)} training speakers of its own")
    features, health = known[used].to_numpy(), np.array([labels.index(label) for label in known["label"]])
    calibration, unseen = Calibration.fit(features, health, cuts), np.empty_like(health)
    folds = np.argsort(health, kind="stable").argsort() % FOLDS
    for own in (folds == fold for fold in np.unique(folds)):
        unseen[own] = Calibration.fit(features[~own], health[~own], cuts).health(features[own])
    everyone = whole[used].to_numpy()
    grades = pd.Series(np.array(labels)[calibration.health(everyone)], whole.index)
    # Pseudo-labels only train, and never replace a clinical label.
    given = grades[whole["trains"] & (whole["label"] == "")]
    result = pd.DataFrame(
        {"composite": pd.Series(calibration.regression.predict(everyone), whole.index), "pseudo_label": given}
    )
    shape = [name for name in used if name in D_PRIMES]
    means = [rows[shape].groupby(by).mean() for rows, by in ((known, known["label"]), (whole.loc[given.index], given))]
    return result, {
        "speakers": known["speaker"].tolist(),
        "features": used,
        "cuts": cuts,
        "thresholds": calibration.thresholds.tolist(),
        "pseudo_labelled": len(given),
        "kappa": metrics.number(cohen_kappa_score(health, unseen, weights="linear")),
        "profile_cosine": {label: _cosine(*(each.loc[label].to_numpy() for each in means)) for label in means[1].index},
    }


def _cosine(first: Floats, second: Floats) -> float:
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))
