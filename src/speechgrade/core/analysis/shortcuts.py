"""Whether something other than the disorder gives the label away, and how the model does within each group."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from speechgrade.core import comparison, details, metrics
from speechgrade.core.analysis.stability import p_value, shuffles
from speechgrade.core.files import Record
from speechgrade.core.metrics import Codes, Floats

PERMUTATIONS = 1999
# The chance that a cohort with no shortcut has any factor flagged.
FALSE_ALARMS = 0.01
MOST_GROUPS = 12


def audit(patients: Sequence[Record], y: Codes, predicted: Codes, folds: Codes, extra: Sequence[str]) -> list[Record]:
    """For each factor that varies, how well it alone predicts `y` out of fold, beside the model's `predicted`."""
    labels, orders = int(y.max()) + 1, shuffles(folds, PERMUTATIONS, seed=0)
    truths = np.eye(labels)[np.vstack([y, y[orders]]).T]
    rows = []
    for name, features in _factors(patients, extra).items():
        if not np.ptp(features, axis=0).any():
            continue
        evidence = _out_of_fold(features, truths, folds)
        # The evidence for each patient's own label. It sees a weak factor sooner than a count of hits does.
        support = (evidence * truths / truths.sum(0)).sum((0, 2))
        own = evidence[:, 0].argmax(1)
        rows.append(
            {
                "factor": name,
                **metrics.plain_scores(metrics.confusion(y, own, labels)),
                "p": p_value(float(support[0]), support[1:].tolist()),
                "model_lead": comparison.paired(y, own, predicted, labels)["intervals"]["macro_f1"],
            }
        )
    adjusted = comparison.holm([row["p"] for row in rows])
    return [row | {"holm_p": p, "flagged": p <= FALSE_ALARMS} for row, p in zip(rows, adjusted, strict=True)]


def subgroups(patients: Sequence[Record], y: Codes, predicted: Codes, extra: Sequence[str]) -> list[Record]:
    groupings = {"age": _halves(details.numbers(patients, "age")), "sample rate": [each["rate"] for each in patients]}
    for column in ("sex", "corpus", *extra):
        groupings[column] = _halves(v) if (v := _measured(patients, column)) else details.categories(patients, column)
    rows = []
    for factor, groups in groupings.items():
        names = sorted(set(groups))
        for name in names if 1 < len(names) <= MOST_GROUPS else []:
            members = np.array(groups) == name
            matrix = metrics.confusion(y[members], predicted[members], int(y.max()) + 1)
            interval = metrics.wilson(int(matrix.trace()), int(matrix.sum()))
            scores = {**metrics.plain_scores(matrix), "accuracy_interval": list(interval)}
            rows.append({"factor": factor, "group": name, "patients": matrix.sum(1).tolist(), **scores})
    return rows


def _factors(patients: Sequence[Record], extra: Sequence[str]) -> dict[str, Floats]:
    age, sex = (
        scaled([[value] for value in details.numbers(patients, "age")]),
        one_hot(details.categories(patients, "sex")),
    )
    factors = {"age": age, "sex": sex}
    if np.ptp(age, axis=0).any() and np.ptp(sex, axis=0).any():
        factors["age and sex"] = np.hstack([age, sex])
    factors |= {
        "corpus": one_hot(details.categories(patients, "corpus")),
        "sample rate": one_hot([each["rate"] for each in patients]),
        "duration": scaled([[np.log(each["seconds"])] for each in patients]),
        "background noise": scaled([each["noise"] for each in patients]),
    }
    for column in extra:
        values = _measured(patients, column)
        factors[column] = scaled([[v] for v in values]) if values else one_hot(details.categories(patients, column))
    return factors


def _measured(patients: Sequence[Record], column: str) -> list[float | None] | None:
    """A column's values, if it has too many different numbers for them to be the names of groups."""
    values = details.numbers(patients, column)
    return values if len(set(values)) > MOST_GROUPS and column != "corpus" else None


def scaled(rows: Sequence[Sequence[float | None]]) -> Floats:
    """With a total variance of one. Whether a value is missing is a feature too: it can give the label away."""
    values = np.ma.masked_invalid(np.array(rows, np.float64))
    standard = ((values - values.mean(0)) / values.std(0)).filled(0)
    return np.asarray(np.hstack([standard, np.ma.getmaskarray(values)]) / np.sqrt(values.shape[1]))


def one_hot(groups: Sequence[str]) -> Floats:
    return np.asarray(np.array(groups)[:, None] == np.unique(groups), np.float64)


def _halves(values: Sequence[float | None]) -> list[str]:
    middle = float(np.median([value for value in values if value is not None] or [0]))
    return [details.UNKNOWN if v is None else f"{'up to' if v <= middle else 'over'} {middle:g}" for v in values]


def _out_of_fold(features: Floats, truths: Floats, folds: Codes) -> Floats:
    """How far each label's chance exceeds its share, by Gaussian kernel ridge: (patients, labellings, labels)."""
    kernel, evidence = np.exp(-cdist(features, features, "sqeuclidean") / 2), np.empty_like(truths)
    for fold in np.unique(folds):
        train = folds != fold
        shares = truths[train, 0].mean(0)
        smoother = np.linalg.solve(kernel[train][:, train] + np.eye(train.sum()), kernel[train][:, ~train]).T
        evidence[~train] = np.tensordot(smoother, truths[train] - shares, 1) / shares
    return evidence
